//! `terraform_remote_state`. It is an effect of its own and no provider's task, since a provider cannot reach a state.

use std::collections::BTreeMap;

use hectare_lang::Diagnostic;
use hectare_model::{Decoded, Reply};
use hectare_value::{Marks, Str, Value};

use super::{Deferrable, Instance};
use crate::Wanted;
use crate::failure::{Attempt, Failed};

impl Instance<'_> {
    /// If the other state has been planned too, its outputs may be unknown, or deferred.
    pub(super) async fn read_remote_state(&self, marked: Value) -> Attempt<Deferrable<Decoded>> {
        let config = marked.unmark_deep();
        let argument = |name: &str| config.get(name).cloned().unwrap_or_else(Value::null);
        let workspace = argument("workspace").as_str().unwrap_or("default").to_owned();
        let outputs = match self.site.graph().config.resource_override(&self.addr) {
            Some(values) => values.get("outputs").cloned().unwrap_or_else(|| Value::object([])),
            None => {
                let read = self.site.walk.job.port.read_remote_state(self.addr.clone(), &config, Wanted::Outputs);
                match self.accept(read.await)? {
                    Reply::Value(outputs) => outputs,
                    Reply::Deferred(reason) => return Ok(Deferrable::Later(reason)),
                    _ => return Err(Failed),
                }
            }
        };
        if outputs.is_null() {
            let detail = format!("No state is stored for the workspace {workspace:?} in the given backend.");
            return Err(self.fail(Diagnostic::error("Unable to find remote state", detail)));
        }
        let sensitive = outputs.as_entries().into_iter().flatten().filter(|(_, value)| value.contains_marks());
        let names = sensitive.map(|(name, _)| name.clone()).collect();
        self.site.walk.sensitive_outputs.borrow_mut().insert(self.addr.clone(), names);
        let outputs = Value::object([("outputs".into(), overlaid(&argument("defaults"), &outputs.unmark_deep()))]);
        let read = overlaid(&config, &outputs).mark_paths(&marked.marked_paths(Marks::SENSITIVE), Marks::SENSITIVE);
        self.stored_form(read).map(Deferrable::Now)
    }
}

fn overlaid(below: &Value, above: &Value) -> Value {
    let entries = [below, above].into_iter().filter_map(Value::as_entries).flatten();
    Value::object(entries.map(|(name, value)| (name.clone(), value.clone())).collect::<BTreeMap<Str, Value>>())
}
