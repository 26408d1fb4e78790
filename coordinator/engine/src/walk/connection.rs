//! The `connection` that a provisioner uses.

use std::collections::BTreeMap;

use hectare_value::Value;

use super::Scope;
use crate::failure::Attempt;
use crate::graph::ProvisionerPlan;

/// The resource's `connection` arguments, with the provisioner's own laid over them.
pub async fn connection(scope: &Scope<'_>, plan: &ProvisionerPlan) -> Attempt<Option<Value>> {
    let mut arguments = BTreeMap::new();
    for body in &plan.connections {
        for (name, value) in scope.body(body).await?.as_entries().into_iter().flatten() {
            if !value.is_null() || !arguments.contains_key(name) {
                arguments.insert(name.clone(), value.clone());
            }
        }
    }
    Ok((!plan.connections.is_empty()).then(|| Value::object(arguments)))
}
