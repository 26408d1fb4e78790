//! A rule's pools, and what it forbids a configuration.

use super::*;

const POOLS: &str = r#"
    rule "prod" {
      states     = ["prod"]
      plan_pool  = "plans"
      apply_pool = "applies"
      check "any" {
        command = ["true"]
        pool    = "checks"
      }
    }"#;

const WHERE: &str = r#"
    data "external" "plan" { program = ["sh", "-c", "echo \"{\\\"on\\\": \\\"$WORKER\\\"}\""] }
    resource "terraform_data" "it" {
      provisioner "local-exec" { command = "echo $WORKER > applied-on" }
    }
    output "v" { value = data.external.plan.result.on }
"#;

#[test]
fn plans_and_applies_go_to_the_rules_pools_and_nothing_else_gets_there() {
    let cluster = gated(POOLS, &["default", "plans", "applies", "checks"]);
    let token = cluster.folder("", "").ok(&["tokens", "create", "-role=apply", "-pools=default", "narrow"]);
    let author = with_token(&cluster, token.trim());
    author.write("main.tf", WHERE);
    author.ok(&APPLY);
    assert_eq!((stored_value(&cluster), author.read("applied-on")), (json!("plans"), "applies\n".into()));

    for (state, refusal) in [("prod", "chooses this state's pools"), ("scratch", "for its own applies or checks")] {
        for pool in ["applies", "checks"] {
            let admin = cluster.folder(state, WHERE);
            assert_says(&admin.refused(&["plan", &format!("-pool={pool}")]), refusal);
            admin.write("hectare.hcl", &format!("provider \"external\" {{ pool = {pool:?} }}"));
            assert_says(&admin.refused(&APPLY), refusal);
        }
    }
    let scratch = cluster.folder("scratch", WHERE);
    scratch.ok(&APPLY);
    assert_eq!(scratch.read("applied-on"), "default\n");
    assert_says(&scratch.refused(&["init", "-rebind", "-pool=applies"]), "keeps the pool");
}

#[test]
fn a_run_that_names_no_pool_stays_off_the_default_one_if_that_is_for_applies() {
    let cluster = gated(&POOLS.replace("\"applies\"", "\"default\""), &["default"]);
    let scratch = cluster.folder("scratch", WHERE);
    assert_says(&scratch.refused(&APPLY), r#"A rule keeps the pool "default""#);
}

#[test]
fn providers_provisioners_and_forwarded_variables_are_refused_before_any_code_runs() {
    let rule = r#"rule "prod" {
        states       = ["prod"]
        providers    = ["hashicorp/null"]
        provisioners = false
        forward_env  = ["ALLOWED_*"]
      }"#;
    let cluster = gated(rule, &["default"]);
    let mut author = cluster.folder("prod", "resource \"null_resource\" \"it\" {}\nmodule \"m\" { source = \"./m\" }");
    let provisioner = "provisioner \"local-exec\" {\n when = destroy\n command = \"true\"\n}";
    let forbidden = [
        (
            format!("data \"external\" \"it\" {{ program = [\"touch\", {:?}] }}", cluster.path("ran")),
            "does not allow the provider",
        ),
        (format!("resource \"terraform_data\" \"it\" {{\n{provisioner}\n}}"), "forbids provisioners"),
        (
            format!("removed {{\n from = terraform_data.it\n lifecycle {{ destroy = true }}\n{provisioner}\n}}"),
            "forbids provisioners",
        ),
    ];
    for (module, refusal) in forbidden {
        author.write("m/main.tf", &module);
        assert_says(&author.refused(&["plan"]), refusal);
    }
    assert!(!cluster.path("ran").exists());
    author.write("m/main.tf", "");
    author.environment.extend([("HECTARE_FORWARD_ENV", "ALLOWED_*,LD_DEBUG*".into()), ("ALLOWED_ONE", "1".into())]);
    author.ok(&APPLY);
    author.environment.push(("LD_DEBUG_OUTPUT", "log".into()));
    assert_says(&author.refused(&["plan"]), "does not list LD_DEBUG_OUTPUT in forward_env");
}
