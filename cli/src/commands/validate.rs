//! `validate`.

use hectare_config::Purpose;
use hectare_lang::{DiagnosticKind, Diagnostics};
use hectare_model::{PlanOptions, State};

use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::Result;
use crate::flags;
use crate::project::{self, Project};
use crate::{install, json};

pub async fn validate(context: Context<'_>) -> Result<u8> {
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

async fn findings(context: Context<'_>) -> Result<Diagnostics> {
    let purpose = if context.args.is_on(flags::QUERY) { Purpose::Query } else { Purpose::Validate };
    let (mut project, mut diagnostics) = Project::read(context, purpose, project::given_variables(context)?)?;
    if diagnostics.has_errors() {
        return Ok(diagnostics);
    }
    // Values choose module sources, but the configuration must be valid for any.
    project.variables.clear();
    diagnostics.0.retain(|warning| warning.kind != DiagnosticKind::UndeclaredVariable);
    let providers = install::providers(context, Some(&project.config), &State::default())?;
    let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
    let runner = Runner::start(context)?;
    diagnostics.extend(runner.wait(runner.run.validate(project.config, inputs)).await);
    Ok(diagnostics)
}
