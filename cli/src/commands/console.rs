//! `console`: expressions from stdin, evaluated against the state.

use std::sync::Arc;

use hectare_config::Purpose;
use hectare_lang::{Diagnostics, Expr, parse_expression};
use hectare_model::{Exposed, Inputs, InstanceAddr, ModuleInstance, Plan, PlanOptions, State};
use hectare_run::Evaluation;
use hectare_value::Value;

use super::plan::address;
use crate::context::Context;
use crate::dispatch;
use crate::embedded::Runner;
use crate::executor::PlanUse;
use crate::failure::{Result, cannot};
use crate::flags::{self, invalid_value};
use crate::project::Project;
use crate::{install, render};

/// From a pipe, as in the peers, only the last value is printed, and the first error ends it.
pub async fn console(context: Context<'_>) -> Result {
    let ui = context.ui;
    let project = Project::load(context, Purpose::Run)?;
    let scope = context.args.value(flags::SCOPE).map(module_instance).transpose()?.unwrap_or_default();
    let executor = dispatch::open(context, &project).await?;
    let mut planned = None;
    if context.args.is_on(flags::CONSOLE_PLAN) {
        let (plan, diagnostics) = executor.plan(&project, PlanOptions::default(), PlanUse::Evaluated).await?;
        ui.check(diagnostics)?;
        planned = Some(plan);
    }
    let state = match &planned {
        Some(plan) => plan.prior.clone(),
        None => executor.backend().store(&context.workdir.workspace)?.read().await?.unwrap_or_default(),
    };
    let providers = install::providers(context, Some(&project.config), &state)?;
    let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
    let exposed = Exposed::new(state.exposed_secrets());
    let runner = Runner::for_project(context, &project)?;
    let console = Console { context, runner, project, inputs, state, planned, scope, exposed };
    if !ui.stdin.is_terminal() {
        let entries = std::iter::from_fn(|| console.next_entry(|_| Ok(())).transpose()).collect::<Result<_>>()?;
        return console.evaluate(entries).await?.last().map_or(Ok(()), |last| ui.say(last));
    }
    loop {
        let shown = match console.next_entry(|prompt| ui.print(prompt)) {
            Ok(None) => return Ok(()),
            Ok(Some(entry)) => console.evaluate(vec![entry]).await,
            Err(failure) => Err(failure),
        };
        match shown {
            Ok(values) => ui.say(&values.concat())?,
            Err(failure) => ui.report(failure.0),
        }
    }
}

struct Console<'a> {
    context: Context<'a>,
    runner: Runner,
    project: Project,
    inputs: Inputs,
    state: State,
    planned: Option<Arc<Plan>>,
    scope: ModuleInstance,
    exposed: Exposed,
}

/// An expression, and what to show of its value.
type Entry = (Expr, Show);

enum Show {
    Type,
    Value,
    /// It calls `nonsensitive`, so secrets that have lost their mark are shown too.
    RevealedValue,
}

impl Console<'_> {
    /// Reads lines until they make an expression, or a mistake that no further line could mend.
    fn next_entry(&self, prompt: impl Fn(&str) -> Result) -> Result<Option<Entry>> {
        let mut text = String::new();
        loop {
            prompt(if text.trim().is_empty() { "> " } else { "  " })?;
            let ended =
                self.context.ui.stdin.read_line(&mut text).map_err(|error| cannot("read", "stdin", error))? == 0;
            match text.trim() {
                "exit" => return Ok(None),
                "" if ended => return Ok(None),
                "" => {}
                _ if !ended && is_unfinished(&text) => {}
                _ => return self.parse(&text).map(Some),
            }
        }
    }

    /// `type(…)` around a whole entry is the console's own function.
    fn parse(&self, text: &str) -> Result<Entry> {
        let inner = text.trim().strip_prefix("type(").and_then(|rest| rest.strip_suffix(')'));
        let inner = inner.filter(|inner| parse_expression(inner, Default::default()).is_ok());
        let mut quotable = self.context.ui.quotable();
        let file = quotable.sources.add("<console-input>", inner.unwrap_or(text));
        self.context.ui.quote_from(quotable);
        let show = match inner {
            Some(_) => Show::Type,
            None if text.contains("nonsensitive(") => Show::RevealedValue,
            None => Show::Value,
        };
        Ok((parse_expression(inner.unwrap_or(text), file)?, show))
    }

    async fn evaluate(&self, entries: Vec<Entry>) -> Result<Vec<String>> {
        let (exprs, shows): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let work = self.runner.run.evaluate(
            self.project.config.clone(),
            self.inputs.clone(),
            self.state.clone(),
            Evaluation { exprs, planned: self.planned.clone(), scope: self.scope.clone(), ..Evaluation::default() },
        );
        let (values, diagnostics) = work.await;
        self.context.ui.check(diagnostics)?;
        let shown = values.into_iter().zip(shows).map(|(value, show)| value.map(|value| self.text(&value, show)));
        Ok(shown.collect::<Result<_, Diagnostics>>()?)
    }

    fn text(&self, value: &Value, show: Show) -> String {
        match show {
            Show::Type => render::value::type_expression(value.type_ref(), 0),
            Show::Value => render::value::expression(&self.exposed.hide([value])[0]),
            Show::RevealedValue => render::value::expression(value),
        }
    }
}

fn module_instance(text: &str) -> Result<ModuleInstance> {
    let inside = address::<InstanceAddr>(&format!("{text}.any.thing"), "-scope");
    inside.map(|addr| addr.module).map_err(|_| invalid_value(&flags::SCOPE, text, "the address of a module instance"))
}

/// It does not parse, and has a bracket or a heredoc open. Two blank lines give up on it.
fn is_unfinished(text: &str) -> bool {
    let is_open = text.matches(['(', '[', '{']).count() > text.matches([')', ']', '}']).count();
    (is_open || text.contains("<<")) && !text.ends_with("\n\n\n") && parse_expression(text, Default::default()).is_err()
}
