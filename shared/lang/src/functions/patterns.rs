//! `regex`, `regexall` and `replace`.

use std::cell::RefCell;
use std::rc::Rc;

use hectare_value::{Str, Type, Value};
use regex::{Captures, Regex, RegexBuilder};
use rustc_hash::FxHashMap;

use super::call::{Call, CallError, Function, FunctionResult, check_element_count, check_string_size, string};
use super::format::take_while;
use super::re2;

const PATTERNS_REMEMBERED: usize = 256;
const LARGEST_PROGRAM_BYTES: usize = 128 << 20;

pub(super) fn functions() -> Vec<Function> {
    let params = || [string("pattern"), string("string")];
    vec![
        Function::new("regex", params(), Type::Dynamic, regex).typed_by(match_type),
        Function::new("regexall", params(), Type::list(Type::Dynamic), regexall)
            .typed_by(|call| match_type(call).map(Type::list)),
        Function::new("replace", [string("str"), string("substr"), string("replace")], Type::String, replace),
    ]
}

struct Pattern {
    regex: Regex,
    /// Of each capture group. Several may share one.
    names: Vec<Option<Str>>,
}

/// Compiling costs far more than matching, and a block's instances all use the same few patterns.
fn compile(call: &Call<'_>, argument: usize, source: &str) -> Result<Rc<Pattern>, CallError> {
    thread_local!(static COMPILED: RefCell<FxHashMap<Str, Rc<Pattern>>> = RefCell::default());
    if let Some(pattern) = COMPILED.with_borrow(|compiled| compiled.get(source).cloned()) {
        return Ok(pattern);
    }
    let invalid = |problem: &str| {
        CallError::at(argument, format!("invalid regular expression {}: {problem}", call.quote(source)))
    };
    let (translated, names) = re2::translate(source).map_err(invalid)?;
    let regex =
        RegexBuilder::new(&translated).size_limit(LARGEST_PROGRAM_BYTES).build().map_err(|error| match error {
            regex::Error::Syntax(text) => invalid(text.rsplit("error: ").next().unwrap_or_default()),
            _ => invalid("expression too large"),
        })?;
    let pattern = Rc::new(Pattern { regex, names });
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() == PATTERNS_REMEMBERED {
            compiled.clear();
        }
        compiled.insert(source.into(), pattern.clone())
    });
    Ok(pattern)
}

fn match_type(call: &Call<'_>) -> Result<Type, CallError> {
    let Some(source) = call.args[0].as_str() else { return Ok(Type::Dynamic) };
    let names = &compile(call, 0, source)?.names;
    match names.iter().flatten().count() {
        0 if names.is_empty() => Ok(Type::String),
        0 => Ok(Type::tuple(vec![Type::String; names.len()])),
        named if named == names.len() => {
            Ok(Type::object(names.iter().flatten().map(|name| (name.clone(), Type::String))))
        }
        _ => Err(CallError::at(0, "invalid regexp pattern: cannot mix both named and unnamed capture groups")),
    }
}

fn match_value(pattern: &Pattern, captures: &Captures<'_>) -> Value {
    let groups =
        captures.iter().skip(1).map(|group| group.map_or(Value::Null(Type::String), |group| group.as_str().into()));
    match pattern.names.first() {
        None => captures[0].into(),
        Some(None) => Value::tuple(groups.collect()),
        Some(Some(_)) => Value::object(pattern.names.iter().flatten().cloned().zip(groups)),
    }
}

fn regex(call: &Call<'_>) -> FunctionResult {
    let pattern = compile(call, 0, call.str(0)?)?;
    let captures = pattern.regex.captures(call.str(1)?);
    let captures = captures.ok_or_else(|| CallError::new("pattern did not match any part of the given string"))?;
    Ok(match_value(&pattern, &captures))
}

fn regexall(call: &Call<'_>) -> FunctionResult {
    let pattern = compile(call, 0, call.str(0)?)?;
    let mut matches = Vec::new();
    for captures in pattern.regex.captures_iter(call.str(1)?) {
        matches.push(match_value(&pattern, &captures));
        check_element_count(matches.len() * captures.len())?;
    }
    Ok(Value::list(call.returns.children()[0].clone(), matches))
}

fn replace(call: &Call<'_>) -> FunctionResult {
    let text = call.str(0)?;
    let wanted = call.str(1)?;
    let replacement = call.str(2)?;
    let Some(source) = wanted.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) else {
        check_string_size(text.matches(wanted).count().saturating_mul(replacement.len()))?;
        return Ok(text.replace(wanted, replacement).into());
    };
    let pattern = compile(call, 1, source)?;
    let mut out = String::new();
    let mut copied = 0;
    for captures in pattern.regex.captures_iter(text) {
        out.push_str(&text[copied..captures.get_match().start()]);
        copied = captures.get_match().end();
        expand(&mut out, replacement, &pattern, &captures)?;
    }
    Ok((out + &text[copied..]).into())
}

/// Appends `template` with `$1`, `$name` and `${name}` filled in. A reference to no group stands for nothing.
fn expand(out: &mut String, mut template: &str, pattern: &Pattern, captures: &Captures<'_>) -> Result<(), CallError> {
    while let Some((literal, after)) = template.split_once('$') {
        out.push_str(literal);
        match reference(after) {
            Some((name, rest)) => {
                let number = name.parse::<usize>().ok().filter(|number| number.to_string() == name);
                let mut named = (1..captures.len()).filter(|group| pattern.names[group - 1].as_deref() == Some(name));
                let group =
                    number.map_or_else(|| named.find_map(|group| captures.get(group)), |group| captures.get(group));
                out.push_str(group.map_or("", |group| group.as_str()));
                template = rest;
            }
            None => {
                out.push('$');
                template = after.strip_prefix('$').unwrap_or(after);
            }
        }
        check_string_size(out.len())?;
    }
    out.push_str(template);
    check_string_size(out.len())
}

fn reference(after_dollar: &str) -> Option<(&str, &str)> {
    let braced = after_dollar.strip_prefix('{');
    let mut rest = braced.unwrap_or(after_dollar);
    let name = take_while(&mut rest, |c| c.is_alphanumeric() || c == '_');
    let rest = if braced.is_some() { rest.strip_prefix('}')? } else { rest };
    (!name.is_empty()).then_some((name, rest))
}
