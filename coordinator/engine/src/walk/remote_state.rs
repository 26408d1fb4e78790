//! `terraform_remote_state`. It is an effect of its own and no provider's task, since a provider cannot reach a state.

use std::collections::BTreeMap;

use hectare_lang::Diagnostic;
use hectare_model::{Decoded, Reply};
use hectare_value::{Marks, Str, Value};

use super::Instance;
use crate::failure::{Attempt, Failed};

impl Instance<'_> {
    pub(super) async fn read_remote_state(&self, marked: Value) -> Attempt<Decoded> {
        let config = marked.unmark_deep();
        let argument = |name: &str| config.get(name).cloned().unwrap_or_else(Value::null);
        let backend = argument("backend").as_str().unwrap_or_default().to_owned();
        let workspace = argument("workspace").as_str().unwrap_or("default").to_owned();
        let outputs = match self.site.graph().config.resource_override(&self.addr) {
            Some(values) => values.get("outputs").cloned().unwrap_or_else(|| Value::object([])),
            None => {
                let read = self.site.walk.job.port.read_remote_state(backend, argument("config"), workspace.clone());
                let Reply::Value(outputs) = self.accept(read.await)? else { return Err(Failed) };
                outputs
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
        self.stored_form(
            overlaid(&config, &outputs).mark_paths(&marked.marked_paths(Marks::SENSITIVE), Marks::SENSITIVE),
        )
    }
}

fn overlaid(below: &Value, above: &Value) -> Value {
    let entries = [below, above].into_iter().filter_map(Value::as_entries).flatten();
    Value::object(entries.map(|(name, value)| (name.clone(), value.clone())).collect::<BTreeMap<Str, Value>>())
}
