//! The values of root variables, from the environment, files and flags.

use std::collections::BTreeMap;

use hectare_lang::{Attribute, Block, BodyReader, Diagnostic, DiagnosticKind, Diagnostics, Sources, Span};
use hectare_lang::{evaluate_constant, load_file, parse_expression};
use hectare_model::{InputValue, Variables};
use hectare_value::{Str, Value};

use crate::{Module, Variable, decode};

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

/// The `variable` blocks of a test file, as a module that has nothing else, and the values given for them.
pub fn read_test_variables(
    blocks: &[Block],
    given: Vec<VariableSource>,
    sources: &mut Sources,
) -> Result<(Module, Variables), Diagnostics> {
    let (module, mut diagnostics) = decode::blocks_alone(blocks, sources);
    let RootValues { values, unparsed } = read(given, &module, sources, &mut diagnostics);
    diagnostics.extend(unparsed.into_values().flatten());
    diagnostics.into_result((module, values))
}

#[derive(Default)]
pub(crate) struct RootValues {
    pub values: Variables,
    /// The mistakes in each text that is no expression. Such a text is among the values as a string, which a test's
    /// `variables` block may make a suitable value of.
    pub unparsed: BTreeMap<Str, Diagnostics>,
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
) -> RootValues {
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
    let mut settled = RootValues::default();
    for (name, given) in winners {
        let Some(variable) = root.variables.get(&name) else { continue };
        let input = match given {
            Given::Text(text) => {
                let value = read_text(&text, variable, sources).unwrap_or_else(|mistakes| {
                    settled.unparsed.insert(name.clone(), mistakes);
                    Value::from(text)
                });
                InputValue { value, span: None }
            }
            Given::Value(input) => input,
        };
        settled.values.insert(name, input);
    }
    settled
}

fn read_file(
    name: &str,
    bytes: Vec<u8>,
    root: &Module,
    sources: &mut Sources,
    diagnostics: &mut Diagnostics,
) -> Vec<(Str, Given)> {
    let (body, mut mistakes) = load_file(sources, name, bytes);
    let attributes = BodyReader::new(&body).all_attributes(&mut mistakes);
    let secrets = || root.variables.values().filter(|variable| variable.is_secret());
    // In a broken file there is no telling where a secret ends.
    let text = mistakes.iter().find_map(|mistake| mistake.span).map_or("", |span| sources.text(span.file));
    let hides = secrets().any(|secret| text.contains(secret.name.as_str()));
    diagnostics.extend(mistakes.into_iter().map(|found| if hides { in_words(found, sources) } else { found }));

    let secret_lines: Vec<Span> = (attributes.iter())
        .filter(|given| root.variables.get(&given.name).is_some_and(|variable| variable.is_secret()))
        .map(|given| sources.whole_lines(given.span()))
        .collect();
    let mut values = Vec::new();
    for given in attributes.iter().filter(|given| root.variables.contains_key(&given.name)) {
        let span = given.expr.span();
        let span = secret_lines.iter().all(|lines| span.end < lines.start || lines.end < span.start).then_some(span);
        match evaluate_constant(&given.expr) {
            Ok(value) => values.push((given.name.clone(), Given::Value(InputValue { value, span }))),
            Err(errors) if span.is_some() => diagnostics.extend(errors),
            Err(errors) => {
                let declaration = root.variables[&given.name].span;
                diagnostics.extend(errors.into_iter().map(|error| in_words(error, sources).at(declaration)));
            }
        }
    }
    warn_of_undeclared(name, &attributes, root, diagnostics);
    values
}

/// Names a mistake's place in words, so that no excerpt shows the secret beside it.
fn in_words(mistake: Diagnostic, sources: &Sources) -> Diagnostic {
    let Some(span) = mistake.span else { return mistake };
    let detail = format!("In {}: {}", sources.place(span), mistake.detail);
    Diagnostic { detail, span: None, values: Vec::new(), ..mistake }
}

fn warn_of_undeclared(file: &str, attributes: &[&Attribute], root: &Module, diagnostics: &mut Diagnostics) {
    const MAX_WARNINGS: usize = 5;
    let mut stray = attributes.iter().map(|given| &given.name).filter(|name| !root.variables.contains_key(*name));
    for name in stray.by_ref().take(MAX_WARNINGS) {
        let detail = format!("{file} sets {name:?}, but the root module declares no such variable.");
        let warning =
            Diagnostic::warning("Value for undeclared variable", detail).of_kind(DiagnosticKind::UndeclaredVariable);
        diagnostics.push(warning.suggest(name, root.variables.keys()));
    }
    if let more @ 1.. = stray.count() {
        let detail = format!("{file} sets {more} more variables that are not declared.");
        diagnostics.push(
            Diagnostic::warning("Values for undeclared variables", detail).of_kind(DiagnosticKind::UndeclaredVariable),
        );
    }
}

fn read_text(text: &str, variable: &Variable, sources: &mut Sources) -> Result<Value, Diagnostics> {
    if variable.constraint.as_ref().is_none_or(|constraint| constraint.ty.is_primitive()) {
        return Ok(Value::from(text));
    }
    let shown = if variable.is_secret() { "" } else { text };
    let file = sources.add(format!("<value for var.{}>", variable.name), shown);
    parse_expression(text, file).and_then(|expr| evaluate_constant(&expr)).map_err(|mistakes| {
        let hidden =
            Diagnostic::error("Invalid value for input variable", "The value given is no constant expression.");
        if variable.is_secret() { hidden.at(variable.span).into() } else { mistakes }
    })
}
