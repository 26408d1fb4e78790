//! Remote backends, and taking over from the peers: the servers on loopback, and a folder that can reach no others.

mod adopting;
mod aws_profiles;
mod cluster;
mod disposable;
mod encryption;
mod formats;
mod hosted;
mod installing;
mod kubernetes;
mod migrating;
mod module_sources;
mod pg;
pub mod s3;
mod stand_ins;
mod terragrunt;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use hectare_tests::fake::{self, Cloud};
use hectare_tests::{Folder, Ran, binary, eventually, script};
use reqwest::blocking::{Client, RequestBuilder};

const HECTARE: &str = "hectare";
const SECRET: &str = "s3cret";
const CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
const COUNTED: &str = r#"
variable "n" { default = 1 }
resource "terraform_data" "a" { count = var.n }
output "n" { value = var.n }
"#;

/// Ends when its standard input closes, so also when the tests are killed.
pub struct Server {
    pub url: String,
    process: Child,
    /// What each `Runner` needs for it, beside the usual.
    variables: Vec<(String, String)>,
}

/// A working directory whose commands have static credentials, this server for every endpoint, and no metadata service.
struct Runner {
    folder: Folder,
    variables: Vec<(String, String)>,
}

impl Server {
    fn stand_in(arguments: &[PathBuf]) -> Server {
        let mut process =
            script("stand-in").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Server { url, process, variables: Vec::new() }
    }

    /// Serves the folder's files over TLS, with a certificate that it puts there.
    fn with_tls(files: &Folder) -> Server {
        shell(files, &format!("{CERTIFICATE} -keyout key -out cert"));
        let mut server = Server::stand_in(&["", "cert", "key"].map(|name| files.path().join(name)));
        server.variables.push(("SSL_CERT_FILE".into(), files.path().join("cert").display().to_string()));
        server
    }

    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let client = Client::builder().no_proxy().danger_accept_invalid_certs(true).build().unwrap();
        client.request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    fn objects(&self) -> Vec<String> {
        self.request("GET", "/_objects/").send().unwrap().json().unwrap()
    }

    fn put(&self, name: &str, content: Vec<u8>) {
        self.request("PUT", &format!("/_objects/{name}")).body(content).send().unwrap().error_for_status().unwrap();
    }

    fn get(&self, name: &str) -> Vec<u8> {
        self.request("GET", &format!("/_objects/{name}")).send().unwrap().bytes().unwrap().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        _ = self.process.wait();
    }
}

impl Runner {
    fn new(server: &Server, backend: &str, main: &str) -> Runner {
        let url = server.url.as_str();
        let runner = Runner { folder: Folder::with_main(main), variables: server.variables.clone() };
        runner.set_backend(backend);
        let home = runner.folder.path().display().to_string();
        runner.with(&[
            ("HOME", &home),
            // Whatever is meant for another host comes here.
            ("HTTP_PROXY", url),
            ("HTTPS_PROXY", url),
            ("NO_PROXY", "127.0.0.1"),
            ("CHECKPOINT_DISABLE", "1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", url),
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("GCE_METADATA_HOST", url.rsplit('/').next().unwrap()),
            ("GOOGLE_STORAGE_CUSTOM_ENDPOINT", &format!("{url}/storage/v1/")),
            ("GOOGLE_OAUTH_ACCESS_TOKEN", SECRET),
            ("HECTARE_AZURE_BLOB_ENDPOINT", &format!("{url}/account")),
            ("AZURE_AUTHORITY_HOST", &format!("{url}/entra")),
            ("ARM_ENDPOINT", url),
            ("ARM_ACCESS_KEY", "czNjcmV0"),
            ("ARM_USE_CLI", "false"),
            ("TF_HTTP_USERNAME", "user"),
            ("TF_HTTP_PASSWORD", SECRET),
        ])
    }

    fn with(mut self, variables: &[(&str, &str)]) -> Runner {
        self.variables.extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self
    }

    /// All files below its folder that hold this text.
    fn files_with(&self, text: &str) -> String {
        shell(&self.folder, &format!("grep -rlaF {text} . || true"))
    }

    fn set_backend(&self, backend: &str) {
        self.folder.write("backend.tf", &format!("terraform {{\n{backend}\n}}\n"));
    }

    /// The arguments are split at blanks.
    fn command(&self, engine: &str, arguments: &str) -> Command {
        let mut command = Command::new(if engine == HECTARE { binary(engine) } else { engine.into() });
        let kept = std::env::vars_os().filter(|(name, _)| name == OsStr::new("PATH"));
        command.env_clear().envs(kept).envs(fake::environment()).envs(self.variables.clone());
        command
            .args(arguments.split(' '))
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env("TF_CLI_ARGS", "-no-color");
        command
    }

    #[track_caller]
    fn ok(&self, engine: &str, arguments: &str) -> String {
        Ran::from(self.command(engine, arguments).output().unwrap()).succeeded()
    }

    /// All that it printed, on one line, since the peers wrap theirs.
    #[track_caller]
    fn refused(&self, engine: &str, arguments: &str) -> String {
        let Ran { code, stdout, stderr } = self.command(engine, arguments).output().unwrap().into();
        assert_eq!(code, Some(1), "{engine} {arguments}: {stdout}{stderr}");
        (stdout + &stderr).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// An apply that has the lock, and waits for an answer.
    fn hold_lock(&self, engine: &str) -> Child {
        let mut command = self.command(engine, "apply -var=n=9");
        let mut apply = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(apply.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("Only 'yes' will be accepted")), "{engine} never asked");
        apply
    }

    /// The ID of the lock that keeps hectare out.
    fn lock_id(&self) -> String {
        let refusal = self.refused(HECTARE, "plan");
        refusal.split("force-unlock ").nth(1).expect(&refusal).split('`').next().unwrap().into()
    }
}

/// What the script prints.
#[track_caller]
fn shell(folder: &Folder, script: &str) -> String {
    Ran::from(Command::new("sh").args(["-ec", script]).current_dir(folder.path()).output().unwrap()).succeeded()
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}

/// Each engine in turn adds an object, and while it has the lock keeps the others out.
fn share(server: &Server, backend: &str, engines: &[&'static str]) -> Vec<(&'static str, Runner)> {
    let runners: Vec<_> = engines.iter().map(|engine| (*engine, Runner::new(server, backend, COUNTED))).collect();
    for (turn, (engine, runner)) in runners.iter().enumerate() {
        runner.ok(engine, "init");
        assert_says(&runner.ok(engine, &format!("apply -auto-approve -var=n={}", turn + 1)), "1 added, 0 changed");
        runner.ok(engine, &format!("plan -detailed-exitcode -var=n={}", turn + 1));
    }
    for (holder, runner) in &runners {
        let apply = runner.hold_lock(holder);
        for (engine, other) in
            runners.iter().filter(|(engine, _)| engine != holder && [*engine, *holder].contains(&HECTARE))
        {
            assert_says(&other.refused(engine, "plan"), "Error acquiring the state lock");
        }
        apply.wait_with_output().unwrap();
    }
    runners
}

/// As `share`, and then hectare and the first peer each break the lock that the other has left.
fn take_turns(server: &Server, backend: &str, engines: &[&'static str]) {
    let runners = share(server, backend, engines);
    let (_, ours) = &runners[0];
    let (peer, theirs) = &runners[1];
    assert_says(&ours.ok(HECTARE, "apply -auto-approve -var=n=4"), &format!("{} added", 4 - engines.len()));
    kill(theirs.hold_lock(peer));
    ours.ok(HECTARE, &format!("force-unlock -force {}", ours.lock_id()));
    kill(ours.hold_lock(HECTARE));
    theirs.ok(peer, &format!("force-unlock -force {}", ours.lock_id()));
    // Either follows the other's `init`.
    theirs.ok(HECTARE, "plan -detailed-exitcode -var=n=4");
    ours.ok(peer, "plan -detailed-exitcode -var=n=4");
}

/// Kills an apply that has made three objects and sent a fourth create. Returns its folder, and the cloud's.
fn kill_an_apply(server: &Server, backend: &str) -> (Runner, Folder) {
    let place = Folder::with_main("");
    let main = format!(
        r#"provider "fake" {{ cloud = {:?} }}
        resource "fake_thing" "a" {{ name = "a" }}
        resource "fake_thing" "b" {{ name = "b${{length(fake_thing.a.id)}}" }}
        resource "fake_thing" "c" {{
          name = "c${{length(fake_thing.b.id)}}"
          provisioner "local-exec" {{ command = "touch {}/hold" }}
        }}
        resource "fake_thing" "d" {{
          name       = "d"
          depends_on = [fake_thing.c]
        }}"#,
        place.path(),
        place.path().display()
    );
    let runner = Runner::new(server, backend, &main);
    runner.ok(HECTARE, "init");
    let cloud = Cloud(place.path().into());
    let mut apply = runner.command(HECTARE, "apply -auto-approve").stdout(Stdio::null()).spawn().unwrap();
    eventually("the fourth create", || cloud.objects().len() == 4 || apply.try_wait().unwrap().is_some());
    kill(apply);
    cloud.release();
    (runner, place)
}

fn recover(runner: &Runner, cloud: &Folder) {
    let id = runner.lock_id();
    assert_says(&runner.refused(HECTARE, "force-unlock -force 5eb63bbb-e01e-4ed0-93cb-22bb8f5acdc3"), "another ID");
    runner.ok(HECTARE, &format!("force-unlock -force {id}"));
    settle_doubt(runner, cloud);
}

/// Goes on after `kill_an_apply`, once the lock is free.
fn settle_doubt(runner: &Runner, cloud: &Folder) {
    assert_eq!(runner.ok(HECTARE, "state list"), "fake_thing.a\nfake_thing.b\nfake_thing.c\n");
    assert_says(&runner.ok(HECTARE, "recover -json"), "fake_thing.d");
    // A new snapshot keeps the doubt.
    runner.ok(HECTARE, "taint fake_thing.a");
    runner.ok(HECTARE, "untaint fake_thing.a");
    assert_says(&runner.ok(HECTARE, "recover -json"), "fake_thing.d");
    runner.ok(HECTARE, "recover -import=d-1 fake_thing.d");
    assert_says(&runner.ok(HECTARE, "apply -auto-approve"), "0 added");
    assert_eq!(Cloud(cloud.path().into()).calls_to("create").len(), 4);
}

fn recover_in_a_fresh_folder(server: &Server, backend: &str) {
    let (killed, cloud) = kill_an_apply(server, backend);
    let fresh = Runner::new(server, backend, &killed.folder.read("main.tf"));
    drop(killed);
    recover(&fresh, &cloud);
}

fn kill(mut process: Child) {
    process.kill().unwrap();
    process.wait().unwrap();
}
