//! `terraform_remote_state`. Only the coordinator can reach a state, so no worker reads this data source.

use std::collections::BTreeMap;

use hectare_lang::Diagnostic;
use hectare_model::{Attributes, Decoded, ObjectData, Reply};
use hectare_value::{Marks, Str, Value, json};

use super::Instance;
use crate::failure::{Attempt, Failed};

impl Instance<'_> {
    pub(super) async fn read_remote_state(&self, marked: Value) -> Attempt<Decoded> {
        let config = marked.unmark_deep();
        let argument = |name: &str| config.get(name).cloned().unwrap_or_else(Value::null);
        let backend = argument("backend").as_str().unwrap_or_default().to_owned();
        let workspace = argument("workspace").as_str().unwrap_or("default").to_owned();
        let outcome = self.site.walk.job.port.read_remote_state(backend, argument("config"), workspace.clone()).await;
        let Reply::Value(outputs) = self.accept(outcome)? else { return Err(Failed) };
        if outputs.is_null() {
            let detail = format!("No state is stored for the workspace {workspace:?} in the given backend.");
            return Err(self.fail(Diagnostic::error("Unable to find remote state", detail)));
        }
        let outputs = Value::object([("outputs".into(), overlaid(&argument("defaults"), &outputs))]);
        let value = overlaid(&config, &outputs);
        let text = json::encode(&value, &self.resource.schema.block.implied_type())
            .map_err(|error| self.fail(Diagnostic::error("Unusable remote state", error.to_string())))?;
        let sensitive_paths = marked.marked_paths(Marks::SENSITIVE);
        Ok(Decoded {
            value: value.mark_paths(&sensitive_paths, Marks::SENSITIVE),
            data: ObjectData {
                schema_version: self.resource.schema.version,
                attributes: Attributes::Json(text.into()),
                sensitive_paths,
                private: Default::default(),
                identity: None,
            },
        })
    }
}

fn overlaid(below: &Value, above: &Value) -> Value {
    let entries = [below, above].into_iter().filter_map(Value::as_entries).flatten();
    Value::object(entries.map(|(name, value)| (name.clone(), value.clone())).collect::<BTreeMap<Str, Value>>())
}
