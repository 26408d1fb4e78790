//! `remote-exec` and `file` against a real sshd on loopback, whose one user exists only for it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;

use hectare_tests::{Folder, Ran, eventually};

/// Of `open sesame`.
const PASSWORD_HASH: &str =
    "$6$hectare$LYA4/29/m6pQvWSuy5.hJHSKSLldIPaoRC4oLb9R0RgsG4xzW6XcLOgXeb8mudmevtUxsFT2FDdFn8GoXyJLA1";
const KEY: &str = r#"private_key = file("keys/user")"#;
const GREET: &str = r#"provisioner "remote-exec" { inline = ["echo hello from $USER"] }"#;

#[test]
fn scripts_run_in_order_and_are_emptied_afterwards() {
    let machine = Machine::running();
    machine.folder.write("one.sh", "echo one >>log");
    machine.folder.write("two.sh", "#!/bin/sh -e\necho two >>log\n");
    let provisioners = r#"
      provisioner "remote-exec" { inline = ["word='it works'", "false", "echo $word >&2", "test -t 1 && echo inline >log"] }
      provisioner "remote-exec" { script = "two.sh" }
      provisioner "remote-exec" { scripts = ["one.sh", "two.sh"] }
      provisioner "remote-exec" {
        when   = destroy
        inline = ["echo gone >>log"]
      }"#;
    assert!(machine.apply(KEY, provisioners).succeeded().contains("(remote-exec): it works\n"));
    Ran::from(machine.command(&["destroy", "-auto-approve"]).output().unwrap()).succeeded();
    assert_eq!(machine.folder.read("home/log"), "inline\ntwo\none\ntwo\ngone\n");
    let scripts = machine.names_in("home").into_iter().filter(|name| name.starts_with("script "));
    assert_eq!(scripts.map(|name| machine.folder.read(&format!("home/{name}"))).collect::<Vec<_>>(), [""; 5]);
}

#[test]
fn a_failing_script_gives_its_status_and_output_and_taints() {
    let machine = Machine::running();
    let said = refusal(machine.apply(KEY, r#"provisioner "remote-exec" { inline = ["echo no disk", "exit 7"] }"#));
    assert!(said.contains("exited with status 7") && said.contains("Output: no disk"), "{said}");
    assert_eq!(machine.folder.json(&["state", "pull"])["resources"][0]["instances"][0]["status"], "tainted");
    let ran =
        machine.apply(KEY, r#"provisioner "remote-exec" { inline = ["echo ${sensitive("hunter2")} | rev", "false"] }"#);
    assert!(!ran.stdout.contains("2retnuh") && !refusal(ran).contains("2retnuh"));
}

#[test]
fn files_and_folders_arrive_under_their_literal_names() {
    let machine = Machine::running();
    let large = "0123456789abcdef".repeat(200_000);
    for (name, text) in
        [("tree/a/b/deep", "1"), ("tree/empty", ""), ("tree/z z", large.as_str()), ("home/flat/old", "")]
    {
        machine.folder.write(name, text);
    }
    let copy = |what: &str, to: &str| format!("provisioner \"file\" {{\n{what}\ndestination = \"{to}\"\n}}\n");
    let provisioners = [
        copy(r#"content = "text""#, "-r $(touch made); `touch made` 'x' *"),
        copy(r#"content = "text""#, "~/flat"),
        copy(r#"source = "tree/a/b/deep""#, "renamed"),
        copy(r#"source = "tree""#, "~"),
        copy(r#"source = "tree/""#, "flat"),
    ];
    machine.apply(KEY, &provisioners.concat()).succeeded();
    assert_eq!(machine.names_in("home"), ["-r $(touch made); `touch made` 'x' *", "flat", "renamed", "tree"]);
    assert_eq!(machine.names_in("home/flat"), ["a", "empty", "old", "tf-file-content", "z z"]);
    assert_eq!(machine.folder.read("home/tree/a/b/deep"), "1");
    assert!(machine.folder.read("home/tree/z z") == large);
    for (what, to, cause) in [
        (r#"content = """#, "absent/file", "No such file"),
        (r#"source = "tree/""#, "absent", "No such file"),
        (r#"source = "absent""#, "file", "Cannot read \"absent\""),
    ] {
        let said = refusal(machine.apply(KEY, &copy(what, to)));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn passwords_keys_and_certificates_sign_in() {
    let machine = Machine::running();
    machine.keygen("-t rsa -b 2048 -m PEM -N  -f rsa");
    machine.keygen("-t ecdsa -m PEM -N  -f ecdsa");
    machine.keygen("-t ed25519 -N  -f certified");
    machine.keygen("-s authority -I guest -n guest certified.pub");
    machine.folder.write("authorized", &(machine.folder.read("keys/rsa.pub") + &machine.folder.read("keys/ecdsa.pub")));
    for credentials in [
        r#"password = "open sesame""#,
        r#"private_key = file("keys/rsa")"#,
        r#"private_key = replace(file("keys/ecdsa"), "\n", "\r\n")"#,
        "private_key = file(\"keys/certified\")\ncertificate = file(\"keys/certified-cert.pub\")",
        "private_key = file(\"keys/certified\")\npassword = \"open sesame\"",
    ] {
        assert!(machine.apply(credentials, GREET).succeeded().contains("hello from guest"));
    }
    machine.never_connects("password = \"wrong word\"", "Failed password");
    let said = refusal(machine.apply(r#"private_key = "keys/user""#, GREET));
    assert!(said.contains("private_key must be the text of"), "{said}");
}

#[test]
fn an_agent_signs_in_and_is_forwarded() {
    let machine = Machine::running();
    let socket = machine.path("agent");
    let _agent = Running(Command::new("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent listens", || socket.exists());
    // More than the server lets a client try.
    let mut keys: Vec<String> = (0..7).map(|n| format!("stray{n}")).collect();
    keys.iter().for_each(|key| machine.keygen(&format!("-t ed25519 -N  -f {key}")));
    keys.push("user".into());
    let mut add = Command::new("ssh-add");
    Ran::from(add.args(keys).current_dir(machine.path("keys")).env("SSH_AUTH_SOCK", &socket).output().unwrap())
        .succeeded();
    let identity = format!("agent_identity = {:?}", machine.path("keys/user"));
    machine
        .configure(&identity, r#"provisioner "remote-exec" { inline = ["echo keys: $(ssh-add -l | grep -c SHA)"] }"#);
    let output = machine.command(&["apply", "-auto-approve"]).env("SSH_AUTH_SOCK", &socket).output().unwrap();
    assert!(Ran::from(output).succeeded().contains("keys: 8"));
    assert!(refusal(machine.apply("agent = true", GREET)).contains("SSH_AUTH_SOCK is not set"));
}

#[test]
fn the_host_must_have_the_given_key_or_its_certificate() {
    let machine = Machine::running();
    for key in ["host", "host_ecdsa", "authority"] {
        machine.apply(&format!("{KEY}\nhost_key = file(\"keys/{key}.pub\")"), GREET).succeeded();
    }
    machine.never_connects(&format!("{KEY}\nhost_key = file(\"keys/user.pub\")"), "neither the given host key");
    // The certificate names only the address.
    let by_name = "host_key = file(\"keys/authority.pub\")\nbastion_host_key = file(\"keys/authority.pub\")";
    machine.never_connects(&format!("{KEY}\n{by_name}\nbastion_host = \"localhost\""), "neither the given host key");
}

#[test]
fn a_proxy_and_a_bastion_lead_to_the_host() {
    let machine = Machine::running();
    let bastion = Machine::running();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let route = format!(
        "{KEY}\nbastion_host = \"127.0.0.1\"\nbastion_port = {}\nbastion_private_key = file({:?})\n\
         proxy_host = \"127.0.0.1\"\nproxy_port = {}\nproxy_user_name = \"me\"\nproxy_user_password = \"pw\"",
        bastion.port,
        bastion.path("keys/user"),
        proxy.local_addr().unwrap().port(),
    );
    let port = bastion.port;
    let request = thread::spawn(move || relay_once(&proxy, port));
    machine.apply(&route, r#"provisioner "remote-exec" { inline = ["touch reached"] }"#).succeeded();
    assert!(machine.path("home/reached").exists() && bastion.folder.read("log").contains("Accepted publickey"));
    let request = request.join().unwrap();
    assert_eq!(request[0], format!("CONNECT 127.0.0.1:{port} HTTP/1.1"));
    assert!(request.contains(&"Proxy-Authorization: Basic bWU6cHc=".to_owned()));
}

#[test]
fn a_booting_machine_is_tried_until_the_timeout() {
    let mut machine = Machine::stopped();
    let said = refusal(machine.apply(&format!("{KEY}\ntimeout = \"300ms\""), GREET));
    assert!(said.contains("No connection to 127.0.0.1:") && said.contains("within 300ms"), "{said}");
    machine.configure(KEY, GREET);
    let mut apply = Running(machine.command(&["apply", "-auto-approve"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(apply.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Still trying")));
    machine.start();
    assert!(lines.any(|line| line.contains("hello from guest")));
    assert!(apply.0.wait().unwrap().success());
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let machine = Machine::stopped();
    for (connection, provisioner, cause) in [
        ("type = \"winrm\"", GREET, "does not support winrm"),
        ("proxy_scheme = \"socks5\"", GREET, "no proxy_scheme but"),
        ("", "provisioner \"remote-exec\" {}", "exactly one of inline"),
        (
            "",
            "provisioner \"file\" {\nsource = \"a\"\ncontent = \"b\"\ndestination = \"c\"\n}",
            "exactly one of source",
        ),
    ] {
        let said = refusal(machine.apply(connection, provisioner));
        assert!(said.contains(cause) && !machine.path("terraform.tfstate").exists(), "{said}");
    }
}

/// One folder holds the root module, the keys, and the user's `home`.
struct Machine {
    sshd: Option<Running>,
    folder: Folder,
    port: u16,
}

struct Running(Child);

impl Machine {
    fn running() -> Machine {
        let mut machine = Machine::stopped();
        machine.start();
        machine
    }

    fn stopped() -> Machine {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let machine = Machine { sshd: None, folder: Folder::with_main(""), port };
        fs::set_permissions(machine.folder.path(), fs::Permissions::from_mode(0o700)).unwrap();
        ["keys", "home"].iter().for_each(|name| fs::create_dir(machine.path(name)).unwrap());
        ["user", "host", "authority"].iter().for_each(|key| machine.keygen(&format!("-t ed25519 -N  -f {key}")));
        machine.keygen("-t ecdsa -N  -f host_ecdsa");
        machine.keygen("-s authority -h -I host -n 127.0.0.1 host.pub host_ecdsa.pub");
        machine.folder.write("authorized", &machine.folder.read("keys/user.pub"));
        machine
    }

    fn start(&mut self) {
        let root = self.folder.path().display();
        let port = self.port;
        let owner = self.folder.path().metadata().unwrap();
        let uid = owner.uid();
        let gid = owner.gid();
        let users =
            format!("guest:{PASSWORD_HASH}:{uid}:{gid}::{root}/home:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n");
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nPidFile none\nStrictModes no\nPermitRootLogin yes\nAllowUsers guest\n\
             HostKey {root}/keys/host\nHostCertificate {root}/keys/host-cert.pub\n\
             HostKey {root}/keys/host_ecdsa\nHostCertificate {root}/keys/host_ecdsa-cert.pub\n\
             AuthorizedKeysFile {root}/authorized\nTrustedUserCAKeys {root}/keys/authority.pub\n\
             PermitOpen 127.0.0.1:*\nSetEnv PATH={}\n",
            std::env::var("PATH").unwrap(),
        );
        self.folder.write("passwd", &users);
        self.folder.write("group", &format!("guest:x:{gid}:\n"));
        self.folder.write("sshd_config", &settings);
        let variable = |name| std::env::var_os(name).expect("sshd is not set up: use tests/run");
        let mut sshd = Command::new(variable("HECTARE_TEST_SSHD"));
        sshd.arg("-Df").arg(self.path("sshd_config")).arg("-E").arg(self.path("log"));
        sshd.env("LD_PRELOAD", variable("HECTARE_TEST_NSS_WRAPPER"));
        sshd.env("NSS_WRAPPER_PASSWD", self.path("passwd")).env("NSS_WRAPPER_GROUP", self.path("group"));
        let sshd = self.sshd.insert(Running(sshd.spawn().unwrap()));
        eventually("sshd listens", || {
            assert!(sshd.0.try_wait().unwrap().is_none(), "{}", self.folder.read("log"));
            self.folder.read("log").contains("Server listening")
        });
    }

    fn configure(&self, connection: &str, provisioners: &str) {
        let _ = fs::remove_file(self.path("terraform.tfstate"));
        let common = "host = \"127.0.0.1\"\nuser = \"guest\"\nscript_path = \"script $(%RAND%).sh\"";
        let timeout = if connection.contains("timeout") { "" } else { "timeout = \"1m\"" };
        let connection = format!("connection {{\n{common}\nport = {}\n{timeout}\n{connection}\n}}", self.port);
        self.folder
            .write("main.tf", &format!("resource \"terraform_data\" \"a\" {{\n{connection}\n{provisioners}\n}}\n"));
    }

    /// It never gets the agent of whoever runs the tests.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.folder.command(arguments);
        command.env_remove("SSH_AUTH_SOCK");
        command
    }

    fn apply(&self, connection: &str, provisioners: &str) -> Ran {
        self.configure(connection, provisioners);
        self.command(&["apply", "-auto-approve"]).output().unwrap().into()
    }

    /// The first attempt must fail for that cause, which hectare or the server tells.
    fn never_connects(&self, connection: &str, cause: &str) {
        self.configure(connection, GREET);
        let mut apply = Running(self.command(&["apply", "-auto-approve"]).stdout(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(apply.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let said = lines.into_iter().find(|line| line.contains("Still trying") || line.contains("Connected")).unwrap();
        assert!(said.contains("Still trying") && (said.clone() + &self.folder.read("log")).contains(cause), "{said}");
        drop(apply);
        let _ = fs::remove_file(self.path("terraform.tfstate.journal"));
    }

    /// Two blanks in a row give an empty argument.
    fn keygen(&self, arguments: &str) {
        let mut keygen = Command::new("ssh-keygen");
        Ran::from(keygen.args(arguments.split(' ')).current_dir(self.path("keys")).output().unwrap()).succeeded();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn refusal(ran: Ran) -> String {
    assert_eq!(ran.code, Some(1), "{}{}", ran.stdout, ran.stderr);
    ran.stderr
}

/// An HTTP proxy for one connection, to that port. Gives the lines of the request.
fn relay_once(proxy: &TcpListener, port: u16) -> Vec<String> {
    let (mut client, _) = proxy.accept().unwrap();
    let request = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        thread::spawn(move || std::io::copy(&mut from, &mut to));
    }
    request
}
