//! The s3 backend, against moto.

use std::sync::LazyLock;

use hectare_tests::repository;
use serde_json::json;

use super::*;

/// It takes seconds to start, so the tests share one, each with a bucket of its own.
pub static MOTO: LazyLock<Server> = LazyLock::new(Server::moto);

impl Server {
    fn moto() -> Server {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "moto_server -H 127.0.0.1 -p 0 </dev/null & read _; kill $!"]).stdin(Stdio::piped());
        command.env("AWS_EC2_METADATA_DISABLED", "true").stdout(Stdio::null()).stderr(log.reopen().unwrap());
        let mut server = Server { process: command.spawn().unwrap(), url: String::new(), variables: Vec::new() };
        eventually("moto listens", || {
            let said = std::fs::read_to_string(log.path()).unwrap();
            assert!(!said.contains("not found"), "{said}: use tests/run");
            let line = said.split_once("Running on ").and_then(|(_, rest)| rest.split_once('\n'));
            line.map(|(url, _)| server.url = url.into()).is_some()
        });
        server
    }

    /// moto chooses the service by the signature's scope, and checks no signature unless told to.
    pub fn aws(&self, service: &str, method: &str, path: &str) -> RequestBuilder {
        let scope = format!("Credential=testing/20260101/us-east-1/{service}/aws4_request");
        self.request(method, path)
            .header("authorization", format!("AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0"))
    }

    /// Makes a bucket and a table of this name, and returns the backend block.
    pub fn bucket(&self, name: &str, arguments: &str) -> String {
        text(self.aws("s3", "PUT", &format!("/{name}")));
        let table = json!({
            "TableName": name, "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}],
        });
        self.dynamodb("CreateTable", table);
        let url = &self.url;
        format!(
            r#"backend "s3" {{
              bucket    = "{name}"
              key       = "team/main.tfstate"
              region    = "us-east-1"
              endpoints = {{ s3 = "{url}", dynamodb = "{url}", sts = "{url}", iam = "{url}" }}
              use_path_style              = true
              skip_metadata_api_check     = true
              skip_credentials_validation = true
              skip_requesting_account_id  = true
              {arguments}
            }}"#
        )
    }

    /// By the bucket's policy, for every user.
    fn deny(&self, action: &str, bucket: &str, keys: &str) {
        let resource = format!("arn:aws:s3:::{bucket}/{keys}");
        let statement = json!({"Effect": "Deny", "Principal": "*", "Action": action, "Resource": resource});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]});
        text(self.aws("s3", "PUT", &format!("/{bucket}?policy")).body(policy.to_string()));
    }

    fn dynamodb(&self, operation: &str, arguments: serde_json::Value) -> String {
        let request =
            self.aws("dynamodb", "POST", "/").header("x-amz-target", format!("DynamoDB_20120810.{operation}"));
        text(request.header("content-type", "application/x-amz-json-1.0").body(arguments.to_string()))
    }

    pub fn keys(&self, bucket: &str) -> Vec<String> {
        elements(&text(self.aws("s3", "GET", &format!("/{bucket}?list-type=2"))), "Key")
    }
}

fn text(request: RequestBuilder) -> String {
    request.send().unwrap().error_for_status().unwrap().text().unwrap()
}

fn elements(xml: &str, name: &str) -> Vec<String> {
    xml.split(&format!("<{name}>")).skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
}

#[test]
fn turns_under_a_lock_file_with_peers() {
    take_turns(&MOTO, &MOTO.bucket("file", "use_lockfile = true"), &[HECTARE, "tofu", "terraform"]);
    assert_eq!(MOTO.keys("file"), ["team/main.tfstate"]);
}

#[test]
fn turns_under_dynamodb_with_peers() {
    take_turns(&MOTO, &MOTO.bucket("table", r#"dynamodb_table = "table""#), &[HECTARE, "terraform", "tofu"]);
}

/// Terragrunt makes such keys for a unit at or above the folder of its root file.
#[test]
fn a_key_with_dots_names_the_same_object_with_peers() {
    let backend = MOTO.bucket("dots", "use_lockfile = true").replace("team/", "./team/../");
    take_turns(&MOTO, &backend, &[HECTARE, "tofu", "terraform"]);
    assert_eq!(MOTO.keys("dots"), ["./team/../main.tfstate"]);
    assert_says(&Runner::new(&MOTO, &backend, "").refused(HECTARE, "workspace new a"), "only the default workspace");
}

#[test]
fn workspaces_are_shared_with_peer() {
    let runner =
        Runner::new(&MOTO, &MOTO.bucket("spaces", "dynamodb_table = \"spaces\"\nuse_lockfile = true"), COUNTED);
    runner.ok("tofu", "init");
    runner.ok("tofu", "workspace new theirs");
    runner.ok(HECTARE, "workspace new ours");
    runner.ok(HECTARE, "apply -auto-approve");
    for engine in [HECTARE, "tofu"] {
        assert_eq!(runner.ok(engine, "workspace list").trim_end(), "  default\n* ours\n  theirs");
        assert_eq!(runner.ok(engine, "output -raw n"), "1");
    }
    runner.ok(HECTARE, "workspace delete theirs");
    assert_eq!(MOTO.keys("spaces"), ["env:/ours/team/main.tfstate"]);
    assert!(!MOTO.dynamodb("Scan", json!({"TableName": "spaces"})).contains("theirs"));
}

#[test]
fn a_killed_apply_is_recovered_from_a_fresh_folder() {
    recover_in_a_fresh_folder(&MOTO, &MOTO.bucket("killed", "dynamodb_table = \"killed\"\nuse_lockfile = true"));
    assert_eq!(MOTO.keys("killed"), ["team/main.tfstate"]);
}

#[test]
fn a_lock_is_waited_for_and_an_interrupt_releases_it() {
    let runner = Runner::new(&MOTO, &MOTO.bucket("waiting", "use_lockfile = true"), COUNTED);
    let mut holder = runner.hold_lock(HECTARE);
    assert_says(&runner.refused(HECTARE, "plan -lock-timeout=1s"), "operation apply");
    let waiter = runner.command(HECTARE, "plan -lock-timeout=5m").stdout(Stdio::piped()).spawn().unwrap();
    let _unanswered = holder.stdin.take();
    assert!(Command::new("kill").args(["-TERM", &holder.id().to_string()]).status().unwrap().success());
    assert_eq!(holder.wait().unwrap().code(), Some(1));
    assert_says(&Ran::from(waiter.wait_with_output().unwrap()).succeeded(), "1 to add");
    assert_eq!(MOTO.keys("waiting"), [""; 0]);
}

#[test]
fn a_state_is_written_as_asked_and_must_fit_its_digest() {
    let arguments =
        "dynamodb_table = \"digest\"\nencrypt = true\nkms_key_id = \"alias/k\"\nstate_tags = { team = \"a b\" }";
    let runner = Runner::new(&MOTO, &MOTO.bucket("digest", arguments), COUNTED);
    runner.ok(HECTARE, "apply -auto-approve");
    let object = |method, query| MOTO.aws("s3", method, &format!("/digest/team/main.tfstate{query}"));
    let stored = object("GET", "").send().unwrap();
    assert_eq!(stored.headers()["x-amz-server-side-encryption"], "aws:kms");
    assert_eq!(stored.headers()["x-amz-server-side-encryption-aws-kms-key-id"], "alias/k");
    assert_eq!(elements(&text(object("GET", "?tagging")), "Value"), ["a b"]);
    let md5 = stored.headers()["etag"].to_str().unwrap().trim_matches('"').to_owned();
    assert_says(&MOTO.dynamodb("Scan", json!({"TableName": "digest"})), &md5);
    text(object("DELETE", ""));
    assert_says(&runner.refused(HECTARE, "plan"), &format!("DynamoDB has {md5}"));
}

#[test]
fn profiles_and_roles_choose_the_account() {
    let backend = MOTO.bucket("roles", r#"allowed_account_ids = ["111111111111"]"#);
    let runner = Runner::new(&MOTO, &backend, COUNTED);
    assert_says(&runner.refused(HECTARE, "init"), "123456789012, which is not one of the allowed_account_ids");
    let role = "arn:aws:iam::111111111111:role/deploy";
    runner.folder.write(".aws/credentials", "[base]\naws_access_key_id = testing\naws_secret_access_key = testing\n");
    let profiles = format!(
        "[profile deploy]\nrole_arn = {role}\nsource_profile = base\n[profile loop]\nrole_arn = {role}\nsource_profile = back\n\
         [profile back]\nrole_arn = {role}\nsource_profile = loop\n"
    );
    runner.folder.write(".aws/config", &profiles);
    for way in [
        "profile=deploy".to_owned(),
        format!("role_arn={role}"),
        format!("assume_role={{role_arn={role:?},duration=\"1h\"}}"),
        format!("assume_role_with_web_identity={{role_arn={role:?},web_identity_token=\"signed\"}}"),
    ] {
        runner.ok(HECTARE, &format!("init -reconfigure -backend-config={way}"));
    }
    assert_says(&runner.refused(HECTARE, "init -backend-config=profile=typo"), "\"typo\" does not exist");
    assert_says(&runner.refused(HECTARE, "init -backend-config=profile=loop"), "cycle");
}

#[test]
fn credentials_come_from_a_container_an_instance_a_process_or_sso() {
    let role = [("RoleArn", "arn:aws:iam::222222222222:role/machine"), ("RoleSessionName", "test")];
    let form = [&[("Action", "AssumeRole"), ("Version", "2011-06-15")], &role[..]].concat();
    let assumed = text(MOTO.aws("sts", "POST", "/").form(&form));
    let keys =
        ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| (name, elements(&assumed, name).remove(0)));
    let mut keys = serde_json::Value::from_iter(keys);
    keys["Version"] = json!(1);
    let issuer = Server::stand_in(&[]);
    issuer.put("aws-keys", keys.to_string().into());

    let backend = MOTO.bucket("machines", r#"allowed_account_ids = ["222222222222"]"#);
    let backend = backend.replace("skip_metadata_api_check     = true", "");
    let container = format!("{}/aws/container", issuer.url);
    let sso = format!("{}/aws", issuer.url);
    let runner = |variables: &[(&str, &str)]| {
        let runner = Runner::new(&MOTO, &backend, COUNTED);
        let profiles = "[profile process]\ncredential_process = cat keys.json\n[profile sso]\nsso_start_url = start\n\
                        sso_region = us-east-1\nsso_account_id = 222222222222\nsso_role_name = machine\n";
        let token = json!({"accessToken": SECRET, "expiresAt": "2099-01-01T00:00:00Z"});
        runner.folder.write(".aws/config", profiles);
        // Named by the SHA-1 of the start URL.
        runner.folder.write(".aws/sso/cache/2b020927d3c6eb407223a1baa3d6ce3597a3f88d.json", &token.to_string());
        runner.folder.write("keys.json", &keys.to_string());
        let no_keys = [("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")];
        let endpoints = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*issuer.url), ("AWS_ENDPOINT_URL_SSO", &sso)];
        runner.with(&no_keys).with(&endpoints).with(variables)
    };
    let of_container =
        |token| [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*container), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", token)];
    for variables in [
        &of_container(SECRET)[..],
        &[("AWS_EC2_METADATA_DISABLED", "false")],
        &[("AWS_PROFILE", "process")],
        &[("AWS_PROFILE", "sso")],
    ] {
        runner(variables).ok(HECTARE, "plan");
    }
    assert_says(&runner(&[]).refused(HECTARE, "plan"), "there are no AWS credentials");
    // The instance's role would be another identity.
    let refusal =
        runner(&of_container("wr0ng")).with(&[("AWS_EC2_METADATA_DISABLED", "false")]).refused(HECTARE, "plan");
    assert!(!refusal.contains("wr0ng"), "{refusal}");
}

#[test]
fn requests_are_signed() {
    let moto = Server::moto();
    let backend = moto.bucket("signed", "use_lockfile = true\ndynamodb_table = \"signed\"");
    let iam = |action, more: &[(&str, &str)]| {
        let form = [&[("Action", action), ("UserName", "ci"), ("Version", "2010-05-08")], more].concat();
        text(moto.aws("iam", "POST", "/").form(&form))
    };
    iam("CreateUser", &[]);
    let policy = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]});
    iam("PutUserPolicy", &[("PolicyName", "state"), ("PolicyDocument", &policy.to_string())]);
    let keys = iam("CreateAccessKey", &[]);
    text(moto.request("POST", "/moto-api/reset-auth").body("0"));

    // moto refuses the signature of any listing whose prefix has a slash, even boto3's. So the journal stays here.
    let runner = Runner::new(&moto, &backend, COUNTED).with(&[("HECTARE_JOURNAL", "local")]);
    let runner = runner.with(&[("AWS_ACCESS_KEY_ID", &elements(&keys, "AccessKeyId")[0])]);
    assert_says(&runner.refused(HECTARE, "plan"), "403 Forbidden");
    let runner = runner.with(&[("AWS_SECRET_ACCESS_KEY", &elements(&keys, "SecretAccessKey")[0])]);
    assert_says(&runner.ok(HECTARE, "apply -auto-approve -var=n=1"), "1 added");
}

#[test]
fn a_policy_that_leaves_no_room_for_the_journal_is_explained() {
    let backend = MOTO.bucket("narrow", "use_lockfile = true");
    MOTO.deny("s3:PutObject", "narrow", "team/main.tfstate.journal/*");
    let runner = Runner::new(&MOTO, &backend, "resource \"fake_thing\" \"a\" { name = \"a\" }");
    assert_says(&runner.refused(HECTARE, "apply -auto-approve"), "HECTARE_JOURNAL=local");
    assert_says(&runner.with(&[("HECTARE_JOURNAL", "local")]).ok(HECTARE, "apply -auto-approve"), "1 added");
}

#[test]
fn a_journal_that_may_not_be_deleted_is_emptied_and_leaves_the_state_usable_with_peer() {
    let backend = MOTO.bucket("no-delete", "dynamodb_table = \"no-delete\"");
    MOTO.deny("s3:DeleteObject", "no-delete", "*");
    let (runner, cloud) = kill_an_apply(&MOTO, &backend);
    recover(&runner, &cloud);

    let listing = text(MOTO.aws("s3", "GET", "/no-delete?list-type=2&prefix=team/main.tfstate.journal/"));
    let sizes = elements(&listing, "Size");
    assert!(!sizes.is_empty() && sizes.iter().all(|size| size == "0"), "{listing}");
    runner.ok("tofu", "init");
    runner.ok("tofu", "state rm fake_thing.d");
    assert_eq!(runner.ok(HECTARE, "state list"), "fake_thing.a\nfake_thing.b\nfake_thing.c\n");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let runner = Runner::new(&MOTO, &MOTO.bucket("refusals", ""), COUNTED);
    for (argument, words) in [
        ("retry_mode=adaptive", "no argument \"retry_mode\""),
        ("assume_role={source_identity=\"s3cret\"}", "no argument \"assume_role.source_identity\""),
        ("encrypt=s3cret", "encrypt must be true or false"),
        ("secret_key=s3cret", "both an access_key and a secret_key"),
        ("key=a//main.tfstate", "The key must not"),
        ("bucket=missing", "NoSuchBucket"),
    ] {
        let refusal = runner.refused(HECTARE, &format!("init -backend-config={argument}"));
        assert!(refusal.contains(words) && !refusal.contains(SECRET), "{refusal}");
    }
    assert_says(&runner.refused(HECTARE, "apply -auto-approve -state=other.tfstate"), "-state names a file");
    text(
        MOTO.aws("s3", "PUT", "/refusals/team/main.tfstate")
            .body(r#"{"encrypted_data": "AA==", "encryption_version": "v0"}"#),
    );
    assert_says(&runner.refused(HECTARE, "plan"), "it is encrypted");
}

#[test]
fn states_move_in_and_out_and_can_be_read_by_others() {
    let backend = MOTO.bucket("moving", "use_lockfile = true");
    let runner = Runner::new(&MOTO, "", COUNTED);
    runner.ok(HECTARE, "workspace new blue");
    runner.ok(HECTARE, "apply -auto-approve -var=n=2");
    runner.set_backend(&backend);
    assert_says(&runner.refused(HECTARE, "plan"), "-migrate-state");
    runner.ok(HECTARE, "init -force-copy");
    assert_says(&runner.ok(HECTARE, "apply -auto-approve -var=n=3"), "1 added");
    // The old file is still there, and must not replace what came after it.
    std::fs::remove_file(runner.folder.path().join(".terraform/terraform.tfstate")).unwrap();
    assert_says(&runner.ok(HECTARE, "init -force-copy"), "later version");

    let config = backend.replacen("backend \"s3\"", "backend = \"s3\"\nworkspace = \"blue\"\nconfig =", 1);
    let main = format!(
        "data \"terraform_remote_state\" \"r\" {{\n{config}\n}}\noutput \"n\" {{ value = data.terraform_remote_state.r.outputs.n }}"
    );
    assert_says(&Runner::new(&MOTO, "", &main).ok(HECTARE, "apply -auto-approve"), "n = \"3\"");

    runner.set_backend("");
    runner.ok(HECTARE, "init -force-copy");
    runner.ok(HECTARE, "plan -detailed-exitcode -var=n=3");
}

#[test]
fn the_example_of_many_accounts_reaches_each_and_retires_one() {
    let providers = std::env::var("TF_CLI_CONFIG_FILE").unwrap();
    let runner = Runner::new(&MOTO, "", "").with(&[("TF_CLI_CONFIG_FILE", &providers)]);
    for name in ["main.tf", "hectare.hcl", "baseline/main.tf"] {
        runner.folder.write(name, &std::fs::read_to_string(repository("examples/accounts").join(name)).unwrap());
    }
    let runner = runner.with(&[("TF_VAR_accounts", r#"{ dev = "333333333333", prod = "444444444444" }"#)]);
    let applied = runner.ok(HECTARE, "apply -auto-approve");
    for words in ["4 added", "iam::333333333333:role/audit-dev", "iam::444444444444:role/audit-prod"] {
        assert_says(&applied, words);
    }
    let retired = runner.ok(HECTARE, r#"apply -auto-approve -var=retired=["dev"]"#);
    assert_says(&retired, "0 added, 0 changed, 2 destroyed");
}
