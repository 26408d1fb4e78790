//! Where the values of root variables come from: the environment, files, flags and the user's answers.

use std::fs;

use hectare_config::{Variable, VariableSource, automatic_variable_files};
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{InputValue, Plan, Variables};

use super::Project;
use crate::context::Context;
use crate::failure::{Result, cannot, failed, read_file};
use crate::flags::{self, Flag};
use crate::ui::{Echo, Ui};

/// The sources of the root module's variables, in rising precedence.
pub fn given(context: Context) -> Result<Vec<VariableSource>> {
    Ok([ambient(context)?, from_flags(context)?].concat())
}

pub fn file_names(given: &[VariableSource]) -> Vec<String> {
    let name = |source: &VariableSource| match source {
        VariableSource::File { name, .. } => Some(name.clone()),
        _ => None,
    };
    given.iter().filter_map(name).collect()
}

pub async fn ask_for_missing(project: &Project, ui: &Ui) -> Result<Vec<VariableSource>> {
    let declared = project.config.root().module.variables.values();
    let missing = declared.filter(|it| it.default.is_none() && !project.variables.contains_key(&it.name));
    ask(missing.map(|variable| &**variable), ui).await
}

/// The ephemeral variables for the apply of a saved plan. A flag may repeat any other value, but not change it.
pub async fn given_again(context: Context<'_>, plan: &Plan, planned: &Project) -> Result<Variables> {
    let declared = &planned.config.root().module.variables;
    let is_ephemeral = |name: &str| declared.get(name).is_some_and(|variable| variable.ephemeral);
    let read = |given: Vec<VariableSource>| -> Result<Variables> {
        if given.is_empty() {
            return Ok(Variables::new());
        }
        let given = [vec![VariableSource::Values(planned.variables.clone())], given].concat();
        let (project, diagnostics) = Project::from_plan(context, plan, given);
        Ok(diagnostics.into_result(without_places(project.variables))?)
    };
    let flags = from_flags(context)?;
    for (name, input) in read(flags.clone())?.into_iter().filter(|(name, _)| !is_ephemeral(name)) {
        check_unchanged(&declared[&name], &input, planned)?;
    }
    if !declared.values().any(|variable| variable.ephemeral) {
        return Ok(Variables::new());
    }
    let mut values = read([ambient(context)?, flags].concat())?;
    let missing = plan.apply_time_variables.iter().filter(|name| !values.contains_key(*name));
    let answers = ask(missing.filter_map(|name| declared.get(name)).map(|variable| &**variable), context.ui).await?;
    values.extend(read(answers)?);
    values.retain(|name, _| is_ephemeral(name));
    let unset = plan.apply_time_variables.iter().filter(|name| !values.contains_key(*name));
    let complaints = unset.filter_map(|name| declared.get(name)).map(|variable| {
        let detail = format!("var.{} was set for the plan, which does not store an ephemeral value.", variable.name);
        Diagnostic::error("No value for required variable", detail).at(variable.span).hint("set it again")
    });
    Ok(complaints.collect::<Diagnostics>().into_result(values)?)
}

/// Drops the variables' spans, which point into files that the configuration's sources do not hold.
pub fn without_places(mut variables: Variables) -> Variables {
    variables.values_mut().for_each(|input| input.span = None);
    variables
}

fn check_unchanged(variable: &Variable, input: &InputValue, planned: &Project) -> Result {
    let settled = |input: Option<&InputValue>| variable.final_value(input.map(|input| input.value.clone())).ok();
    if settled(Some(input)) == settled(planned.variables.get(&variable.name)) {
        return Ok(());
    }
    let detail = format!("The plan was made with another value of var.{}, and applies with that.", variable.name);
    Err(failed("Cannot change a variable when applying a saved plan", detail).hint("make a new plan"))
}

async fn ask(variables: impl Iterator<Item = &Variable>, ui: &Ui) -> Result<Vec<VariableSource>> {
    let mut answers = Vec::new();
    for variable in variables.filter(|_| ui.may_ask()) {
        let echo = if variable.sensitive || variable.ephemeral { Echo::Hidden } else { Echo::Shown };
        let description = variable.description.as_deref().unwrap_or_default();
        let Some(text) = ui.ask(&format!("var.{}", variable.name), description, echo).await? else { break };
        answers.push(VariableSource::Flag { name: variable.name.to_string(), text });
    }
    Ok(answers)
}

fn ambient(context: Context) -> Result<Vec<VariableSource>> {
    let mut given = Vec::new();
    for (name, text) in context.environment.all() {
        let Some(name) = name.to_str().and_then(|name| name.strip_prefix("TF_VAR_")) else { continue };
        let text = text.into_string().map_err(|_| failed(format!("Invalid TF_VAR_{name}"), "It is not UTF-8 text."))?;
        given.push(VariableSource::Environment { name: name.into(), text });
    }
    let folder = &context.workdir.folder;
    given.extend(automatic(&if folder.as_os_str().is_empty() { ".".into() } else { folder.to_string_lossy() })?);
    Ok(given)
}

/// The files of a folder that are read without being named.
pub fn automatic(folder: &str) -> Result<Vec<VariableSource>> {
    let read = |name: String| {
        let name = if folder == "." { name } else { format!("{folder}/{name}") };
        Ok(VariableSource::File { bytes: read_file(&name)?, name })
    };
    automatic_names(folder)?.into_iter().map(read).collect()
}

pub fn automatic_names(folder: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).map_err(|error| cannot("list the folder", folder, error))?;
    Ok(automatic_variable_files(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())))
}

fn from_flags(Context { args, estate, .. }: Context) -> Result<Vec<VariableSource>> {
    let source = |(flag, value): (Flag, &str)| match value.split_once('=') {
        _ if flag == *flags::VAR_FILE => {
            Some(read_file(value).map(|bytes| VariableSource::File { name: value.into(), bytes }))
        }
        _ if flag != *flags::VAR => None,
        // Of many roots, each takes only the variables that it declares.
        Some((name, text)) if estate.is_some() => {
            Some(Ok(VariableSource::Environment { name: name.into(), text: text.into() }))
        }
        Some((name, text)) => Some(Ok(VariableSource::Flag { name: name.into(), text: text.into() })),
        // What was given may be a secret whose name was forgotten.
        None => Some(Err(failed("Invalid -var option", "It must have the form -var=NAME=VALUE."))),
    };
    args.in_order().filter_map(source).collect()
}
