//! The proposed new state: the configuration, with what the provider computed before filled in.

use std::collections::VecDeque;

use hectare_lang::schema::{Attribute, Block, Nesting};
use hectare_value::{Marks, PathStep, Value};

use super::likeness::{Mask, groups};
use super::{counterpart, have_same_shape, is_single, map_members, marked};

pub fn proposed(block: &Block, prior: &Value, config: &Value) -> Value {
    map_members(config, |name, configured| {
        let before = || counterpart(prior, &PathStep::Attr(name.clone()), configured);
        match block.attributes.get(name) {
            Some(attribute) if attribute.write_only => Value::Null(attribute.ty.clone()),
            Some(attribute) if attribute.computed && configured.is_null() => {
                Some(before()).filter(|before| !was_configured(attribute, before)).unwrap_or_else(|| configured.clone())
            }
            None if configured.is_null() && block.is_computed(name) => before(),
            _ => match block.nested(name) {
                Some((nesting, inner)) => proposed_nested(nesting, inner, &before(), configured),
                None => configured.clone(),
            },
        }
    })
}

/// What a data source is planned as when its read must wait: unknown wherever the provider may fill something in.
/// The configuration may have marks, and the result is marked as it and the schema say.
pub fn planned_data(block: &Block, config: &Value) -> Value {
    let planned = proposed(block, &Value::unknown(block.implied_type()), &config.unmark_deep());
    marked(block, &planned, &config.marked_paths(Marks::SENSITIVE))
}

fn proposed_nested(nesting: Nesting, block: &Block, prior: &Value, config: &Value) -> Value {
    if is_single(nesting) {
        return proposed(block, prior, config);
    }
    if nesting == Nesting::Set {
        return proposed_set(block, prior, config);
    }
    let elements = config.children().iter().enumerate();
    let merged =
        elements.map(|(at, element)| proposed(block, &counterpart(prior, &config.step_to(at), element), element));
    config.with_children(merged.collect())
}

/// Elements of a set have no key, so each takes the first prior one that it could have led to.
fn proposed_set(block: &Block, prior: &Value, config: &Value) -> Value {
    let before = prior.children();
    let mut group_of = vec![0; config.children().len()];
    let mut candidates: Vec<VecDeque<usize>> = Vec::new();
    for group in groups(config.children(), before, |element| configured_parts(block, element)) {
        group.patterns.iter().for_each(|at| group_of[*at] = candidates.len());
        candidates.push(group.others.into());
    }
    let mut is_claimed = vec![false; before.len()];
    let elements = config.children().iter().zip(group_of).map(|(element, group)| {
        let candidates = &mut candidates[group];
        let first = candidates.iter().position(|at| !is_claimed[*at] && could_come_from(block, &before[*at], element));
        let claimed = first.and_then(|first| candidates.remove(first)).inspect(|at| is_claimed[*at] = true);
        proposed(block, claimed.map_or(&Value::null(), |at| &before[at]), element)
    });
    config.with_children(elements.collect())
}

/// What a prior element must have in common with this one for `could_come_from` to hold.
fn configured_parts(block: &Block, config: &Value) -> Mask {
    let Some(members) = config.as_entries() else { return Mask::Whole };
    let masks = members.iter().map(|(name, configured)| match block.nested(name) {
        _ if configured.is_null() && block.is_computed(name) => Mask::Nothing,
        None | Some((Nesting::Set, _)) => Mask::Whole,
        Some((nesting, inner)) if is_single(nesting) => configured_parts(inner, configured),
        Some((_, inner)) => Mask::Parts(configured.children().iter().map(|it| configured_parts(inner, it)).collect()),
    });
    Mask::Parts(masks.collect())
}

/// Whether the two differ only in computed attributes that the configuration leaves open.
fn could_come_from(block: &Block, prior: &Value, config: &Value) -> bool {
    let Some((before, configured)) = prior.as_entries().zip(config.as_entries()) else { return prior == config };
    before.iter().zip(configured.values()).all(|((name, before), configured)| {
        let is_open = || configured.is_null() && block.is_computed(name);
        before == configured
            || is_open()
            || match block.nested(name) {
                None | Some((Nesting::Set, _)) => false,
                Some((nesting, inner)) if is_single(nesting) => could_come_from(inner, before, configured),
                Some((_, inner)) => {
                    let mut pairs = before.children().iter().zip(configured.children());
                    have_same_shape(before, configured) && pairs.all(|(a, b)| could_come_from(inner, a, b))
                }
            }
    })
}

/// A nested attribute that holds something that no provider computes came from an earlier configuration.
fn was_configured(attribute: &Attribute, prior: &Value) -> bool {
    attribute.optional && holds_configured(attribute, prior)
}

fn holds_configured(attribute: &Attribute, value: &Value) -> bool {
    let Some(nested) = &attribute.nested else { return false };
    let objects = if is_single(nested.nesting) { std::slice::from_ref(value) } else { value.children() };
    objects.iter().any(|object| {
        nested.block.attributes.iter().any(|(name, inner)| {
            object
                .get(name)
                .is_some_and(|found| !found.is_null() && (!inner.computed || holds_configured(inner, found)))
        })
    })
}
