//! Reads type expressions, such as `map(object({ size = optional(number, 1) }))`.

use std::collections::BTreeSet;

use hectare_value::{AttributeConstraint, Constraint, Str, Type, convert};

use crate::expr::Kind;
use crate::{Diagnostic, Diagnostics, Expr, evaluate_constant};

const TYPE_NAMES: [&str; 9] = ["string", "number", "bool", "any", "list", "set", "map", "tuple", "object"];

pub fn type_constraint(expr: &Expr) -> Result<Constraint, Diagnostic> {
    let expr = if expr.is_json_string() { expr.unquoted().map_err(first)? } else { expr.clone() };
    // Old modules write these without an element type.
    match expr.as_keyword().as_deref() {
        Some("list") => Ok(Constraint::list(Type::Dynamic.into())),
        Some("map") => Ok(Constraint::map(Type::Dynamic.into())),
        _ => constraint(&expr),
    }
}

pub(crate) fn constraint(expr: &Expr) -> Result<Constraint, Diagnostic> {
    match (as_call(expr), expr.as_keyword()) {
        (Some(("list", [element])), _) => constraint(element).map(Constraint::list),
        (Some(("set", [element])), _) => constraint(element).map(Constraint::set),
        (Some(("map", [element])), _) => constraint(element).map(Constraint::map),
        (Some(("tuple", [elements])), _) => tuple(elements),
        (Some(("object", [attributes])), _) => object(attributes),
        (Some(("optional", _)), _) => Err(invalid(expr, "Only an attribute of an object type can be optional.")),
        (Some((name, _)), _) => Err(misused(expr, name)),
        (None, Some(word)) => match word.as_str() {
            "string" => Ok(Type::String.into()),
            "number" => Ok(Type::Number.into()),
            "bool" => Ok(Type::Bool.into()),
            "any" => Ok(Type::Dynamic.into()),
            name => Err(misused(expr, name)),
        },
        _ if expr.as_string().is_some() => Err(invalid(expr, "A type is written without quotes.")),
        _ => Err(invalid(expr, "A type is a keyword such as `string`, or a constructor such as `list(string)`.")),
    }
}

fn tuple(elements: &Expr) -> Result<Constraint, Diagnostic> {
    let list = elements.as_list().ok_or_else(|| invalid(elements, "tuple takes a list of types in brackets."))?;
    Ok(Constraint::tuple(list.iter().map(constraint).collect::<Result<Vec<_>, _>>()?))
}

fn object(attributes: &Expr) -> Result<Constraint, Diagnostic> {
    let pairs = attributes.as_pairs().ok_or_else(|| invalid(attributes, "object takes names and types in braces."))?;
    let mut names = BTreeSet::new();
    let attributes = pairs.iter().map(|(key, ty)| match key.as_keyword() {
        Some(name) if names.insert(name.clone()) => attribute(name, ty),
        Some(name) => Err(invalid(key, format!("The attribute {name:?} is already declared."))),
        None => Err(invalid(key, "An attribute's name is written bare, without quotes.")),
    });
    Ok(Constraint::object(attributes.collect::<Result<Vec<_>, _>>()?))
}

fn attribute(name: Str, expr: &Expr) -> Result<AttributeConstraint, Diagnostic> {
    let (ty, optional, default) = match as_call(expr) {
        Some(("optional", [ty])) => (ty, true, None),
        Some(("optional", [ty, default])) => (ty, true, Some(default)),
        Some(("optional", _)) => return Err(invalid(expr, "optional takes a type, and optionally a default.")),
        _ => (expr, false, None),
    };
    let constraint = constraint(ty)?;
    let default = default.map(|default| {
        convert(&evaluate_constant(default).map_err(first)?, &constraint.ty).map_err(|problem| {
            let detail = format!("The default does not suit the attribute's type: {problem}.");
            Diagnostic::error("Invalid default value for optional attribute", detail).at(default.span())
        })
    });
    Ok(AttributeConstraint { name, default: default.transpose()?, constraint, optional })
}

fn as_call(expr: &Expr) -> Option<(&str, &[Expr])> {
    match expr.kind() {
        Kind::Call(call) if call.provider.is_none() && !call.expands => Some((&call.name, &call.args)),
        _ => None,
    }
}

fn misused(expr: &Expr, name: &str) -> Diagnostic {
    match name {
        "string" | "number" | "bool" | "any" => invalid(expr, format!("{name} takes no arguments.")),
        _ if TYPE_NAMES.contains(&name) => invalid(expr, format!("{name} takes exactly one argument, in parentheses.")),
        _ => invalid(expr, format!("{name:?} is not a type. The types are {}.", TYPE_NAMES.join(", ")))
            .suggest(name, TYPE_NAMES),
    }
}

fn invalid(expr: &Expr, detail: impl Into<String>) -> Diagnostic {
    Diagnostic::error("Invalid type specification", detail).at(expr.span())
}

fn first(mut errors: Diagnostics) -> Diagnostic {
    errors.0.swap_remove(0)
}
