//! `validate`.

use std::collections::BTreeMap;

use hectare_config::Purpose;
use hectare_lang::{DiagnosticKind, Diagnostics};
use hectare_model::{PlanOptions, State};
use hectare_testing::Reading;

use super::test::Suite;
use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::Result;
use crate::flags;
use crate::project::{self, Project};
use crate::render::diagnostic::Quotable;
use crate::roots::{self, Roots};
use crate::{install, json};

pub async fn validate(context: Context<'_>) -> Result<u8> {
    if roots::are_wanted(context.args)? {
        return validate_roots(context).await;
    }
    let ui = context.ui;
    let diagnostics = ui.wanted(findings(context).await.unwrap_or_else(|failure| failure.0));
    ui.print_indented_json(&json::diagnostic::validation(&diagnostics, &ui.quotable()))?;
    if context.args.is_on(flags::JSON) {
        return Ok(diagnostics.has_errors().into());
    }
    let message = match diagnostics.is_empty() {
        true => "Success! The configuration is valid.\n",
        false => "\nSuccess! The configuration is valid, but there were some validation warnings as shown above.\n",
    };
    ui.check(diagnostics)?;
    ui.say_success(message).map(|()| 0)
}

async fn validate_roots(context: Context<'_>) -> Result<u8> {
    let roots = Roots::find(context)?;
    let validate = async |root: usize, context: Context<'_>| {
        let diagnostics = context.ui.wanted(findings(context).await.unwrap_or_else(|failure| failure.0));
        let document = json::diagnostic::validation(&diagnostics, &context.ui.quotable());
        context.ui.report(if context.args.is_on(flags::JSON) { Diagnostics::default() } else { diagnostics });
        Ok((roots.all[root].name.as_str(), document))
    };
    let documents = BTreeMap::from_iter(roots.each(validate).await?);
    let sum = |field| documents.values().filter_map(|document| document[field].as_u64()).sum::<u64>();
    let errors = sum("error_count");
    context.ui.print_indented_json(&serde_json::json!({
        "format_version": "1.0",
        "valid": errors == 0,
        "error_count": errors,
        "warning_count": sum("warning_count"),
        "roots": documents,
    }))?;
    if context.args.is_on(flags::JSON) {
        return Ok((errors > 0).into());
    }
    roots.refuse_for(roots.all.iter().filter(|root| documents[root.name.as_str()]["valid"] == false))?;
    context.ui.say_success("Success! The configurations are valid.\n").map(|()| 0)
}

async fn findings(context: Context<'_>) -> Result<Diagnostics> {
    let purpose = if context.args.is_on(flags::QUERY) { Purpose::Query } else { Purpose::Validate };
    let (mut project, mut diagnostics) = Project::read(context, purpose, project::given_variables(context)?)?;
    if diagnostics.has_errors() {
        return Ok(diagnostics);
    }
    project::Encryption::check_blocks(context, &project)?;
    // Values choose module sources, but the configuration must be valid for any.
    project.variables.clear();
    diagnostics.0.retain(|warning| warning.kind != DiagnosticKind::UndeclaredVariable);
    let runner = Runner::start(context)?;
    diagnostics.extend(check(context, &runner, project).await?);
    if !diagnostics.has_errors() && !context.args.is_on(flags::NO_TESTS) {
        diagnostics.extend(Suite::warn_of_missing_folder(context));
        let own = context.ui.quotable();
        let mistakes = check_tests(context, &runner).await.err().unwrap_or_default().0;
        diagnostics.extend(quoted_beside(context, own, mistakes));
    }
    Ok(diagnostics)
}

async fn check(context: Context<'_>, runner: &Runner, project: Project) -> Result<Diagnostics> {
    let providers = install::providers(context, Some(&project.config), &State::default())?;
    let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
    Ok(runner.wait(runner.run.validate(project.config, inputs)).await)
}

/// Fails with the mistakes of the first test file, or module of a test, that has any.
async fn check_tests(context: Context<'_>, runner: &Runner) -> Result {
    for config in Suite::read(context, Reading::ToRun)?.modules() {
        context.ui.quote_from(Quotable { sources: config.sources.clone(), secret: Vec::new() });
        check(context, runner, Project::new(config, Default::default())).await?.into_result(())?;
    }
    Ok(())
}

/// Adds the files that are being quoted from to `own`, and gives the diagnostics with their places there.
fn quoted_beside(context: Context, mut own: Quotable, mut diagnostics: Diagnostics) -> Diagnostics {
    let other = context.ui.quotable();
    let mut moved = BTreeMap::new();
    for span in diagnostics.iter_mut().filter_map(|diagnostic| diagnostic.span.as_mut()) {
        let file = span.file;
        let add = || own.sources.add(other.sources.name(file), other.sources.text(file));
        span.file = *moved.entry(file).or_insert_with(add);
    }
    own.secret.extend(other.secret.iter().filter_map(|file| moved.get(file)));
    context.ui.quote_from(own);
    diagnostics
}
