//! Functions that encode and decode: Base64, URLs, JSON, YAML and CSV.

use std::io::Read;

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_value::{Refinements, Str, Type, Value, json};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::call::{
    Call, CallError, Function, FunctionResult, MAX_STRING_BYTES, any, check_element_count, check_string_size, string,
};
use super::charset::Charset;
use super::format::take_while;
use super::{gzip, yaml};

pub(super) fn functions() -> Vec<Function> {
    let unary = |name, body| Function::new(name, [string("str")], Type::String, body);
    vec![
        unary("base64encode", |call| to_base64(call.str(0)?.as_bytes())),
        unary("base64decode", |call| utf8(base64_argument(call)?, "the result of decoding the provided string")),
        unary("base64gzip", |call| to_base64(&gzip::compress(call.str(0)?.as_bytes()))),
        unary("base64gunzip", base64gunzip),
        unary("urlencode", urlencode),
        unary("urldecode", urldecode),
        Function::new("textencodebase64", [string("string"), string("encoding")], Type::String, textencodebase64),
        Function::new("textdecodebase64", [string("source"), string("encoding")], Type::String, textdecodebase64),
        Function::new("jsonencode", [any("val").null().untyped().unknown()], Type::String, jsonencode),
        Function::new("jsondecode", [string("str")], Type::Dynamic, jsondecode).typed_by(jsondecode_type).nullable(),
        Function::new("yamlencode", [any("value").null().untyped().wholly_known()], Type::String, yamlencode)
            .nullable(),
        Function::new("yamldecode", [string("src")], Type::Dynamic, yamldecode).nullable(),
        Function::new("csvdecode", [string("str")], Type::Dynamic, csvdecode),
    ]
}

pub(super) fn to_base64(bytes: &[u8]) -> FunctionResult {
    check_string_size(bytes.len() / 3 * 4)?;
    Ok(BASE64_STANDARD.encode(bytes).into())
}

/// As in the peers, line breaks and stray bits in the last character are ignored.
pub(super) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    const ENGINE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT);
    ENGINE.decode(text.replace(['\r', '\n'], "")).ok()
}

pub(super) fn base64_argument(call: &Call<'_>) -> Result<Vec<u8>, CallError> {
    let text = call.str(0)?;
    decode_base64(text).ok_or_else(|| CallError::at(0, format!("failed to decode base64 data {}", call.quote(text))))
}

pub(super) fn utf8(bytes: Vec<u8>, what: &str) -> FunctionResult {
    String::from_utf8(bytes).map(Value::from).map_err(|_| CallError::new(format!("{what} is not valid UTF-8")))
}

fn base64gunzip(call: &Call<'_>) -> FunctionResult {
    let compressed = base64_argument(call)?;
    let mut bytes = Vec::new();
    let mut reader = flate2::read::MultiGzDecoder::new(&compressed[..]).take(MAX_STRING_BYTES as u64 + 1);
    reader.read_to_end(&mut bytes).map_err(|error| CallError::at(0, format!("failed to gunzip: {error}")))?;
    check_string_size(bytes.len())?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

fn urlencode(call: &Call<'_>) -> FunctionResult {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
    check_string_size(call.str(0)?.len())?;
    Ok(utf8_percent_encode(call.str(0)?, ESCAPED).to_string().replace(' ', "+").into())
}

fn urldecode(call: &Call<'_>) -> FunctionResult {
    let text = call.str(0)?.replace('+', " ");
    if !text.split('%').skip(1).all(|after| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2) {
        return Err(CallError::at(0, "invalid URL escape: a percent sign needs two hexadecimal digits after it"));
    }
    Ok(percent_decode_str(&text).decode_utf8_lossy().as_ref().into())
}

fn charset_argument(call: &Call<'_>) -> Result<Charset, CallError> {
    let name = call.str(1)?;
    Charset::named(name)
        .ok_or_else(|| CallError::at(1, format!("{} is not a supported IANA encoding name or alias", call.quote(name))))
}

fn textencodebase64(call: &Call<'_>) -> FunctionResult {
    let bytes = charset_argument(call)?.encode(call.str(0)?);
    to_base64(
        &bytes.ok_or_else(|| {
            CallError::at(0, "the given string contains characters that the encoding cannot represent")
        })?,
    )
}

fn textdecodebase64(call: &Call<'_>) -> FunctionResult {
    let text = charset_argument(call)?.decode(&base64_argument(call)?).filter(|text| !text.contains('\u{fffd}'));
    text.map(Value::from)
        .ok_or_else(|| CallError::at(0, "the given string contains symbols that the encoding does not define"))
}

/// A value that shares its parts can be small in memory and enormous when spelled out.
fn check_spelled_out_size(value: &Value) -> Result<(), CallError> {
    check_element_count(value.size())?;
    fn text_bytes(value: &Value) -> usize {
        value.as_str().map_or(0, str::len) + value.children().iter().map(text_bytes).sum::<usize>()
    }
    check_string_size(text_bytes(value))
}

fn jsonencode(call: &Call<'_>) -> FunctionResult {
    let value = &call.args[0];
    if value.is_wholly_known() {
        check_spelled_out_size(value)?;
        return json::encode_plain(value).map(Value::from).map_err(|error| CallError::at(0, error.to_string()));
    }
    let prefix = match value.type_ref() {
        _ if !value.is_definitely_not_null() => "",
        Type::String => "\"",
        Type::Map(_) | Type::Object(_) => "{",
        Type::List(_) | Type::Set(_) | Type::Tuple(_) => "[",
        _ => "",
    };
    Ok(Value::refined(Type::String, Refinements { prefix: prefix.into(), ..Refinements::not_null() }))
}

/// The first character of an unknown document, if that is known, gives the type of a scalar.
fn jsondecode_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[0].range().prefix.trim_start().chars().next().filter(|_| !call.args[0].is_known()) {
        None | Some('{' | '[' | 'n') => Ok(Type::Dynamic),
        Some('"') => Ok(Type::String),
        Some('t' | 'f') => Ok(Type::Bool),
        Some('-' | '.' | '0'..='9') => Ok(Type::Number),
        Some(other) => {
            Err(CallError::at(0, format!("a JSON document cannot begin with {}", call.quote(&other.to_string()))))
        }
    }
}

fn jsondecode(call: &Call<'_>) -> FunctionResult {
    json::decode_implied(call.str(0)?.as_bytes())
        .map_err(|error| CallError::at(0, format!("cannot decode JSON: {}", call.show(error))))
}

fn yamlencode(call: &Call<'_>) -> FunctionResult {
    check_spelled_out_size(&call.args[0])?;
    Ok(yaml::encode(&call.args[0]).into())
}

fn yamldecode(call: &Call<'_>) -> FunctionResult {
    yaml::decode(call.str(0)?)
        .map_err(|problem| CallError::at(0, format!("cannot decode YAML: {}", call.show(problem))))
}

fn csvdecode(call: &Call<'_>) -> FunctionResult {
    let text = call.str(0)?.replace("\r\n", "\n");
    let mut records = csv_records(text.strip_suffix('\r').unwrap_or(&text))?.into_iter();
    let header = records.next().ok_or_else(|| CallError::at(0, "missing header line"))?;
    let row_type = Type::object(header.iter().map(|name| (name.clone(), Type::String)));
    if row_type.children().len() < header.len() {
        return Err(CallError::at(0, "the header line has a duplicate column name"));
    }
    let rows = records.map(|record| Value::object(header.iter().cloned().zip(record.into_iter().map(Value::from))));
    Ok(Value::list(row_type, rows.collect()))
}

/// Strict RFC 4180, as in the peers; the csv crate accepts any misplaced quote.
fn csv_records(text: &str) -> Result<Vec<Vec<Str>>, CallError> {
    let mut rest = text.trim_start_matches('\n');
    let mut records = Vec::<Vec<Str>>::new();
    let error = |rest: &str, problem| {
        let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
        CallError::at(0, format!("CSV parse error on line {line}: {problem}"))
    };
    while !rest.is_empty() {
        let mut record = Vec::new();
        loop {
            record.push(csv_field(&mut rest).ok_or_else(|| error(rest, "misplaced or missing quote"))?);
            let Some(after) = rest.strip_prefix(',') else { break };
            rest = after;
        }
        if records.first().is_some_and(|header| header.len() != record.len()) {
            return Err(error(rest, "wrong number of fields"));
        }
        records.push(record);
        rest = rest.trim_start_matches('\n');
    }
    Ok(records)
}

fn csv_field(rest: &mut &str) -> Option<Str> {
    let mut field = take_while(rest, |c| !",\n\"".contains(c)).to_owned();
    if field.is_empty() {
        while let Some(quoted) = rest.strip_prefix('"') {
            let (text, after) = quoted.split_once('"')?;
            field.extend([text, if after.starts_with('"') { "\"" } else { "" }]);
            *rest = after;
        }
    }
    (rest.is_empty() || rest.starts_with([',', '\n'])).then(|| field.into())
}
