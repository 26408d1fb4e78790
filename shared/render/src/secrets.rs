//! Shows all secrets, for `-show-sensitive`; or takes them out, for those who may not read the state.

use std::collections::BTreeSet;
use std::sync::Arc;

use hectare_lang::schema::Block;
use hectare_model::{Action, Change, Exposed, Object, OutputChange, Plan, Schemas, State};
use hectare_value::{Marks, Value};

/// A plan with only the changes that its text shows, and with null wherever that text hides a value.
pub fn masked_plan(plan: &Plan) -> Plan {
    let exposed = Exposed::new(plan.exposed_secrets.clone());
    let change = |change: &Change| {
        let [before, after] =
            masked(exposed.hide_in_objects(&change.provider.provider, [&change.before, &change.after]));
        Change { before, after, before_identity: None, after_identity: None, import: None, ..change.clone() }
    };
    let output = |output: &OutputChange| {
        let [before, after] = masked(exposed.hide([&output.before, &output.after]));
        OutputChange { before, after, ..output.clone() }
    };
    Plan {
        changes: plan.changes.iter().filter(|it| crate::plan::is_shown(it)).map(change).collect(),
        outputs: plan.outputs.iter().filter(|it| it.action != Action::NoOp).map(output).collect(),
        errored: plan.errored,
        ..Plan::default()
    }
}

/// What is sensitive on one side is masked on both, since the other may hold the same secret.
fn masked(sides: [Value; 2]) -> [Value; 2] {
    let paths = Vec::from_iter(sides.iter().flat_map(|side| side.marked_paths(Marks::SENSITIVE)));
    let mut mask = |part: Value| match part.marks().contains(Marks::SENSITIVE) {
        true => Value::Null(part.ty()).with_marks(Marks::SENSITIVE),
        false => part,
    };
    sides.map(|side| side.mark_paths(&paths, Marks::SENSITIVE).transform(&mut mask))
}

/// A copy of the plan that is only for printing, in which nothing is sensitive.
pub fn revealed_plan(plan: &Plan) -> Plan {
    let mut plan = Plan { schemas: revealed_schemas(&plan.schemas), exposed_secrets: BTreeSet::new(), ..plan.clone() };
    let deferred = plan.deferred.iter_mut().map(|deferred| &mut deferred.change);
    let changes = plan.changes.iter_mut().chain(&mut plan.drift).chain(deferred);
    let values = changes.flat_map(|change| [&mut change.before, &mut change.after]);
    let outputs = plan.outputs.iter_mut().flat_map(|output| [&mut output.before, &mut output.after]);
    for value in values.chain(outputs).chain(plan.invocations.iter_mut().map(|invocation| &mut invocation.config)) {
        *value = value.without_marks_deep(Marks::SENSITIVE);
    }
    plan
}

/// The same for a state.
pub fn revealed_state(state: &State) -> State {
    let mut state = State { unknown_fields: Vec::new(), ..state.clone() };
    state.outputs.values_mut().for_each(|output| output.sensitive = false);
    for instance in state.resources.values_mut().flat_map(|resource| resource.instances.values_mut()) {
        let objects = instance.current.iter_mut().chain(instance.deposed.values_mut());
        let marked = objects.filter(|object| !object.data.sensitive_paths.is_empty());
        marked.for_each(|object| *object = Arc::new(revealed_object(object)));
    }
    state
}

pub fn revealed_object(object: &Object) -> Object {
    let mut object = object.clone();
    object.data.sensitive_paths.clear();
    object
}

pub fn revealed_schemas(schemas: &Schemas) -> Schemas {
    let mut schemas = schemas.clone();
    for schema in schemas.0.values_mut().flat_map(|provider| Arc::make_mut(provider).types.values_mut()) {
        reveal(&mut Arc::make_mut(schema).block);
    }
    schemas
}

fn reveal(block: &mut Arc<Block>) {
    let block = Arc::make_mut(block);
    for attribute in block.attributes.values_mut() {
        attribute.sensitive = false;
        attribute.nested.iter_mut().for_each(|nested| reveal(&mut nested.block));
    }
    block.blocks.values_mut().for_each(|nested| reveal(&mut nested.block));
}
