//! AWS's shared files, and when the machine's role may stand in for them.

use serde_json::json;

use super::*;

/// Its bucket is at the stand-in, which notes who signed. Instance metadata is there too, and has the keys `machine`.
fn runner(server: &Server) -> Runner {
    server.put(
        "aws-keys",
        json!({"AccessKeyId": "machine", "SecretAccessKey": "s", "SessionToken": "t"}).to_string().into(),
    );
    let backend = "backend \"s3\" {\nbucket = \"s3\"\nkey = \"k\"\nregion = \"us-east-1\"\nuse_path_style = true\n}";
    Runner::new(server, backend, COUNTED).with(&[
        ("AWS_ACCESS_KEY_ID", ""),
        ("AWS_SECRET_ACCESS_KEY", ""),
        ("AWS_EC2_METADATA_DISABLED", "false"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &server.url),
    ])
}

fn signer(server: &Server, runner: &Runner, arguments: &str) -> String {
    runner.ok(HECTARE, format!("init -reconfigure {arguments}").trim_end());
    String::from_utf8(server.get("aws-signer")).unwrap()
}

#[test]
fn a_profile_gives_credentials_in_each_way_that_the_peers_take() {
    let server = Server::stand_in(&[]);
    let runner = runner(&server).with(&[("AWS_DEFAULT_PROFILE", "p")]);
    let keys = json!({"accessKeyId": "login", "secretAccessKey": "s", "sessionToken": "t", "expiresAt": "2099-01-01T00:00:00Z"});
    let login = json!({"accessToken": keys, "clientId": "c", "refreshToken": "r", "dpopKey": "k"});
    // Named by the SHA-256 and the SHA-1 of "session".
    runner.folder.write(
        ".aws/login/cache/3f3af1ecebbd1410ab417ec0d27bbfcb5d340e177ae159b59fc8626c2dfd9175.json",
        &login.to_string(),
    );
    let token = json!({"accessToken": SECRET, "expiresAt": "2099-01-01T00:00:00Z"});
    runner.folder.write(".aws/sso/cache/fcbdc4c271c889825d8338d2d8f10b6e5e95c171.json", &token.to_string());
    runner.folder.write("keys.json", r#"{"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"}"#);
    let runner = runner.with(&[("AWS_ENDPOINT_URL_SSO", &format!("{}/aws", server.url))]);
    for (profile, expected) in [
        ("  AWS_ACCESS_KEY_ID = own\n  aws_secret_access_key: 's'", "own"),
        ("credential_process = sh -c 'cat ~/keys.json | cat' # from the vault", "process"),
        ("login_session = session", "login"),
        (
            "  sso_session = session\n  sso_account_id = 1\n  sso_role_name = r\n\
             [sso-session session] # ours\n  sso_region = us-east-1\n  sso_start_url = https://start.test/#/",
            "machine",
        ),
    ] {
        runner.folder.write(".aws/config", &format!("[profile p] ; prod\n{profile}\n"));
        assert_eq!(signer(&server, &runner, ""), expected);
    }

    let services = format!("[services local]\ns3 =\n  endpoint_url = {}\n", server.url);
    runner.folder.write("first", &format!("[profile p]\nservices = local\nlogin_session = session\n{services}"));
    runner.folder.write("second", "[profile p]\naws_access_key_id = second\naws_secret_access_key = s\n");
    let runner = runner.with(&[("AWS_ENDPOINT_URL", "")]);
    assert_eq!(signer(&server, &runner, r#"-backend-config=shared_config_files=["first","~/second"]"#), "second");
}

#[test]
fn a_profile_that_does_not_work_never_gives_way_to_the_machines_role() {
    let server = Server::stand_in(&[]);
    let runner = runner(&server);
    for (config, words) in [
        ("[default\naws_access_key_id = a\naws_secret_access_key = s3cret", "line 1 of ~/.aws/config"),
        ("[default]\naws_acess_key_id = a\naws_secret_access_key = s3cret", "only one of"),
        ("[default]\nsource_profile = other", "no role_arn"),
        ("[default]\nsso_account_id = 1", "SSO gave no credentials"),
        ("[default]\nlogin_session = gone", "`aws login`"),
        ("[default]\ncredential_process = echo s3cret", "did not print credentials"),
    ] {
        runner.folder.write(".aws/config", config);
        let refusal = runner.refused(HECTARE, "init");
        assert!(refusal.contains(words) && !refusal.contains(SECRET), "{refusal}");
    }
    runner.folder.write(".aws/config", "[default]\noutput = json");
    runner.folder.write(".aws/credentials/is-a-folder", "");
    assert_says(&runner.refused(HECTARE, "init"), "cannot read ~/.aws/credentials");
    assert!(!server.objects().contains(&"aws-signer".into()));

    assert_eq!(signer(&server, &runner, "-backend-config=shared_credentials_file=absent"), "machine");
    let runner = runner.with(&[("AWS_ACCESS_KEY", "variable"), ("AWS_SECRET_KEY", "s")]);
    assert_eq!(signer(&server, &runner, ""), "variable");
}

#[test]
fn instance_metadata_without_sessions_is_used_unless_that_is_forbidden() {
    let server = Server::stand_in(&[]);
    server.put("imds-v1", Vec::new());
    let runner = runner(&server);
    assert_eq!(signer(&server, &runner, ""), "machine");
    runner.folder.write(".aws/config", "[default]\nec2_metadata_v1_disabled = true");
    assert_says(&runner.refused(HECTARE, "plan"), "there are no AWS credentials");
}
