//! A task in a trace: its address and its action.

use hectare_model::{Call, Task, Work};
use hectare_telemetry::trace::{KeyValue, Span};

pub(crate) fn of(task: &Task) -> Span {
    Span::of_task(|| {
        let action = action(&task.call);
        let address = task.instance().map(|call| KeyValue::new("hectare.address", call.addr.to_string()));
        (action.into(), [KeyValue::new("hectare.action", action)].into_iter().chain(address).collect())
    })
}

fn action(call: &Call) -> &'static str {
    let work = match call {
        Call::Schema(_) => return "schema",
        Call::ValidateProvider(_) | Call::Validate { .. } => return "validate",
        Call::Configure => return "configure",
        Call::RemoteState { .. } => return "read",
        Call::Function { .. } => return "function",
        Call::Instance(call) => &call.work,
    };
    match work {
        Work::Plan(_) | Work::PlanAction { .. } => "plan",
        Work::Write(work) if work.prior.is_none() => "create",
        Work::Write(_) => "update",
        Work::Destroy { .. } => "delete",
        Work::Read { .. } => "read",
        Work::Open { .. } => "open",
        Work::Provision { .. } => "provision",
        Work::Invoke { .. } => "invoke",
        Work::List { .. } => "list",
    }
}
