//! Functions of strings. Lengths and offsets count grapheme clusters.

use hectare_value::{Type, Value};
use unicode_segmentation::UnicodeSegmentation;

use super::call::{
    Call, CallError, Function, FunctionResult, check_element_count, check_string_size, number, param, string,
};

pub(super) fn functions() -> Vec<Function> {
    let unary = |name, body| Function::new(name, [string("str")], Type::String, body);
    let binary = |name, second, returns, body| Function::new(name, [string("str"), string(second)], returns, body);
    vec![
        unary("chomp", |call| Ok(call.str(0)?.trim_end_matches(['\r', '\n']).into())),
        unary("lower", |call| Ok(call.str(0)?.chars().map(lower).collect::<String>().into())),
        unary("upper", |call| Ok(call.str(0)?.chars().map(upper).collect::<String>().into())),
        unary("title", title),
        unary("strrev", |call| Ok(call.str(0)?.graphemes(true).rev().collect::<String>().into())),
        unary("trimspace", |call| Ok(call.str(0)?.trim().into())),
        binary("trim", "cutset", Type::String, trim),
        binary("trimprefix", "prefix", Type::String, |call| {
            Ok(call.str(0)?.strip_prefix(call.str(1)?).unwrap_or(call.str(0)?).into())
        }),
        binary("trimsuffix", "suffix", Type::String, |call| {
            Ok(call.str(0)?.strip_suffix(call.str(1)?).unwrap_or(call.str(0)?).into())
        }),
        binary("endswith", "suffix", Type::Bool, |call| Ok(call.str(0)?.ends_with(call.str(1)?).into())),
        binary("strcontains", "substr", Type::Bool, |call| Ok(call.str(0)?.contains(call.str(1)?).into())),
        Function::new("startswith", [string("str").unknown(), string("prefix")], Type::Bool, startswith),
        Function::new("indent", [number("spaces"), string("str")], Type::String, indent),
        Function::new("substr", [string("str"), number("offset"), number("length")], Type::String, substr),
        Function::new("split", [string("separator"), string("str")], Type::list(Type::String), split),
        Function::new("join", [string("separator")], Type::String, join)
            .variadic(param("lists", Type::list(Type::String)).wholly_known()),
    ]
}

pub(super) fn grapheme_count(text: &str) -> usize {
    if text.is_ascii() && !text.contains('\r') { text.len() } else { text.graphemes(true).count() }
}

/// Where the text ends after `count` grapheme clusters.
pub(super) fn grapheme_offset(text: &str, count: usize) -> usize {
    text.grapheme_indices(true).nth(count).map_or(text.len(), |(offset, _)| offset)
}

// The peers map one character to one, so `ß` stays, where Rust would write `SS`.
fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn upper(c: char) -> char {
    let mut full = c.to_uppercase();
    match c {
        _ if full.len() == 1 => full.next(),
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => char::from_u32(c as u32 + 8),
        'ᾳ' | 'ῃ' | 'ῳ' => char::from_u32(c as u32 + 9),
        _ => None,
    }
    .unwrap_or(c)
}

fn title(call: &Call<'_>) -> FunctionResult {
    let separates = |c: char| if c.is_ascii() { !c.is_ascii_alphanumeric() && c != '_' } else { c.is_whitespace() };
    let text = call.str(0)?;
    let titled = text.chars().zip([' '].into_iter().chain(text.chars())).map(|(c, before)| match c {
        _ if !separates(before) => c,
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        'ა'..='ჿ' => c,
        _ => upper(c),
    });
    Ok(titled.collect::<String>().into())
}

fn trim(call: &Call<'_>) -> FunctionResult {
    let cutset = call.str(1)?;
    Ok(call.str(0)?.trim_matches(|c| cutset.contains(c)).into())
}

fn startswith(call: &Call<'_>) -> FunctionResult {
    let known = call.args[0].range().prefix;
    let prefix = call.str(1)?;
    let decided = call.args[0].is_known() || known.len() >= prefix.len();
    Ok(if decided { known.starts_with(prefix).into() } else { call.unknown() })
}

fn indent(call: &Call<'_>) -> FunctionResult {
    let spaces =
        usize::try_from(call.int(0)?).map_err(|_| CallError::at(0, "the number of spaces must not be negative"))?;
    let text = call.str(1)?;
    check_string_size(spaces.saturating_mul(text.matches('\n').count().max(1)))?;
    Ok(text.replace('\n', &format!("\n{}", " ".repeat(spaces))).into())
}

fn substr(call: &Call<'_>) -> FunctionResult {
    let text = call.str(0)?;
    let offset = call.int(1)?;
    let length = call.int(2)?;
    if offset >= 0 && length == 0 {
        return Ok("".into());
    }
    let start =
        if offset < 0 { grapheme_count(text).saturating_sub(offset.unsigned_abs() as usize) } else { offset as usize };
    let rest = &text[grapheme_offset(text, start)..];
    Ok(if length > 0 { &rest[..grapheme_offset(rest, length as usize)] } else { rest }.into())
}

fn split(call: &Call<'_>) -> FunctionResult {
    let separator = call.str(0)?;
    let text = call.str(1)?;
    let parts = || text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
    check_element_count(parts().count())?;
    Ok(Value::list(Type::String, parts().map(Value::string).collect()))
}

fn join(call: &Call<'_>) -> FunctionResult {
    let separator = call.str(0)?;
    if call.args.len() == 1 {
        return Err(CallError::new("at least one list is required"));
    }
    let mut parts = Vec::new();
    for (argument, list) in call.args.iter().enumerate().skip(1) {
        for (index, element) in list.children().iter().enumerate() {
            let is_null =
                || CallError::at(argument, format!("element {index} is null; cannot concatenate null values"));
            parts.push(element.as_str().ok_or_else(is_null)?);
        }
    }
    check_string_size(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator).into())
}
