//! What a large run prints, on a real terminal and into a pipe.

use std::process::Command;

use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, Ran, binary, eventually};

/// A tmux of its own, whose one window runs hectare.
struct Terminal<'a>(&'a Folder);

impl<'a> Terminal<'a> {
    fn running(folder: &'a Folder, arguments: &str) -> Terminal<'a> {
        let terminal = Terminal(folder);
        let command = format!("trap : INT; '{}' {arguments}; echo \"exit $?\"; read line", binary("hectare").display());
        // `drawn` gets all that is ever drawn, since a busy machine may not look at the screen in time.
        let window = ["new-session", "-d", "-x", "80", "-y", "40", "sh", "-c", &command];
        terminal.tmux(&[&window[..], &[";", "pipe-pane", "cat > drawn"]].concat()).succeeded();
        terminal
    }

    fn await_text(&self, text: &str) -> String {
        let mut screen = String::new();
        eventually(text, || {
            screen = self.tmux(&["capture-pane", "-p"]).succeeded();
            screen.contains(text)
        });
        screen
    }

    fn tmux(&self, arguments: &[&str]) -> Ran {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S", "tmux.socket"]).args(arguments).current_dir(self.0.path());
        tmux.envs(self.0.environment.clone());
        tmux.envs(hectare_tests::fake::environment()).env("LC_ALL", "C.UTF-8").env_remove("TF_IN_AUTOMATION");
        tmux.output().expect("tmux: use tests/run").into()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        eprintln!("--- the screen\n{}", self.tmux(&["capture-pane", "-p"]).stdout);
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn a_large_run_shows_one_bar_and_ends_with_where_the_time_went() {
    let folder = Folder::with_main("");
    let cloud = Cloud(folder.path().join("cloud"));
    let main = r#"
        resource "terraform_data" "many" { count = 299 }
        resource "fake_thing" "slow" {
          for_each   = toset([join("-", range(50))])
          name       = "slow"
          depends_on = [terraform_data.many]
        }"#;
    folder.write("main.tf", &(super::provider(&cloud) + main));
    cloud.hold();
    let terminal = Terminal::running(&folder, "apply -auto-approve");

    // Its line is too long for the screen, and must not throw out the count of rows to erase.
    eventually("the bar is drawn again and again", || folder.read("drawn").matches("s creating").count() > 3);
    let screen = terminal.await_text("s creating fake_thing.slow[\"0-1-2");
    let bars: Vec<_> = screen.lines().filter(|line| line.starts_with("Applying █")).collect();
    assert!(matches!(bars[..], [bar] if bar.contains(" 299/300 ") && bar.contains("/s ") && bar.ends_with(" left")));
    assert!(screen.contains("Plan: 300 to add") && !screen.contains("Creating..."));

    cloud.release();
    let screen = terminal.await_text("exit 0");
    assert!(screen.contains("Ran 300 changes in") && screen.contains("Apply complete!") && !screen.contains('█'));
    let (_, legs) = screen.split_once("Where the time went:").unwrap();
    assert!(legs.contains("%  fake_thing.slow  create\n") && legs.contains("%  terraform_data.many  create"));
}

#[test]
fn a_large_plan_names_a_slow_refresh_and_a_pipe_gets_it_once_with_its_id() {
    let main = r#"
        resource "terraform_data" "many" { count = 299 }
        resource "fake_thing" "slow" {
          name    = "slow"
          read_ms = 4000
        }"#;
    let folder = Folder::with_main("");
    folder.write("main.tf", &(super::provider(&Cloud(folder.path().join("cloud"))) + main));
    folder.apply();
    let piped = folder.command(&["plan", "-lock=false"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let terminal = Terminal::running(&folder, "plan");
    assert!(terminal.await_text("exit 0").contains("Planned 300 objects in"));
    assert!(folder.read("drawn").contains("s refreshing"));
    let piped = Ran::from(piped.wait_with_output().unwrap()).succeeded();
    let lines: Vec<_> = piped.lines().filter(|line| line.starts_with("fake_thing.slow")).collect();
    assert_eq!(lines, ["fake_thing.slow: Refreshing state... [id=slow-1]"]);
}

#[test]
fn a_small_run_on_a_terminal_has_a_line_for_each_step() {
    let folder = Folder::with_main("resource \"terraform_data\" \"a\" {}");
    let screen = Terminal::running(&folder, "apply -auto-approve").await_text("exit 0");
    assert!(screen.contains("terraform_data.a: Creating...") && !screen.contains("Where the time went"));
}

#[test]
fn a_pipe_gets_every_line_and_a_long_plan_opens_with_its_destroys() {
    let main = |old, new| {
        let call = |name, count| format!("module \"{name}\" {{\nsource = \"./m\"\ncount = {count}\n}}\n");
        call("new", new) + &call("old", old)
    };
    let folder = Folder::with_main(&main(3, 0));
    folder.write("m/main.tf", "resource \"terraform_data\" \"a\" { count = 100 }");
    let output = folder.apply();
    assert_eq!(output.matches("Creation complete").count(), 300);
    assert!(!output.contains(['\x1b', '\r']) && !output.contains("Summary of") && !output.contains("Where the time"));

    folder.write("main.tf", &(main(1, 10) + "resource \"terraform_data\" \"b\" {}"));
    folder.ok(&["plan", "-out=saved"]);
    let expected = "
Summary of 1,201 changes:

  200 to destroy
          200  module.old

  1,001 to create
        1,000  module.new
            1  the root module
";
    assert_eq!(&folder.ok(&["show", "saved"])[..expected.len()], expected);
}

#[test]
fn a_restore_asks_on_a_terminal() {
    let cluster = hectare_tests::cluster::Cluster::with_workers(1);
    let folder = cluster.folder("asked", "resource \"terraform_data\" \"a\" {}");
    folder.apply();
    let serial = folder.json(&["state", "pull"])["serial"].to_string();
    folder.ok(&["state", "rm", "terraform_data.a"]);
    let terminal = Terminal::running(&folder, &format!("state restore {serial}"));
    assert!(terminal.await_text("Enter a value").contains("+ terraform_data.a"));
    terminal.tmux(&["send-keys", "no", "Enter"]).succeeded();
    terminal.await_text("exit 1");
    assert_eq!(folder.addresses(), [""; 0]);
}

#[test]
fn programs_of_providers_and_provisioners_can_ask_on_the_terminal_and_outlive_an_interrupt() {
    let folder = Folder::with_main(
        r#"data "external" "first" { program = ["sh", "ask", "provider"] }
           resource "terraform_data" "second" {
             input = data.external.first.result.answer
             provisioner "local-exec" { command = "sh ask provisioner > answer" }
           }"#,
    );
    folder.write("ask", r#"echo "Code for the $1:" >/dev/tty; read code </dev/tty; echo "{\"answer\": \"$code\"}""#);
    let terminal = Terminal::running(&folder, "apply -auto-approve </dev/null");
    terminal.await_text("Code for the provider:");
    terminal.tmux(&["send-keys", "one", "Enter"]).succeeded();
    terminal.await_text("Code for the provisioner:");
    terminal.tmux(&["send-keys", "two", "Enter"]).succeeded();
    terminal.await_text("exit 0");
    assert_eq!(folder.read("answer"), "{\"answer\": \"two\"}\n");
    assert!(folder.read("terraform.tfstate").contains("\"one\""));

    let folder = Folder::with_main(
        r#"resource "null_resource" "a" {
             provisioner "local-exec" { command = "echo Ready? >/dev/tty; read word </dev/tty; echo $word > answer" }
           }"#,
    );
    let terminal = Terminal::running(&folder, "apply -auto-approve");
    terminal.await_text("Ready?\n");
    terminal.tmux(&["send-keys", "C-c"]).succeeded();
    terminal.await_text("Interrupt");
    terminal.tmux(&["send-keys", "yes", "Enter"]).succeeded();
    terminal.await_text("exit ");
    assert_eq!(folder.read("answer"), "yes\n");
    assert!(!folder.read("terraform.tfstate").contains("tainted"));
}
