//! The pg backend, against PostgreSQL.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::LazyLock;

use hectare_tests::free_address;

use super::adopting::{cluster_beside, move_there_and_back, submitter};
use super::*;

/// The tests share it, each with a database of its own, since Terraform's lock for a new state covers a whole one.
static POSTGRES: LazyLock<Postgres> = LazyLock::new(Postgres::start);
const NOBODY: u32 = 65534;

struct Postgres {
    /// It takes what is meant for any other service.
    server: Server,
    address: String,
    files: Folder,
    _process: Child,
}

impl Postgres {
    fn start() -> Postgres {
        let files = Folder::with_main("");
        let address = free_address();
        let port = address.rsplit(':').next().unwrap();
        let script = format!(
            "{CERTIFICATE} -keyout key -out cert; echo {SECRET} >password
             initdb -N -D data -U admin -A scram-sha-256 --pwfile=password
             postgres -F -D data -h 127.0.0.1 -p {port} -k '' -c ssl=on -c ssl_cert_file=../cert -c ssl_key_file=../key &
             read _; kill -QUIT $!; wait; rm -r data"
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(files.path()).stdin(Stdio::piped());
        // PostgreSQL refuses to run as root.
        if shell(&files, "id -u").trim() == "0" {
            std::os::unix::fs::chown(files.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let postgres = Postgres { server: Server::stand_in(&[]), address, files, _process: process };
        eventually("PostgreSQL answers", || postgres.psql("postgres", "SELECT").code == Some(0));
        postgres
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://admin:{SECRET}@{}/{database}", self.address)
    }

    fn psql(&self, database: &str, statement: &str) -> Ran {
        Command::new("psql").args(["-XAt", &self.url(database), "-c", statement]).output().unwrap().into()
    }

    /// Makes a database, and gives the backend block.
    fn database(&self, name: &str, arguments: &str) -> String {
        self.psql("postgres", &format!("CREATE DATABASE {name}")).succeeded();
        format!("backend \"pg\" {{\nconn_str = {:?}\n{arguments}\n}}", self.url(name))
    }

    fn end_connections(&self, database: &str) {
        let ending =
            format!("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{database}'");
        self.psql("postgres", &ending).succeeded();
    }
}

#[test]
fn turns_in_postgresql_with_peers() {
    let runners = share(&POSTGRES.server, &POSTGRES.database("turns", ""), &[HECTARE, "tofu", "terraform"]);
    for (engine, runner) in &runners {
        runner.ok(HECTARE, "plan -detailed-exitcode -var=n=3");
        runner.ok(engine, &format!("workspace new {engine}"));
    }
    let (_, ours) = &runners[0];
    ours.ok(HECTARE, "workspace delete tofu");
    assert_eq!(ours.ok(HECTARE, "workspace list"), "  default\n* hectare\n  terraform\n\n");
    assert_eq!(ours.ok("terraform", "workspace list"), ours.ok(HECTARE, "workspace list"));
}

#[test]
fn a_state_that_has_no_row_yet_is_locked_too_with_peers() {
    for (peer, arguments) in [("terraform", "schema_name = \"a b\""), ("tofu", "table_name = \"Mine\"")] {
        let backend = POSTGRES.database(peer, arguments);
        let [ours, theirs] = [(); 2].map(|()| Runner::new(&POSTGRES.server, &backend, COUNTED));
        theirs.ok(peer, "init");
        for ((holder, holding), (engine, other)) in [
            ((HECTARE, &ours), (peer, &theirs)),
            ((peer, &theirs), (HECTARE, &ours)),
            ((HECTARE, &ours), (HECTARE, &theirs)),
        ] {
            let apply = holding.hold_lock(holder);
            assert_says(&other.refused(engine, "plan"), "Error acquiring the state lock");
            apply.wait_with_output().unwrap();
        }
        // Another new state of hectare's does not wait.
        let apply = ours.hold_lock(HECTARE);
        theirs.with(&[("TF_WORKSPACE", "other")]).ok(HECTARE, "apply -auto-approve");
        apply.wait_with_output().unwrap();
    }
}

#[test]
fn a_killed_apply_is_recovered_from_a_fresh_folder() {
    let backend = POSTGRES.database("killed", "");
    let (killed, cloud) = kill_an_apply(&POSTGRES.server, &backend);
    let fresh = Runner::new(&POSTGRES.server, &backend, &killed.folder.read("main.tf"));
    assert_says(&fresh.ok(HECTARE, "plan -lock-timeout=1m"), "in doubt");
    settle_doubt(&fresh, &cloud);
    assert_eq!(
        POSTGRES.psql("killed", "SELECT count(*) FROM terraform_remote_state.states_journal").succeeded(),
        "0\n"
    );
}

#[test]
fn after_a_broken_connection_an_apply_goes_on_unless_another_has_written() {
    let backend = POSTGRES.database("broken", "");
    let [runner, other] = [(); 2].map(|()| Runner::new(&POSTGRES.server, &backend, COUNTED));
    let approve = |mut apply: Child| {
        apply.stdin.take().unwrap().write_all(b"yes\n").unwrap();
        apply.wait_with_output().unwrap().status.success()
    };
    runner.ok(HECTARE, "apply -auto-approve");
    let apply = runner.hold_lock(HECTARE);
    POSTGRES.end_connections("broken");
    other.ok(HECTARE, "apply -auto-approve -var=n=2");
    assert!(!approve(apply));
    assert_eq!(other.ok(HECTARE, "output -raw n"), "2");

    let apply = runner.hold_lock(HECTARE);
    POSTGRES.end_connections("broken");
    assert!(approve(apply));
    assert_eq!(other.ok(HECTARE, "output -raw n"), "9");
}

#[test]
fn the_journal_has_the_rights_of_the_states() {
    let backend = POSTGRES.database("rights", "schema_name = \"s\"");
    let main = "variable \"n\" { default = 1 }\nresource \"fake_thing\" \"a\" {\ncount = var.n\nname = count.index\n}";
    let admin = Runner::new(&POSTGRES.server, &backend, main);
    admin.ok(HECTARE, "plan");
    let grants = format!(
        r#"CREATE ROLE "A writer" LOGIN PASSWORD '{SECRET}'; GRANT USAGE ON SCHEMA s TO PUBLIC;
           GRANT USAGE ON SEQUENCE global_states_id_seq TO PUBLIC; GRANT SELECT, INSERT, UPDATE ON s.states TO "A writer""#
    );
    POSTGRES.psql("rights", &grants).succeeded();
    let writer = Runner::new(&POSTGRES.server, &backend.replace("admin:", "A%20writer:"), main);
    let refusal = writer.refused(HECTARE, "apply -auto-approve");
    assert!(refusal.contains("permission denied") && refusal.contains("HECTARE_JOURNAL=local"), "{refusal}");
    admin.ok(HECTARE, "apply -auto-approve -var=n=2");
    assert_says(&writer.ok(HECTARE, "apply -auto-approve -var=n=3"), "1 added");
    admin.ok(HECTARE, "plan -detailed-exitcode -var=n=3");
}

#[test]
fn each_way_to_name_the_database_works_and_no_password_reaches_a_plan() {
    let Postgres { server, address, files, .. } = &*POSTGRES;
    POSTGRES.database("ways", "");
    let (host, port) = address.split_once(':').unwrap();
    let runner = |variables: &[(&str, &str)]| Runner::new(server, "backend \"pg\" {}", COUNTED).with(variables);
    let given = runner(&[]);
    given.ok(HECTARE, &format!("init -backend-config=conn_str={}", POSTGRES.url("ways")));
    given.ok(HECTARE, "plan -out=saved");
    let plan = hectare_proto::planfile::read(&std::fs::read(given.folder.path().join("saved")).unwrap()).unwrap();
    assert!(plan.backend.contains("ways") && !plan.backend.contains(SECRET));
    given.ok(HECTARE, "apply saved");

    let certificate = files.path().join("cert").display().to_string();
    let pairs = format!("host={host} port={port} dbname=ways user=admin sslmode=verify-full sslrootcert={certificate}");
    let with_file = runner(&[("PG_CONN_STR", &pairs)]);
    assert_says(&with_file.refused(HECTARE, "plan"), "password");
    with_file.folder.write(".pgpass", &format!("other:*:*:*:no\r\n*:{port}:ways:admin:{SECRET}\r\n"));
    with_file.ok(HECTARE, "plan -detailed-exitcode");
    let libpq =
        [("PGHOST", host), ("PGPORT", port), ("PGDATABASE", "ways"), ("PGUSER", "admin"), ("PGPASSWORD", SECRET)];
    runner(&libpq).ok(HECTARE, "plan -detailed-exitcode");
    let by_another_name =
        |mode| runner(&libpq).with(&[("PGHOST", "localhost"), ("PGSSLMODE", mode), ("PGSSLROOTCERT", &certificate)]);
    by_another_name("verify-ca").ok(HECTARE, "plan -detailed-exitcode");
    assert_says(&by_another_name("verify-full").refused(HECTARE, "plan"), "not valid for name");
    assert_says(&runner(&libpq).with(&[("PGSSLMODE", "verify-ca")]).refused(HECTARE, "plan"), "certificate");
}

#[test]
fn a_state_moves_onto_a_cluster_and_back_with_peers() {
    let cluster = cluster_beside(&POSTGRES.server, &[]);
    for peer in ["terraform", "tofu"] {
        let name = format!("pg/{}/moved_{peer}/terraform_remote_state/states", POSTGRES.address);
        move_there_and_back(&cluster, &POSTGRES.server, &POSTGRES.database(&format!("moved_{peer}"), ""), peer, &name);
    }
}

#[test]
fn a_clusters_copy_does_not_replace_what_is_written_after_its_reading() {
    let cluster = cluster_beside(&POSTGRES.server, &[]);
    let remote = submitter(&cluster, &POSTGRES.server, &POSTGRES.database("raced", ""), COUNTED);
    remote.ok(HECTARE, "apply -auto-approve");
    let sessions = |condition: &str| {
        let counting = format!("SELECT count(*) FROM pg_stat_activity WHERE datname = 'raced' AND {condition}");
        POSTGRES.psql("postgres", &counting).succeeded()
    };

    // Until it is committed, this write is not read, and holds up the worker's.
    let theirs = r#"{"version": 4, "serial": 9, "lineage": "theirs"}"#;
    let mut psql = Command::new("psql").args(["-Xq", &POSTGRES.url("raced")]).stdin(Stdio::piped()).spawn().unwrap();
    let mut statements = psql.stdin.take().unwrap();
    writeln!(statements, "BEGIN; UPDATE terraform_remote_state.states SET data = '{theirs}';").unwrap();
    eventually("the row is written", || sessions("state = 'idle in transaction' AND backend_xid IS NOT NULL") == "1\n");
    let mut apply = remote.command(HECTARE, "apply -auto-approve -var=n=2");
    let apply = apply.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the copy is on its way", || sessions("wait_event = 'transactionid'") == "1\n");
    writeln!(statements, "COMMIT;").unwrap();
    drop(statements);
    assert!(psql.wait().unwrap().success() && apply.wait_with_output().unwrap().status.success());

    assert_eq!(POSTGRES.psql("raced", "SELECT data FROM terraform_remote_state.states").succeeded().trim(), theirs);
    assert_says(&remote.refused(HECTARE, "plan"), "Someone else has written");
}
