//! A plan comes back as it was written, and other files are refused with their cause.

use std::sync::Arc;

use hectare_model::*;
use hectare_value::{Marks, Path, PathStep, Value};

use super::*;

const STATE: &str = r#"{"version": 4, "serial": 3, "lineage": "l", "later": 1,
  "outputs": {"o": {"value": 1, "type": "number", "sensitive": true, "later": 2}},
  "resources": [{"module": "module.m[0]", "mode": "managed", "type": "a_b", "name": "c",
    "provider": "module.m.provider[\"registry.terraform.io/x/a\"].west", "instances": [
      {"index_key": "k", "attributes": {"id": "1"}, "dependencies": ["a_b.d"], "private": "AAE=", "identity": {}},
      {"index_key": "k", "deposed": "00ff00ff", "attributes_flat": {"id": "2"}, "dependencies": ["a_b.d"]}]}],
  "check_results": [{"object_kind": "var", "config_addr": "var.v", "status": "fail",
    "objects": [{"object_addr": "var.v", "status": "fail", "failure_messages": ["No."]}]}]}"#;

fn sample() -> Plan {
    let prior = statefile::read(STATE.as_bytes()).unwrap();
    let (addr, resource, _) = prior.instances().next().unwrap();
    let path = Path(vec![PathStep::Attr("id".into())]);
    let change = Change {
        addr: addr.clone(),
        previous_addr: Some(Box::new("a_b.old[1]".parse().unwrap())),
        deposed: None,
        provider: resource.provider.clone(),
        provider_key: Key::Str("zone".into()),
        action: Action::CreateThenDelete,
        reason: Some(Reason::ReplaceBecauseTainted),
        before: Value::object([("id".into(), Value::string("1").with_marks(Marks::SENSITIVE))]),
        after: Value::object([("id".into(), Value::dynamic())]),
        before_identity: Some(Value::int(1)),
        after_identity: None,
        replace_paths: vec![path.clone()],
        configured_secrets: vec![path.clone()],
        private: Bytes::from_static(b"private"),
        import: Some(Box::new(Import { source: ImportSource::Id("1".into()), generated_config: None })),
    };
    let mut plan = Plan { changes: vec![change.clone(); 2500], timestamp: 9, ..Plan::default() };
    plan.inputs.options.targets.push("module.m[\"k\"]".parse().unwrap());
    plan.inputs.variables.insert("v".into(), InputValue { value: Value::int(2), span: None });
    plan.deferred.push(DeferredChange { reason: DeferralReason::InDoubt, change });
    plan.module_outputs.push(ModuleOutput { module: addr.module.clone(), name: "o".into(), value: Value::int(3) });
    plan.exposed_secrets.insert("hush".into());
    plan.relevant_attributes.push((addr, path));
    plan.order = OperationGraph { nodes: vec![Operation::Destroy(7), Operation::Barrier], edges: vec![(0, 1)] };
    Plan { checks: prior.checks.clone(), prior, ..plan }
}

#[test]
fn a_plan_survives_writing_and_reading() {
    let back = read(&write(&sample()).unwrap()).unwrap();
    assert_eq!(codec::encode(&back).unwrap(), codec::encode(&sample()).unwrap());
    let (_, _, instance) = back.prior.instances().next().unwrap();
    let sets: Vec<_> = instance.objects().map(|(_, object)| &object.dependencies).collect();
    assert!(Arc::ptr_eq(sets[0], sets[1]));
}

#[test]
fn every_truncation_and_every_changed_byte_is_refused() {
    let file = write(&sample()).unwrap();
    for length in 1..file.len() {
        assert_eq!(read(&file[..length]).unwrap_err(), PlanFileError::Truncated);
    }
    for at in MAGIC.len() + 12..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert_eq!(read(&changed).unwrap_err(), damaged("its checksum does not match"));
    }
}

#[test]
fn other_files_are_refused_with_their_cause() {
    let mut newer = write(&Plan::default()).unwrap();
    newer[MAGIC.len()] = 3;
    assert_eq!(read(&newer).unwrap_err(), PlanFileError::OtherVersion(3, FORMAT_VERSION));
    assert_eq!(read(b"PK\x03\x04tfplan").unwrap_err(), PlanFileError::Foreign);
    assert_eq!(read(STATE.as_bytes()).unwrap_err(), PlanFileError::NotAPlan);
}

#[test]
fn a_plan_past_a_readers_limit_is_refused() {
    let file = write(&Plan { backend: "b".repeat(2 << 20), ..Plan::default() }).unwrap();
    assert_eq!(read_within(&file, 1 << 20).err(), Some(PlanFileError::TooLarge(1 << 20)));
    assert_eq!(read_within(&file, 3 << 20).unwrap().backend.len(), 2 << 20);
}
