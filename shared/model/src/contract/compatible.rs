//! Whether a later answer keeps a plan's promises: it may only fill in what was unknown.

use hectare_lang::schema::{Block, Nesting};
use hectare_value::{PathStep, Value};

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
        audit.report("the set has more elements than were planned");
    } else if !each_has_partner(planned, actual, fits) {
        audit.report("a planned element of the set has vanished");
    } else if !each_has_partner(actual, planned, |actual, planned| fits(planned, actual)) {
        audit.report("the set has an element that was not planned");
    }
}

/// Both sides are sorted much alike, so each search starts where the last one ended.
fn each_has_partner(these: &[Value], others: &[Value], fits: impl Fn(&Value, &Value) -> bool) -> bool {
    let mut start = 0;
    these.iter().all(|this| {
        let partner = (start..others.len()).chain(0..start).find(|at| fits(this, &others[*at]));
        partner.inspect(|at| start = *at).is_some()
    })
}
