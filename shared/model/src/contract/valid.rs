//! Whether a provider's plan is one that the configuration allows, and what in it forces a replacement.

use hectare_lang::schema::{Attribute, Block, Nesting};
use hectare_value::{Path, PathStep, Value};

use super::{Audit, Breach, check_write_only, counterpart, have_same_shape, is_single};

/// A configured attribute must be planned as configured or as it was; only a computed one is the provider's to choose.
pub fn check_plan(block: &Block, prior: &Value, config: &Value, planned: &Value) -> Vec<Breach> {
    let mut breaches = check_write_only(block, planned);
    breaches.extend(Audit::of(|audit| object(audit, block, Trio { prior, config, planned })));
    breaches
}

/// Those of the provider's `requires_replace` paths whose value really changes, or may.
pub fn replace_paths(block: &Block, prior: &Value, planned: &Value, paths: Vec<Path>) -> Result<Vec<Path>, Breach> {
    if prior.is_null() || paths.is_empty() {
        return Ok(Vec::new());
    }
    // These are null on both sides, so only the provider can tell.
    let write_only = block.write_only_paths(planned);
    let mut changing = Vec::new();
    for path in paths {
        let (before, after) = match (reach(prior, &path), reach(planned, &path)) {
            _ if write_only.iter().any(|attribute| path.starts_with(attribute)) => (Value::null(), Value::dynamic()),
            (None, None) => return Err(Breach { path, problem: "it requires replacement, but does not exist" }),
            (before, after) => (before.unwrap_or_else(Value::null), after.unwrap_or_else(Value::null)),
        };
        if !after.is_known() || before.try_equals(&after) != Some(true) {
            changing.push(path);
        }
    }
    changing.sort_by_cached_key(Path::to_string);
    changing.dedup();
    Ok(changing)
}

/// All that lies inside an unknown value is unknown.
fn reach(value: &Value, path: &Path) -> Option<Value> {
    let found = path.0.iter().try_fold(value, |value, step| match value {
        Value::Unknown(_) => Some(value),
        _ => value.position_of(step).map(|at| &value.children()[at]),
    });
    found.cloned()
}

#[derive(Clone, Copy)]
struct Trio<'a> {
    prior: &'a Value,
    config: &'a Value,
    planned: &'a Value,
}

fn object(audit: &mut Audit, block: &Block, values: Trio) {
    if !is_present_as_configured(audit, values) {
        return;
    }
    for (name, planned) in values.planned.as_entries().into_iter().flatten() {
        let Some(config) = values.config.get(name).filter(|config| !is_alike(config, planned)) else { continue };
        let step = PathStep::Attr(name.clone());
        let values = Trio { prior: &counterpart(values.prior, &step, planned), config, planned };
        audit.at(step, |audit| match (block.attributes.get(name), block.blocks.get(name)) {
            (Some(found), _) => attribute(audit, found, values),
            _ if config.is_null() && block.is_computed(name) => {}
            (_, Some(found)) => nested(audit, found.nesting, &found.block, values),
            _ => {}
        });
    }
}

fn attribute(audit: &mut Audit, attribute: &Attribute, values: Trio) {
    let Trio { prior, config, planned } = values;
    let keeps_prior = || !config.is_null() && !prior.is_null() && planned == prior;
    if attribute.write_only || attribute.computed && config.is_null() || keeps_prior() {
        return;
    }
    match &attribute.nested {
        _ if config.is_null() => audit.report("it planned a value for an attribute that is neither set nor computed"),
        Some(inner) => nested(audit, inner.nesting, &inner.block, values),
        None => audit.report("the planned value is neither the configured one nor the prior one"),
    }
}

fn nested(audit: &mut Audit, nesting: Nesting, block: &Block, values: Trio) {
    if is_single(nesting) {
        return object(audit, block, values);
    }
    let Trio { prior, config, planned } = values;
    if !is_present_as_configured(audit, values) {
        return;
    }
    if nesting == Nesting::Set {
        // Nothing tells which element answers to which, and those with unknown parts may yet prove equal.
        if config.is_wholly_known() && planned.is_wholly_known() && planned.children().len() > config.children().len() {
            audit.report("it planned more elements than are configured");
        }
    } else if have_same_shape(config, planned) {
        for (at, (config, element)) in config.children().iter().zip(planned.children()).enumerate() {
            let step = planned.step_to(at);
            let values = Trio { prior: &counterpart(prior, &step, element), config, planned: element };
            audit.at(step, |audit| object(audit, block, values));
        }
    } else {
        audit.report("it planned other elements than are configured");
    }
}

/// Whether there is something to look into on both sides. It is a breach if there is on only one.
fn is_present_as_configured(audit: &mut Audit, Trio { config, planned, .. }: Trio) -> bool {
    match (config, planned) {
        (Value::Null(_), Value::Null(_)) | (Value::Unknown(_), Value::Unknown(_)) => {}
        (Value::Unknown(_), _) => audit.report("it planned a known value where the configuration is unknown"),
        (Value::Null(_), _) => audit.report("it planned an object that the configuration does not have"),
        (_, Value::Null(_)) => audit.report("it planned nothing where the configuration has something"),
        (_, Value::Unknown(_)) => audit.report("it planned an unknown value where the configuration is known"),
        _ => return true,
    }
    false
}

/// Equal, but for what is promised of unknowns and the types of nulls: providers drop both.
fn is_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Unknown(_), Value::Unknown(_)) | (Value::Null(_), Value::Null(_)) => true,
        _ if a.children().is_empty() || b.children().is_empty() => a == b,
        _ => have_same_shape(a, b) && a.children().iter().zip(b.children()).all(|(a, b)| is_alike(a, b)),
    }
}
