//! Module sources that are computed from variables. `init` records where they led, so that a forgotten `-var` cannot
//! quietly plan with another module.

use std::collections::BTreeMap;
use std::fs;

use hectare_config::{Config, ModuleCall, ModuleNode};
use hectare_lang::{Diagnostic, Diagnostics};

use crate::failure::Result;
use crate::workdir::Workdir;

/// This file of the data folder maps each such module's address to its folder.
const RECORD_FILE: &str = "computed-modules.json";

pub fn record(config: &Config, workdir: &Workdir) -> Result {
    let folders: BTreeMap<_, _> = computed(config).map(|(node, _)| (node.path.to_string(), &node.directory)).collect();
    if folders.is_empty() && !are_recorded(workdir) {
        return Ok(());
    }
    workdir.save(RECORD_FILE, serde_json::json!(folders).to_string().as_bytes())
}

pub fn are_recorded(workdir: &Workdir) -> bool {
    workdir.data.join(RECORD_FILE).exists()
}

pub fn changed(config: &Config, workdir: &Workdir) -> Diagnostics {
    let record = fs::read(workdir.data.join(RECORD_FILE)).unwrap_or_default();
    let folders: BTreeMap<String, String> = serde_json::from_slice(&record).unwrap_or_default();
    let complain = |(node, call): (&ModuleNode, &ModuleCall)| {
        let old = folders.get(&node.path.to_string()).filter(|old| **old != node.directory)?;
        let detail = format!("At the last `init` it led to {old}, and now it leads to {}.", node.directory);
        let error = Diagnostic::error("Module source has changed", detail).at(call.source.span());
        Some(error.hint("run `hectare init` with these variables"))
    };
    computed(config).filter_map(complain).collect()
}

fn computed(config: &Config) -> impl Iterator<Item = (&ModuleNode, &ModuleCall)> {
    config.modules.iter().filter_map(|node| {
        let call = config.modules[node.parent?].module.calls.get(node.path.0.last()?)?;
        call.source.as_string().is_none().then_some((node, &**call))
    })
}
