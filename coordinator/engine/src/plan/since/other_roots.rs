//! Finds the reads of other roots whose outputs the branch changes. Those are made again, and what then evaluates
//! differently than at the base is planned.

use std::collections::BTreeMap;

use hectare_lang::Diagnostic;
use hectare_model::{InstanceAddr, Reply, State, contract};
use hectare_value::Value;
use rustc_hash::FxHashMap;

use super::survey::{Declared, Version};
use crate::Wanted;
use crate::failure::{Attempt, Failed};
use crate::signal::all;
use crate::walk::Job;

/// Gives the value of each such read at the base.
pub async fn reads_at_base(job: Job<'_>, head: &Version, state: &State) -> Attempt<FxHashMap<InstanceAddr, Value>> {
    let mut reads = Vec::from_iter(head.instances().filter(|(_, it)| it.block.reads_other_state()));
    reads.retain(|(_, read)| read.config.is_wholly_known());
    reads.sort_by_key(|(addr, _)| *addr);
    let ask = async |(addr, read): (&InstanceAddr, &Declared)| {
        let outcome = job.port.read_remote_state(addr.clone(), &read.config.unmark_deep(), Wanted::BranchOutputs).await;
        for finding in outcome.findings {
            job.reports.add(Diagnostic::error(finding.summary, finding.detail).at(read.block.span));
        }
        let Reply::Value(branch) = outcome.reply else { return Err(Failed) };
        let is_changed = branch.get("base").is_some_and(|base| !base.children().is_empty());
        let object = state.instance(addr).and_then(|instance| instance.current.as_ref());
        let stored = object.and_then(|it| it.data.decode(&read.schema).ok()).unwrap_or_else(Value::dynamic);
        Ok(is_changed.then(|| (addr.clone(), without_branch(&stored, &branch.unmark_deep()))))
    };
    all(reads.into_iter().map(&ask)).await.into_iter().filter_map(Result::transpose).collect()
}

/// An apply that failed half way has stored the branch's outputs, and may not have come to all that uses them.
fn without_branch(stored: &Value, branch: &Value) -> Value {
    let entries = |object: Option<&Value>| {
        let entries = object.and_then(Value::as_entries).into_iter().flatten();
        BTreeMap::from_iter(entries.map(|(name, value)| (name.clone(), value.clone())))
    };
    let planned = entries(branch.get("planned"));
    let mut outputs = entries(stored.get("outputs"));
    for (name, at_base) in entries(branch.get("base")) {
        if outputs.get(&name) == planned.get(&name) && !at_base.is_null() {
            outputs.insert(name, at_base);
        }
    }
    let outputs = Value::object(outputs);
    contract::map_members(stored, |name, member| if *name == "outputs" { &outputs } else { member }.clone())
}
