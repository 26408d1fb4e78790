//! Messages to a receiver on loopback, which checks each signature with OpenSSL.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const KEY: &str = "the key of this receiver";

pub struct Receiver {
    url: String,
    is_up: Arc<AtomicBool>,
    /// Also those that it has refused.
    requests: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    key_folder: Folder,
    _server: tokio::runtime::Runtime,
}

impl Receiver {
    pub fn start() -> Receiver {
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/{SECRET}", listener.local_addr().unwrap());
        let (is_up, requests) = (Arc::new(AtomicBool::new(true)), Arc::new(Mutex::new(Vec::new())));
        let (is_taking, taken) = (is_up.clone(), requests.clone());
        let take = async move |headers: HeaderMap, body: String| {
            taken.lock().unwrap().push((headers, body));
            if is_taking.load(Ordering::SeqCst) { StatusCode::NO_CONTENT } else { StatusCode::BAD_GATEWAY }
        };
        server.spawn(async { axum::serve(listener, axum::Router::new().fallback(take)).await });
        let key_folder = Folder::with_main("");
        key_folder.write("key", &format!("whsec_{}\n", BASE64_STANDARD.encode(KEY)));
        Receiver { url, is_up, requests, key_folder, _server: server }
    }

    pub fn block(&self, name: &str, arguments: &str) -> String {
        let key = self.key_folder.path().join("key");
        format!("webhook \"{name}\" {{\nurl = \"{}\"\nsecret_file = {key:?}\n{arguments}\n}}\n", self.url)
    }

    /// The ids and bodies, once there are so many.
    fn messages(&self, count: usize) -> Vec<(String, Value)> {
        eventually(&format!("{count} messages"), || self.requests.lock().unwrap().len() >= count);
        let checked = |(headers, body): &(HeaderMap, String)| {
            let [id, time, signature] =
                ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
            assert_eq!(signature, format!("v1,{}", sign(&format!("{id}.{time}.{body}"))));
            assert!(!body.contains(SECRET), "{body}");
            (id.to_owned(), serde_json::from_str(body).unwrap())
        };
        self.requests.lock().unwrap().iter().map(checked).collect()
    }

    pub fn last_of(&self, count: usize, kind: &str) -> Value {
        let mut messages = self.messages(count);
        assert_eq!((messages.len(), &messages[count - 1].1["type"]), (count, &kind.into()), "{messages:?}");
        messages[count - 1].1["data"].take()
    }
}

fn sign(text: &str) -> String {
    let mut openssl = Command::new("openssl");
    openssl.args(["dgst", "-sha256", "-binary", "-hmac", KEY]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut openssl = openssl.spawn().unwrap();
    openssl.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    BASE64_STANDARD.encode(openssl.wait_with_output().unwrap().stdout)
}

#[test]
fn each_event_is_told_once_and_only_to_the_webhooks_that_want_it() {
    let [all, failures, other_states] = [(); 3].map(|()| Receiver::start());
    let config = all.block("all", "")
        + &failures.block("failures", "events = [\"run_failed\"]")
        + &other_states.block("other", "states = [\"test*\"]");
    let cluster = with_config(&config);
    let main = thing("a", &format!("value = \"{SECRET}\""));
    let estate = Estate::unapplied(&cluster, &main);
    let id = estate.folder.detach(&["apply"]);
    assert_eq!(all.last_of(1, "awaiting_approval")["run"]["id"], id);
    estate.folder.ok(&["runs", "approve", &id]);
    estate.folder.await_status(&id, "succeeded");

    estate.tamper("a", "value", "wrong".into());
    let drift = all.last_of(2, "drift");
    assert_eq!((&drift["state"], texts(&drift["objects"], "address")), (&"prod".into(), vec!["fake_thing.a".into()]));
    estate.after_a_round();
    estate.tamper("a", "fault", "read_error".into());
    assert_eq!(all.last_of(3, "watch_failed")["count"], 1);

    let doubtful = cluster.folder("doubtful", &thing("b", "fault = \"create_garbage\""));
    doubtful.refused(&["apply", "-auto-approve"]);
    assert_eq!(failures.last_of(1, "run_failed")["run"]["state"], "doubtful");
    let doubt = all.messages(5).into_iter().find(|(_, body)| body["type"] == "doubt").unwrap().1;
    assert_eq!(doubt["data"]["addresses"], json!(["fake_thing.b"]));
    assert_eq!(doubtful.json(&["states", "list", "-json", "-state=doubt*"])[0]["in_doubt"], json!(["fake_thing.b"]));
    eventually("nothing waits", || cluster.keys("deliveries/").is_empty());
    assert_eq!([&all, &failures, &other_states].map(|it| it.messages(0).len()), [5, 1, 0]);
}

#[test]
fn a_message_is_sent_again_until_it_is_taken_even_by_the_next_leader() {
    let receiver = Receiver::start();
    receiver.is_up.store(false, Ordering::SeqCst);
    let mut cluster = with_config(&receiver.block("down", ""));
    cluster.folder("prod", &thing("a", "fault = \"plan_error\"")).refused(&["plan"]);
    receiver.messages(2);
    assert!(cluster.log("coordinator").contains("502") && !cluster.log("coordinator").contains(SECRET));
    cluster.kill_coordinator();
    let refused = receiver.messages(0).len();
    receiver.is_up.store(true, Ordering::SeqCst);
    start_with_config(&mut cluster);
    let messages = receiver.messages(refused + 1);
    assert!(messages.iter().all(|message| *message == messages[0]), "{messages:?}");
    eventually("nothing waits", || cluster.keys("deliveries/").is_empty());
}
