//! Whether a later answer keeps a plan's promises: it may only fill in what was unknown.

use hectare_lang::schema::{Block, Nesting};
use hectare_value::{PathStep, Value};

use super::likeness::{Mask, groups};
use super::{Audit, Breach, have_same_shape, is_single};

/// For a final plan against the saved one, and for a result against the final plan.
pub fn check_compatible(block: &Block, planned: &Value, actual: &Value) -> Vec<Breach> {
    Audit::of(|audit| object(audit, block, planned, actual))
}

fn object(audit: &mut Audit, block: &Block, planned: &Value, actual: &Value) {
    let Some((promised, found)) = planned.as_entries().zip(actual.as_entries()) else {
        return value(audit, planned, actual);
    };
    for (name, planned) in promised {
        let Some(actual) = found.get(name).filter(|actual| *actual != planned) else { continue };
        audit.at(PathStep::Attr(name.clone()), |audit| match block.blocks.get(name) {
            Some(nested) => blocks(audit, nested.nesting, &nested.block, planned, actual),
            None => value(audit, planned, actual),
        });
    }
}

fn blocks(audit: &mut Audit, nesting: Nesting, block: &Block, planned: &Value, actual: &Value) {
    let check = |audit: &mut Audit, planned: &Value, actual: &Value| object(audit, block, planned, actual);
    if is_single(nesting) {
        check(audit, planned, actual);
    } else if [planned, actual].iter().all(|side| side.is_known() && !side.is_null()) {
        // The old SDK does not keep null and empty apart in a collection of blocks.
        elements(audit, planned, actual, &check);
    }
}

fn value(audit: &mut Audit, planned: &Value, actual: &Value) {
    match (planned, actual) {
        _ if planned.type_ref().is_dynamic() => {}
        (Value::Null(_), Value::Null(_)) | (Value::Unknown(_), Value::Unknown(_)) => {}
        (Value::Unknown(unknown), _) if unknown.could_be(actual) => {}
        (Value::Unknown(_), _) => audit.report("the value is not one that the plan allowed for"),
        (_, Value::Unknown(_)) => audit.report("the value was known, and now is unknown"),
        (Value::Null(_), _) => audit.report("the value was null, and now is not"),
        (_, Value::Null(_)) => audit.report("the value was not null, and now is"),
        _ if std::mem::discriminant(planned) != std::mem::discriminant(actual) => audit.report("the type has changed"),
        _ if !planned.type_ref().is_primitive() => elements(audit, planned, actual, &value),
        _ if planned != actual => audit.report("the value differs from the planned one"),
        _ => {}
    }
}

type Check<'a> = &'a dyn Fn(&mut Audit, &Value, &Value);

fn elements(audit: &mut Audit, planned: &Value, actual: &Value, check: Check) {
    if let Value::Set(_) = planned {
        return set(audit, planned.children(), actual.children(), check);
    }
    if !have_same_shape(planned, actual) {
        return audit.report("elements have appeared or vanished");
    }
    for (at, (element, actual)) in planned.children().iter().zip(actual.children()).enumerate() {
        if element != actual {
            audit.at(planned.step_to(at), |audit| check(audit, element, actual));
        }
    }
}

/// Each element must answer to one on the other side. Several planned ones may turn out to be the same.
fn set(audit: &mut Audit, planned: &[Value], actual: &[Value], check: Check) {
    let fits = |planned: &Value, actual: &Value| Audit::passes(|audit| check(audit, planned, actual));
    if actual.len() > planned.len() {
        return audit.report("the set has more elements than were planned");
    }
    let mut is_kept = vec![false; planned.len()];
    let mut was_planned = vec![false; actual.len()];
    let fits_at = |promised: usize, found: usize| fits(&planned[promised], &actual[found]);
    for group in groups(planned, actual, known_parts) {
        find_partners(&group.patterns, &group.others, &mut is_kept, fits_at);
        find_partners(&group.others, &group.patterns, &mut was_planned, |found, promised| fits_at(promised, found));
    }
    // The checks allow a little more than the groups do, such as null for no blocks.
    if !planned.iter().zip(is_kept).all(|(this, is_kept)| is_kept || actual.iter().any(|it| fits(this, it))) {
        audit.report("a planned element of the set has vanished");
    } else if !actual.iter().zip(was_planned).all(|(this, was)| was || planned.iter().any(|it| fits(it, this))) {
        audit.report("the set has an element that was not planned");
    }
}

/// Both sides are sorted much alike, so each search starts where the last one ended.
fn find_partners(these: &[usize], others: &[usize], has_partner: &mut [bool], fits: impl Fn(usize, usize) -> bool) {
    let mut start = 0;
    for &this in these {
        if !has_partner[this] {
            let partner = (start..others.len()).chain(0..start).find(|at| fits(this, others[*at]));
            start = partner.unwrap_or(start);
            has_partner[this] = partner.is_some();
        }
    }
}

fn known_parts(planned: &Value) -> Mask {
    match planned {
        Value::Unknown(unknown) if unknown.refinements().prefix.is_empty() => Mask::Nothing,
        Value::Unknown(unknown) => Mask::Prefix(unknown.refinements().prefix.len()),
        // An untyped null promises nothing, and the old SDK does not keep null and empty apart.
        _ if planned.children().is_empty() && !planned.type_ref().is_primitive() => Mask::Nothing,
        Value::Object(_) => Mask::Parts(planned.children().iter().map(known_parts).collect()),
        _ if planned.is_wholly_known() => Mask::Whole,
        // Once its unknowns are filled in, a set may have another order.
        Value::Set(elements) if elements.len() > 1 => Mask::Nothing,
        _ => Mask::Parts(planned.children().iter().map(known_parts).collect()),
    }
}
