//! `graph`: the dependencies between resources, in Graphviz's DOT language.

use hectare_config::Purpose;
use hectare_model::{ConfigResource, PlanOptions, State};

use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::Result;
use crate::install;
use crate::project::Project;
use crate::render::put;

pub async fn graph(context: Context<'_>) -> Result {
    let mut project = Project::load(context, Purpose::Validate)?;
    project.variables.clear();
    let providers = install::providers(context, Some(&project.config), &State::default())?;
    let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
    let runner = Runner::start(context)?;
    let (resources, diagnostics) = runner.wait(runner.run.dependencies(project.config, inputs)).await;
    context.ui.check(diagnostics)?;
    context.ui.print(&dot(&resources))
}

/// The addresses of blocks hold only identifiers and dots, so they need no escapes.
fn dot(resources: &[(ConfigResource, Vec<ConfigResource>)]) -> String {
    let mut text =
        String::from("digraph G {\n  rankdir = \"RL\";\n  node [shape = rect, fontname = \"sans-serif\"];\n");
    for group in resources.chunk_by(|a, b| a.0.module == b.0.module) {
        let module = &group[0].0.module;
        let margin = if module.is_root() { "  " } else { "    " };
        if !module.is_root() {
            put!(text, "  subgraph \"cluster_{module}\" {{\n    label = \"{module}\"\n    fontname = \"sans-serif\"\n");
        }
        for (addr, _) in group {
            put!(text, "{margin}\"{addr}\" [label=\"{}\"];\n", addr.resource);
        }
        text.push_str(if module.is_root() { "" } else { "  }\n" });
    }
    for (addr, needed) in resources {
        needed.iter().for_each(|needed| put!(text, "  \"{addr}\" -> \"{needed}\";\n"));
    }
    text + "}\n"
}
