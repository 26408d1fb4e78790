//! The values of root variables, from the environment, files and flags.

use std::collections::BTreeMap;

use hectare_lang::{BodyReader, Diagnostic, Diagnostics, Sources, evaluate_constant, load_file, parse_expression};
use hectare_model::{InputValue, Variables};
use hectare_value::{Str, Value};

use crate::{Module, Variable};

/// Root variables are given raw, as their types are known only once the root module is read. In rising precedence:
/// the environment, the [`automatic_variable_files`], then `-var` and `-var-file` in the order given.
#[derive(Clone)]
pub enum VariableSource {
    /// `name` is without `TF_VAR_`.
    Environment {
        name: String,
        text: String,
    },
    File {
        name: String,
        bytes: Vec<u8>,
    },
    Flag {
        name: String,
        text: String,
    },
    Values(Variables),
}

/// Those of a root folder's file names that are read without being named, in rising precedence.
pub fn automatic_variable_files(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let rank = |name: &str| match name.strip_suffix(".json").unwrap_or(name) {
        "terraform.tfvars" => Some(0),
        other => other.ends_with(".auto.tfvars").then_some(1),
    };
    let mut ranked: Vec<_> = names.into_iter().filter_map(|name| Some((rank(&name)?, name))).collect();
    ranked.sort();
    ranked.into_iter().map(|(_, name)| name).collect()
}

/// Text is read only if nothing later replaces it.
enum Given {
    Text(String),
    Value(InputValue),
}

pub(crate) fn read(
    given: Vec<VariableSource>,
    root: &Module,
    sources: &mut Sources,
    diagnostics: &mut Diagnostics,
) -> Variables {
    let mut winners: BTreeMap<Str, Given> = BTreeMap::new();
    for source in given {
        match source {
            VariableSource::Flag { name, .. } if !root.variables.contains_key(name.as_str()) => {
                let detail = format!("The command line sets {name:?}, but the root module declares no such variable.");
                let error = Diagnostic::error("Value for undeclared variable", detail);
                diagnostics.push(error.suggest(&name, root.variables.keys()));
            }
            VariableSource::Environment { name, text } | VariableSource::Flag { name, text } => {
                winners.insert(name.into(), Given::Text(text));
            }
            VariableSource::File { name, bytes } => winners.extend(read_file(&name, bytes, root, sources, diagnostics)),
            VariableSource::Values(values) => {
                winners.extend(values.into_iter().map(|(name, value)| (name, Given::Value(value))));
            }
        }
    }
    let settled = winners.into_iter().filter_map(|(name, given)| {
        let variable = root.variables.get(&name)?;
        let input = match given {
            Given::Text(text) => {
                InputValue { value: diagnostics.keep(read_text(text, variable, sources))?, span: None }
            }
            // An error at its place would show the secret in the excerpt.
            Given::Value(input) if variable.is_secret() => InputValue { span: None, ..input },
            Given::Value(input) => input,
        };
        Some((name, input))
    });
    settled.collect()
}

fn read_file(
    name: &str,
    bytes: Vec<u8>,
    root: &Module,
    sources: &mut Sources,
    diagnostics: &mut Diagnostics,
) -> Vec<(Str, Given)> {
    const MAX_WARNINGS: usize = 5;
    let (body, mut found) = load_file(sources, name, bytes);
    let attributes = BodyReader::new(&body).all_attributes(&mut found);
    let (declared, stray): (Vec<_>, Vec<_>) =
        attributes.into_iter().partition(|attribute| root.variables.contains_key(&attribute.name));
    let values = declared.into_iter().filter_map(|attribute| {
        let value = found.keep(evaluate_constant(&attribute.expr))?;
        Some((attribute.name.clone(), Given::Value(InputValue { value, span: Some(attribute.expr.span()) })))
    });
    let values = values.collect();
    if root.variables.values().any(|variable| variable.is_secret()) {
        found = found.into_iter().map(|mistake| without_excerpt(mistake, root, sources)).collect();
    }
    diagnostics.extend(found);
    for attribute in stray.iter().take(MAX_WARNINGS) {
        let detail = format!("{name} sets {:?}, but the root module declares no such variable.", attribute.name);
        let warning = Diagnostic::warning("Value for undeclared variable", detail);
        diagnostics.push(warning.suggest(&attribute.name, root.variables.keys()));
    }
    if stray.len() > MAX_WARNINGS {
        let detail = format!("{name} sets {} more variables that are not declared.", stray.len() - MAX_WARNINGS);
        diagnostics.push(Diagnostic::warning("Values for undeclared variables", detail));
    }
    values
}

/// Moves a mistake in the value of a secret variable to its declaration, and names the place in words.
fn without_excerpt(mistake: Diagnostic, root: &Module, sources: &Sources) -> Diagnostic {
    let Some(span) = mistake.span else { return mistake };
    let before = sources.text(span.file).get(..sources.whole_lines(span).end as usize).unwrap_or_default();
    let words = before.lines().rev().flat_map(|line| line.split(|c: char| !(c.is_alphanumeric() || "_-".contains(c))));
    match words.filter_map(|word| root.variables.get(word)).next() {
        Some(variable) if variable.is_secret() => {
            let detail = format!("In {}: {}", sources.place(span), mistake.detail);
            Diagnostic { detail, values: Vec::new(), ..mistake }.at(variable.span)
        }
        _ => mistake,
    }
}

fn read_text(text: String, variable: &Variable, sources: &mut Sources) -> Result<Value, Diagnostics> {
    if variable.constraint.as_ref().is_none_or(|constraint| constraint.ty.is_primitive()) {
        return Ok(Value::from(text));
    }
    let shown = if variable.is_secret() { "" } else { &text };
    let file = sources.add(format!("<value for var.{}>", variable.name), shown);
    parse_expression(&text, file).and_then(|expr| evaluate_constant(&expr)).map_err(|mistakes| {
        let hidden =
            Diagnostic::error("Invalid value for input variable", "The value given is no constant expression.");
        if variable.is_secret() { hidden.at(variable.span).into() } else { mistakes }
    })
}
