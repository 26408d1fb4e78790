//! `modules`: every call of a module, with the version that is installed for it.

use hectare_config::{Config, ModuleId, Purpose};
use hectare_install::Mode;
use serde::Serialize;
use serde_json::json;

use super::tree::{Branch, draw};
use crate::context::Context;
use crate::failure::Result;
use crate::install;
use crate::project::Project;

#[derive(Serialize)]
struct Call {
    key: String,
    source: String,
    version: String,
}

pub async fn list(context: Context<'_>) -> Result {
    let config = Project::load(context, Purpose::Validate)?.config;
    let installer = install::installer(context)?;
    let mut modules = installer.modules(&install::project(context), Mode::Run);
    let mut calls = Vec::new();
    for node in &config.modules {
        let key = node.path.0.last().map(ToString::to_string).unwrap_or_default();
        calls.push(match modules.installed(&node.path.0.join(".")).filter(|_| !node.source.address.starts_with('.')) {
            Some(installed) => Call { key, source: installed.source, version: installed.version },
            None => Call { key, source: node.source.address.to_string(), version: String::new() },
        });
    }
    context.ui.print_json(&json!({"format_version": "1.0", "modules": calls[1..]}))?;
    if calls.len() == 1 {
        return context.ui.say("No modules found in configuration.");
    }
    let mut text = String::from("\nModules declared by configuration:\n.\n");
    draw(&branches(&config, 0, &calls), "", &mut text);
    context.ui.say(&text)
}

/// `calls` has an entry for each module of the configuration.
fn branches(config: &Config, id: ModuleId, calls: &[Call]) -> Vec<Branch> {
    let branch = |&child: &ModuleId| {
        let Call { key, source, version } = &calls[child];
        let wanted = config.modules[child].source.version.as_ref().filter(|wanted| *wanted != version);
        let wanted = wanted.map(|wanted| format!("({wanted})")).unwrap_or_default();
        Branch(format!("\"{key}\"[{source}] {version} {wanted}").trim_end().into(), branches(config, child, calls))
    };
    config.modules[id].children.values().map(branch).collect()
}
