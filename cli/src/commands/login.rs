//! `login` and `logout`: a short-lived token for the cluster, from its identity provider.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hectare_client::Dialer;
use hectare_proto::cluster::{SignInAnswer, SignInRequest};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::{self, Logins, cluster_failed};
use crate::context::Context;
use crate::failure::{Result, cannot, failed, sentence};
use crate::flags;

/// Issuers want the redirect's address registered, so it must not vary.
const PORT: usize = 7422;
const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_REQUEST: u64 = 64 << 10;
const FAILED: &str = "Cannot sign in";

pub async fn login(context: Context<'_>) -> Result {
    let Context { args, environment, ui, .. } = context;
    let (urls, logins) = logins(context)?;
    let port = args.number(flags::PORT)?.unwrap_or(PORT);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.try_into().unwrap_or(u16::MAX))).await;
    let listener = listener.map_err(|error| cannot("listen on", format!("127.0.0.1:{port}"), error))?;
    let connection = async { Dialer::new(&urls, "")?.connect_patiently().await }.await.map_err(cluster_failed)?;
    let redirect_uri = format!("http://127.0.0.1:{port}/");
    let attempt = connection.sign_in().begin(SignInRequest { redirect_uri }).await?.into_inner();
    let url = url::Url::parse(&attempt.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| failed(FAILED, "The coordinator has given no web address."))?;
    ui.say(&format!("Sign in with a browser on this machine:\n\n  {url}\n"))?;
    let mut browser = tokio::process::Command::new(environment.setting("BROWSER").unwrap_or("xdg-open".into()));
    // If no browser opens, the user has the address.
    let _ = browser.arg(url.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();

    let answer = tokio::time::timeout(PATIENCE, await_answer(listener, &attempt.state)).await;
    let mut answer = answer.map_err(|_| failed(FAILED, "No answer came within ten minutes."))?;
    let refusal = answer.remove("error").unwrap_or_default();
    let code = answer.remove("code").ok_or_else(|| failed(FAILED, format!("The issuer answered {refusal:?}.")))?;
    let signed_in = connection.sign_in().finish(SignInAnswer { attempt: Some(attempt), code }).await?.into_inner();
    let name = signed_in.name.clone();
    logins.store(Some(signed_in)).map_err(|error| failed(FAILED, sentence(format_args!("{error:#}"))))?;
    if environment.setting("HECTARE_TOKEN").is_some() {
        ui.say("HECTARE_TOKEN is set, and is used in place of this login.")?;
    }
    ui.say_success(&format!("Signed in as {name}."))
}

pub async fn logout(context: Context<'_>) -> Result {
    let forgotten = logins(context)?.1.store(None);
    forgotten.map_err(|error| failed("Cannot sign out", sentence(format_args!("{error:#}"))))?;
    context.ui.say("Signed out.")
}

fn logins(context: Context) -> Result<(String, Logins)> {
    if context.args.operand(0).is_some() || !cluster::is_chosen(context.environment) {
        let detail = "`login` and `logout` are for the cluster that HECTARE_COORDINATOR names, and are not built for registries.";
        return Err(failed("Not built", detail).hint("for a registry, set TF_TOKEN_host or use the peers' `login`"));
    }
    let urls = cluster::urls(context)?;
    Logins::of(context.environment, &urls).map(|logins| (urls, logins)).map_err(cluster_failed)
}

/// Gives the query of the first request that has this attempt's state. A browser may open connections and send nothing.
async fn await_answer(listener: TcpListener, state: &str) -> HashMap<String, String> {
    let mut requests = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => requests.extend(accepted.ok().map(|(stream, _)| answer(stream, state))),
            Some(query) = requests.next() => if let Some(query) = query { return query },
        }
    }
}

async fn answer(mut stream: TcpStream, state: &str) -> Option<HashMap<String, String>> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let query = first.split(' ').nth(1).and_then(|target| target.split_once('?')).unwrap_or_default().1;
    let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let is_ours = query.get("state").is_some_and(|given| given == state);
    let (status, text) = if is_ours { ("200 OK", "You can go back to the terminal.") } else { ("404 Not Found", "") };
    let head =
        format!("HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close", text.len());
    let _ = stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await;
    is_ours.then_some(query)
}
