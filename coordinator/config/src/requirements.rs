//! Evaluates the sources and versions in `required_providers` that are computed from `const` variables.

use hectare_lang::{Diagnostic, Diagnostics, Expr};
use hectare_value::Str;
use hectare_version::LanguageConstraints;

use crate::{Module, ProviderRequirement};

/// Gives the text of an expression, or none if it is null.
type Evaluate<'a> = &'a dyn Fn(&Expr) -> Result<Option<Str>, Diagnostics>;

/// The module with its requirements as one call of it gives them; none if they are all constants.
pub(crate) fn resolved(module: &Module, evaluate: Evaluate) -> Result<Option<Module>, Diagnostics> {
    let is_computed = |it: &ProviderRequirement| it.computed.source.is_some() || it.computed.version.is_some();
    if !module.required_providers.values().any(is_computed) {
        return Ok(None);
    }
    let mut module = module.clone();
    for requirement in module.required_providers.values_mut() {
        if let Some(expr) = &requirement.computed.source {
            let source = evaluate(expr)?.unwrap_or_default();
            requirement.provider = source.parse().map_err(|problem| {
                Diagnostic::error("Invalid provider source", format!("Here, {problem}.")).at(expr.span())
            })?;
        }
        if let Some(expr) = &requirement.computed.version {
            requirement.version = version(expr, evaluate)?.map(|text| text.to_string());
        }
    }
    Ok(Some(module))
}

pub(crate) fn version(expr: &Expr, evaluate: Evaluate) -> Result<Option<Str>, Diagnostics> {
    match evaluate(expr)? {
        Some(text) if LanguageConstraints::parse(&text).is_err() => {
            let detail = "A constraint looks like \">= 1.2.0, < 2.0.0\".";
            Err(Diagnostic::error("Invalid version constraint", detail).at(expr.span()).into())
        }
        version => Ok(version),
    }
}
