//! Finding one type that several convert to.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::can_convert;
use crate::Type;

/// The most general type that all of `types` may convert to, if there is one.
pub fn unify(types: &[Type]) -> Option<Type> {
    unify_all(types)
}

fn unify_all<'a>(types: impl IntoIterator<Item = &'a Type>) -> Option<Type> {
    let types = distinct(types);
    let typed: Vec<&Type> = types.iter().copied().filter(|ty| !ty.is_dynamic()).collect();
    let (first, has_untyped) = match typed.first() {
        Some(first) if types.len() > 1 => (*first, typed.len() < types.len()),
        _ => return types.first().copied().cloned(),
    };
    if !first.is_primitive() && typed.iter().all(|ty| ty.kind_name() == first.kind_name()) {
        return if has_untyped { Some(Type::Dynamic) } else { unify_one_kind(&types) };
    }
    let all_are = |kinds: [&str; 2]| typed.iter().all(|ty| kinds.contains(&ty.kind_name()));
    let any_is = |kind: &str| typed.iter().any(|ty| ty.kind_name() == kind);
    if any_is("object") && any_is("tuple") {
        return None;
    }
    let mixed = !has_untyped && (all_are(["map", "object"]) || all_are(["list", "tuple"]));
    mixed.then(|| unify_structures_with_collections(&types)).flatten().or_else(|| choose_among(&types))
}

fn distinct<'a>(types: impl IntoIterator<Item = &'a Type>) -> Vec<&'a Type> {
    let mut types: Vec<&Type> = types.into_iter().collect();
    types.dedup();
    if types.len() > 2 {
        let mut seen = HashSet::new();
        types.retain(|ty| seen.insert(*ty));
    }
    types
}

fn unify_one_kind(types: &[&Type]) -> Option<Type> {
    let first = types[0];
    if !types.iter().all(|ty| ty.has_shape_of(first)) {
        return as_collection(types);
    }
    let columns = (0..first.children().len()).map(|index| unify_all(types.iter().map(|ty| &ty.children()[index])));
    let mut members = columns.collect::<Option<Vec<_>>>()?;
    let common = match first {
        Type::Object(object) => object.with_types(members.into()),
        Type::Tuple(_) => Type::tuple(members),
        _ => return accepted(first.with_element(members.pop()?), types),
    };
    accepted(common, types).or_else(|| as_collection(types))
}

/// The list that holds any of these tuples, or the map that holds any of these objects.
fn as_collection(types: &[&Type]) -> Option<Type> {
    let element = unify_all(types.iter().flat_map(|ty| ty.children()))?;
    accepted(if matches!(types[0], Type::Object(_)) { Type::map(element) } else { Type::list(element) }, types)
}

fn unify_structures_with_collections(types: &[&Type]) -> Option<Type> {
    let (collections, structures): (Vec<&Type>, Vec<&Type>) = types.iter().partition(|ty| ty.is_collection());
    let merged = as_collection(&structures)?;
    unify_all(collections.into_iter().chain([&merged])).filter(Type::is_collection)
}

fn accepted(candidate: Type, types: &[&Type]) -> Option<Type> {
    types.iter().all(|ty| can_convert(ty, &candidate)).then_some(candidate)
}

/// The most general of the given types that all the others convert to.
fn choose_among(types: &[&Type]) -> Option<Type> {
    let candidates: Vec<Type> = types.iter().filter_map(|ty| accepted((*ty).clone(), types)).collect();
    let is_best = |ty: &&Type| !candidates.iter().any(|other| preference(other, ty) == Ordering::Less);
    candidates.iter().find(is_best).cloned()
}

/// `Less` if `a` is the more general, `Equal` if neither is.
fn preference(a: &Type, b: &Type) -> Ordering {
    let rank = |ty: &Type| match ty {
        Type::String | Type::List(_) | Type::Map(_) => 0,
        Type::Number | Type::Bool | Type::Tuple(_) | Type::Object(_) => 1,
        Type::Set(_) => 2,
        Type::Dynamic => 3,
    };
    if !a.has_shape_of(b) {
        return rank(a).cmp(&rank(b));
    }
    let mut opinions =
        a.children().iter().zip(b.children()).map(|(a, b)| preference(a, b)).filter(|order| order.is_ne());
    opinions.next().filter(|first| opinions.all(|order| order == *first)).unwrap_or(Ordering::Equal)
}
