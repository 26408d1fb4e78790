//! The operator's file: its mistakes, and reading it again.

use hectare_tests::Ran;

use super::*;

const RULE: &str = "rule \"prod\" {\n  states = [\"prod\"]\n  approvals = 1\n}\n";
const WEBHOOK: &str = "webhook \"w\" {\n  url = \"https://example.com\"\n  secret_file = \"coordinator.hcl\"\n}\n";
const ISSUER: &str = "issuer \"i\" {\n  url = \"https://example.com\"\n  audience = \"a\"\n}\n";

#[test]
fn a_mistake_keeps_the_coordinator_from_starting_and_names_its_line() {
    let cluster = Cluster::only_etcd();
    let grant =
        |claims: &str| format!("{ISSUER}grant \"g\" {{\n issuer = \"i\"\n role = \"read\"\n claims = {claims}\n}}");
    let mistakes = [
        (RULE.replace("approvals", "aprovals"), ":3: aprovals is not expected here"),
        (RULE.replace("= 1", "= \"one\""), ":3: approvals: invalid type"),
        (RULE.replace("= 1", "= -1"), ":3: approvals: invalid value"),
        (RULE.replace("[\"prod\"]", "[]"), ":2: states: the list must not be empty"),
        (RULE.replace("[\"prod\"]", "[\"[\"]"), ":2: states: error parsing glob"),
        (RULE.replace("  states = [\"prod\"]\n", ""), ":1: the argument states is missing"),
        (RULE.replace("approvals = 1", "approvals {}"), ":3: approvals is not expected here"),
        (RULE.replace("approvals = 1", "check \"c\" { command = [\"x\"] }"), ":3: the argument pool is missing"),
        (RULE.replace("approvals = 1", "plan_pool = \"p\"\napply_pool = \"p\""), "takes only applies or checks"),
        (RULE.replace("}", ""), "coordinator.hcl:"),
        (RULE.repeat(2), ":5: there is a rule named \"prod\" already"),
        ("hook \"w\" {}".into(), ":1: hook is not expected here"),
        (WEBHOOK.replace("coordinator.hcl", "/dev/null"), ":1: secret_file must hold at least 16 bytes"),
        (WEBHOOK.replace("https", "http"), ":2: url: it must be a URL that starts with https://"),
        (WEBHOOK.replace("}", "events = [\"drifts\"]\n}"), ":4: events: there is no event \"drifts\""),
        (ISSUER.replace("https", "http"), ":2: url: \"http://example.com\" must start with https://"),
        (ISSUER.replace("audience = \"a\"", ""), "needs an audience"),
        (ISSUER.replace("}", "algorithms = [\"HS256\"]\n}"), "HS256 is no algorithm with a public key"),
        (grant("{}"), ":8: claims: it needs at least one"),
        (grant("{ a = \"b\" }").replace("issuer = \"i\"", "issuer = \"x\""), "there is no issuer \"x\""),
    ];
    for (text, wanted) in mistakes {
        std::fs::write(cluster.path("coordinator.hcl"), text).unwrap();
        let ran = Ran::from(
            cluster.coordinator_command().arg("--config").arg(cluster.path("coordinator.hcl")).output().unwrap(),
        );
        assert_eq!(ran.code, Some(1));
        assert_says(&ran.stderr, wanted);
    }
}

#[test]
fn a_bad_file_leaves_the_old_rules_in_force() {
    let cluster = gated(&format!("\u{feff}{}", RULE.replace('\n', "\r\n")), &["default"]);
    let author = user(&cluster, "author", "apply");
    reload(&cluster, "rule {");
    assert_says(&cluster.log("coordinator"), "the old rules stay in force");
    awaiting(&author, &APPLY);
    reload(&cluster, "");
    author.ok(&APPLY);
}
