//! The built-in provider's functions, which turn values into source text and back.

use std::collections::BTreeMap;

use hectare_lang::{BodyReader, Sources, evaluate_constant, is_identifier, parse_file};
use hectare_model::{FunctionSchema, Parameter};
use hectare_value::{Str, Type, Value};

use crate::literal;

pub(super) fn schemas() -> BTreeMap<Str, FunctionSchema> {
    let function = |name: &str, ty: Type, returns| {
        let parameter = Parameter { name: name.into(), allows_null: ty.is_dynamic(), allows_unknown: false, ty };
        FunctionSchema { parameters: vec![parameter], variadic: None, returns }
    };
    BTreeMap::from([
        ("decode_tfvars".into(), function("src", Type::String, Type::Dynamic)),
        ("encode_expr".into(), function("value", Type::Dynamic, Type::String)),
        ("encode_tfvars".into(), function("value", Type::Dynamic, Type::String)),
    ])
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Value, String> {
    match (name, arguments) {
        ("decode_tfvars", [Value::String(text)]) => decode_tfvars(text),
        ("encode_expr" | "encode_tfvars", [value]) if !value.is_wholly_known() => Ok(Value::unknown(Type::String)),
        ("encode_expr", [value]) => Ok(encode_expr(value)),
        ("encode_tfvars", [value]) => encode_tfvars(value),
        _ => Err(format!("{name} does not take these arguments")),
    }
}

fn decode_tfvars(text: &str) -> Result<Value, String> {
    let (body, mut diagnostics) = parse_file(text, Sources::default().add("tfvars", ""));
    let attributes = BodyReader::new(&body).all_attributes(&mut diagnostics);
    let evaluated = attributes
        .into_iter()
        .filter_map(|attribute| Some((attribute.name.clone(), diagnostics.keep(evaluate_constant(&attribute.expr))?)));
    let object = Value::object(evaluated);
    diagnostics.into_result(object).map_err(|errors| format!("invalid variables file: {errors}"))
}

fn encode_expr(value: &Value) -> Value {
    let assignment = literal::formatted(format!("v = {}\n", literal::expression(value)));
    Value::string(assignment.trim_start_matches("v = ").trim_end())
}

fn encode_tfvars(value: &Value) -> Result<Value, String> {
    let entries = value.as_entries().ok_or("the value must be an object or a map of variables")?;
    if let Some(name) = entries.keys().iter().find(|name| !is_identifier(name)) {
        return Err(format!("{name:?} is not a valid variable name"));
    }
    let lines = entries.iter().map(|(name, value)| format!("{name} = {}\n", literal::expression(value)));
    Ok(Value::string(literal::formatted(lines.collect())))
}
