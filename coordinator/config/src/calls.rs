//! The checks that need more than one module: calls against what they call, and what only a root may or may not hold.

use hectare_lang::{Diagnostic, Diagnostics, Suggester};

use crate::{Module, ModuleCall, ModuleNode, Purpose, Removed};

pub(crate) fn check(nodes: &[ModuleNode], purpose: Purpose, diagnostics: &mut Diagnostics) {
    let root_outputs = nodes[0].module.outputs.values();
    diagnostics.extend(root_outputs.filter(|output| output.ephemeral && purpose != Purpose::Test).map(|output| {
        let detail = "The root module's outputs are saved in the state, so they cannot be ephemeral.";
        Diagnostic::error("Ephemeral output not allowed", detail).at(output.span)
    }));
    let suggester = Suggester::default();
    for node in nodes {
        for (name, &child) in &node.children {
            check_arguments(&node.module.calls[name], &nodes[child].module, &suggester, diagnostics);
            check_called(&nodes[child].module, diagnostics);
        }
        diagnostics.extend(node.module.removals.iter().filter_map(|removed| still_declared(nodes, node, removed)));
    }
}

fn check_arguments(call: &ModuleCall, called: &Module, suggester: &Suggester, diagnostics: &mut Diagnostics) {
    let context = || format!("module {:?}", call.name);
    for (name, argument) in call.arguments.iter().filter(|(name, _)| !called.variables.contains_key(*name)) {
        let error = Diagnostic::error("Unsupported argument", format!("The module has no variable named {name:?}."));
        diagnostics.push(suggester.suggest(
            error.at(argument.name_span).context(context()),
            name,
            called.variables.keys(),
        ));
    }
    let required = called.variables.values().filter(|variable| variable.default.is_none());
    for variable in required.filter(|variable| !call.arguments.contains_key(&variable.name)) {
        let detail = format!("The argument {:?} is required, but no definition was found.", variable.name);
        diagnostics.push(Diagnostic::error("Missing required argument", detail).at(call.span).context(context()));
    }
}

fn check_called(called: &Module, diagnostics: &mut Diagnostics) {
    if let Some(backend) = &called.backend {
        let detail = "Only the root module chooses where the state is kept.";
        diagnostics.push(Diagnostic::warning("Backend configuration ignored", detail).at(backend.span));
    }
    if let Some(block) = called.encryption.first() {
        let detail = "Only the root module chooses how the state is encrypted.";
        diagnostics.push(Diagnostic::warning("Encryption configuration ignored", detail).at(block.header));
    }
}

fn still_declared(nodes: &[ModuleNode], node: &ModuleNode, removed: &Removed) -> Option<Diagnostic> {
    let mut steps = removed.from.module.0.iter();
    let target = steps.try_fold(node, |node, step| node.children.get(&step.name).map(|&child| &nodes[child]))?;
    let declared = removed.from.resource.as_ref().is_none_or(|name| target.module.resources.contains_key(name));
    declared.then(|| {
        let detail = format!("{} is still declared, so it cannot be removed.", removed.from);
        Diagnostic::error("Removed object still exists", detail).at(removed.span).hint("delete one of the two blocks")
    })
}
