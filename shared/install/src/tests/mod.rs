//! Installing from folders, and from servers on loopback.

mod modules;
mod providers;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::*;

/// A home folder with a project in it.
struct Machine(TempDir);

/// Answers with what it was given for a path, or with 404.
struct Server {
    url: String,
    shared: Arc<Mutex<Exchanges>>,
}

#[derive(Default)]
struct Exchanges {
    /// The status line and any headers, and the body. All but the last answer for a path are given once.
    answers: BTreeMap<String, Vec<(String, Vec<u8>)>>,
    requests: Vec<String>,
}

impl Machine {
    fn new(cli_config: &str) -> Machine {
        let machine = Machine(TempDir::new().unwrap());
        machine.write(".tofurc", cli_config.replace("HOME", machine.0.path().to_str().unwrap()));
        fs::create_dir(machine.path("project")).unwrap();
        machine
    }

    fn installer(&self) -> Installer {
        let variables = [("TF_TOKEN_registry_example_com".into(), "t0ken".into())].into();
        Installer::new(&Environment { variables, home: self.0.path().into() }).unwrap()
    }

    fn project(&self) -> Project {
        Project { root: self.path("project"), data_dir: ".terraform".into() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        parent_of(&self.path(name)).and_then(|_| fs::write(self.path(name), content)).unwrap();
    }
}

impl Server {
    fn start() -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server { url: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::default() };
        let shared = server.shared.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(io::Result::ok);
                let (head, body) = shared.lock().unwrap().answer(lines.take_while(|line| !line.is_empty()).collect());
                let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                _ = stream.write_all(&[head.into_bytes(), body].concat());
            }
        });
        server
    }

    /// CLI configuration that makes this server `registry.example.com`.
    fn as_registry(&self) -> String {
        self.as_host("registry.example.com")
    }

    fn as_host(&self, host: &str) -> String {
        let services = format!("\"providers.v1\" = \"{0}/providers\"\n\"modules.v1\" = \"{0}/modules/\"", self.url);
        format!("host \"{host}\" {{\nservices = {{\n{services}\n}}\n}}\n")
    }

    fn serve(&self, path: &str, body: impl Into<Vec<u8>>) {
        self.serve_in_turn(path, vec![("200 OK".into(), body.into())]);
    }

    fn serve_in_turn(&self, path: &str, answers: Vec<(String, Vec<u8>)>) {
        self.shared.lock().unwrap().answers.insert(path.into(), answers);
    }

    /// Those since the last call, with their headers.
    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().unwrap().requests)
    }
}

impl Exchanges {
    fn answer(&mut self, request: Vec<String>) -> (String, Vec<u8>) {
        self.requests.push(request.join("\n"));
        match self.answers.get_mut(request[0].split(' ').nth(1).unwrap()) {
            Some(answers) if answers.len() > 1 => answers.remove(0),
            Some(answers) => answers[0].clone(),
            None => ("404 Not Found".into(), Vec::new()),
        }
    }
}

fn zip_of(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    for (name, text) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("it should have been refused").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn tokens_come_from_files_and_variables_and_stay_out_of_errors() {
    let machine =
        Machine::new("\u{feff}credentials \"a.example\" {\r\n  token = \"one\"\r\n}\r\ndisable_checkpoint = true");
    machine.write(".terraform.d/credentials.tfrc.json", r#"{"credentials": {"B.example": {"token": "two"}}}"#);
    let installer = machine.installer();
    let tokens = ["a.example", "b.example", "registry.example.com", "c.example"]
        .map(|host| installer.http.tokens.of(host).unwrap());
    assert_eq!(tokens.each_ref().map(Option::as_deref), [Some("one"), Some("two"), Some("t0ken"), None]);

    for broken in ["credentials \"a\" {\ntoken = \"s3cret\" x\n}", "credentials = \"s3cret\""] {
        machine.write(".tofurc", broken);
        let error =
            Installer::new(&Environment { variables: [].into(), home: machine.path("") }).err().unwrap().to_string();
        assert!(error.contains(".tofurc") && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn the_cli_configuration_is_hcl_1() {
    let machine = Machine::new(
        r#"plugin_cache_dir = "${TF_TOKEN_registry_example_com}/cache", disable_checkpoint = true
           credentials "a.test" { token = "old" } credentials = { "A.test:443" = { token = "new" } }
           host "a.test" { services { "modules.v1" = "https://a.test/m/" "login.v1" { client = "c" } } }"#,
    );
    let config = machine.installer().config;
    assert_eq!(config.plugin_cache, Some("t0ken/cache".into()));
    assert_eq!(config.tokens["a.test"], "new");
    assert_eq!(config.services["a.test"], [("modules.v1".into(), "https://a.test/m/".into())].into());
}
