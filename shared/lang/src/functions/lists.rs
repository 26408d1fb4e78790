//! Functions of lists and tuples.

use hectare_value::{Bound, Marks, Refinements, Type, Value, convert, unify};

use super::call::{Call, CallError, Function, FunctionResult, any, check_element_count, number, param};
use super::strings::grapheme_count;
use crate::cache::is_large;

pub(super) fn functions() -> Vec<Function> {
    let list = |name| param(name, Type::list(Type::Dynamic));
    let strings = || Type::list(Type::String);
    let truths = || [param("list", Type::list(Type::Bool))];
    let candidates = || any("vals").null().unknown().untyped();
    vec![
        Function::new("alltrue", truths(), Type::Bool, alltrue),
        Function::new("anytrue", truths(), Type::Bool, anytrue),
        Function::new(
            "chunklist",
            [list("list").marked(), number("size").marked()],
            Type::list(Type::list(Type::Dynamic)),
            chunklist,
        )
        .typed_by(|call| Ok(Type::list(call.args[0].ty()))),
        Function::new("coalesce", [], Type::Dynamic, coalesce).variadic(candidates()).typed_by(coalesce_type),
        Function::new("coalescelist", [], Type::Dynamic, coalescelist).variadic(candidates()),
        Function::new("compact", [param("list", strings()).wholly_known()], strings(), compact),
        Function::new("concat", [], Type::Dynamic, concat).variadic(any("seqs").marked().unknown()),
        Function::new("contains", [any("list"), any("value").null().untyped()], Type::Dynamic, contains)
            .typed_by(|_| Ok(Type::Bool))
            .lookup(),
        Function::new("distinct", [list("list").wholly_known()], Type::list(Type::Dynamic), distinct)
            .typed_by(first_type),
        Function::new("element", [any("list").marked(), number("index")], Type::Dynamic, element)
            .typed_by(element_type)
            .lookup()
            .nullable(),
        Function::new("flatten", [any("list").marked()], Type::Dynamic, flatten),
        Function::new("index", [any("list"), any("value")], Type::Dynamic, index)
            .typed_by(|_| Ok(Type::Number))
            .lookup(),
        Function::new("length", [any("value").unknown().untyped().marked()], Type::Number, length).lookup(),
        Function::new(
            "matchkeys",
            [list("values"), list("keys"), list("searchset")],
            Type::list(Type::Dynamic),
            matchkeys,
        )
        .typed_by(first_type),
        Function::new("one", [any("list")], Type::Dynamic, one).typed_by(one_type).nullable(),
        Function::new("reverse", [any("list").marked()], Type::Dynamic, reverse).typed_by(reverse_type),
        Function::new(
            "slice",
            [any("list").marked(), number("start_index"), number("end_index")],
            Type::Dynamic,
            slice,
        )
        .typed_by(slice_type),
        Function::new("sort", [param("list", strings()).unknown()], strings(), sort),
    ]
}

fn first_type(call: &Call<'_>) -> Result<Type, CallError> {
    Ok(call.args[0].ty())
}

/// A list if `ty` is one, else a tuple.
fn sequence(ty: &Type, elements: Vec<Value>) -> Value {
    match ty {
        Type::List(element) => Value::list(Type::clone(element), elements),
        _ => Value::tuple(elements),
    }
}

pub(super) fn has_known_length(value: &Value) -> bool {
    value.is_known() && value.length_bounds().0 == value.unmark().0.children().len()
}

fn alltrue(call: &Call<'_>) -> FunctionResult {
    Ok(match call.seq(0)?.iter().find(|element| element.as_bool() != Some(true)) {
        Some(Value::Unknown(_)) => call.unknown(),
        other => other.is_none().into(),
    })
}

fn anytrue(call: &Call<'_>) -> FunctionResult {
    let found = call.seq(0)?.contains(&Value::Bool(true));
    Ok(if found || call.args[0].is_wholly_known() { found.into() } else { call.unknown() })
}

fn chunklist(call: &Call<'_>) -> FunctionResult {
    let list = call.seq(0)?;
    let ty = call.args[0].ty();
    let size = usize::try_from(call.int(1)?).map_err(|_| CallError::at(1, "the size argument must be positive"))?;
    let chunks = list.chunks(if size == 0 { usize::MAX } else { size }).map(|chunk| sequence(&ty, chunk.to_vec()));
    Ok(Value::list(ty.clone(), chunks.collect()).with_marks(call.args[0].marks() | call.args[1].marks()))
}

fn coalesce_type(call: &Call<'_>) -> Result<Type, CallError> {
    call.cache.unify(&call.args).ok_or_else(|| CallError::new("all arguments must have the same type"))
}

fn coalesce(call: &Call<'_>) -> FunctionResult {
    for (index, candidate) in call.args.iter().enumerate() {
        match call.cache.convert(candidate, &call.returns).map_err(|error| CallError::at(index, error.to_string()))? {
            Value::Unknown(_) => return Ok(call.unknown()),
            Value::Null(_) => {}
            Value::String(text) if text.is_empty() && call.returns == Type::String => {}
            found => return Ok(found),
        }
    }
    Err(CallError::new("no non-null, non-empty-string arguments"))
}

fn coalescelist(call: &Call<'_>) -> FunctionResult {
    let mut known = call.args.iter().take_while(|list| list.is_known());
    if let Some(index) = known.position(|list| !matches!(list.type_ref(), Type::List(_) | Type::Tuple(_))) {
        return Err(CallError::at(index, "coalescelist arguments must be lists or tuples"));
    }
    match call.args.iter().find(|list| !list.is_known() || !list.children().is_empty()) {
        Some(Value::Unknown(_)) => Ok(Value::dynamic()),
        Some(list) => Ok(list.clone()),
        None => Err(CallError::new("no non-null arguments")),
    }
}

fn compact(call: &Call<'_>) -> FunctionResult {
    let kept = call.seq(0)?.iter().filter(|element| element.as_str().is_some_and(|text| !text.is_empty()));
    Ok(Value::list(Type::String, kept.cloned().collect()))
}

fn concat(call: &Call<'_>) -> FunctionResult {
    if call.args.is_empty() {
        return Err(CallError::new("at least one argument is required"));
    }
    let marks: Marks = call.args.iter().map(Value::marks).collect();
    let are_lists = call.args.iter().all(|list| matches!(list.type_ref(), Type::List(_)));
    let list_type = are_lists.then(|| unify(&call.args.iter().map(Value::ty).collect::<Vec<_>>())).flatten();
    if let Some(index) = call.args.iter().position(|list| !matches!(list.type_ref(), Type::List(_) | Type::Tuple(_))) {
        let got = call.args[index].type_ref().friendly_name();
        return Err(CallError::at(index, format!("all arguments must be lists or tuples; got {got}")));
    }
    if !call.args.iter().all(Value::is_known) {
        return Ok(Value::unknown(list_type.unwrap_or_else(|| concatenated_tuple_type(&call.args))));
    }
    check_element_count(call.args.iter().map(|list| list.length_bounds().0).sum())?;
    let ty = list_type.unwrap_or(Type::Dynamic);
    let mut elements = Vec::new();
    for index in 0..call.args.len() {
        let converted = convert(call.bare(index), &ty).map_err(|error| CallError::at(index, error.to_string()))?;
        elements.extend_from_slice(converted.children());
    }
    Ok(sequence(&ty, elements).with_marks(marks))
}

fn concatenated_tuple_type(lists: &[Value]) -> Type {
    let mut members = Vec::new();
    for list in lists {
        match (list.unmark().0, list.type_ref()) {
            (_, Type::Tuple(types)) => members.extend_from_slice(types),
            (Value::List(elements), _) => members.extend(elements.iter().map(Value::ty)),
            _ => return Type::Dynamic,
        }
    }
    Type::tuple(members)
}

fn contains(call: &Call<'_>) -> FunctionResult {
    let elements = call.seq(0)?;
    let wanted = &call.args[1];
    if wanted.is_null() && !wanted.type_ref().is_dynamic() && !call.host.is_later_release() {
        return Err(CallError::at(1, "argument must not be null before Terraform 1.16 and OpenTofu 1.13"));
    }
    if matches!(call.args[0], Value::Set(_)) && !wanted.is_null() && call.args.iter().all(Value::is_wholly_known) {
        return Ok(elements.set_contains(wanted).into());
    }
    Ok(match first_equal(call) {
        Some(_) => true.into(),
        None if first_undecided(call, elements.len()).is_some() => call.unknown(),
        None => false.into(),
    })
}

/// The first element of the first argument that certainly equals the second.
fn first_equal(call: &Call<'_>) -> Option<usize> {
    let wanted = &call.args[1];
    match &call.args[0] {
        sequence if is_large(sequence) => call.cache.positions(sequence).of_equals(wanted).first().copied(),
        sequence => sequence.children().iter().position(|element| element.try_equals(wanted) == Some(true)),
    }
}

/// The first element before `end` that may turn out to equal the second argument.
fn first_undecided(call: &Call<'_>, end: usize) -> Option<usize> {
    let sequence = &call.args[0];
    let wanted = &call.args[1];
    let is_undecided = |position: &usize| sequence.children()[*position].try_equals(wanted).is_none();
    if is_large(sequence) && wanted.is_wholly_known() {
        let positions = call.cache.positions(sequence);
        return positions.unknown.iter().copied().take_while(|position| *position < end).find(is_undecided);
    }
    (0..end).find(is_undecided)
}

fn distinct(call: &Call<'_>) -> FunctionResult {
    let mut seen = std::collections::HashSet::new();
    let first_of_each = call.seq(0)?.iter().filter(|element| seen.insert(*element));
    Ok(sequence(&call.returns, first_of_each.cloned().collect()))
}

fn wrapped_index(call: &Call<'_>, length: usize) -> Result<usize, CallError> {
    let index = call.int(1)?.checked_rem_euclid(length as i64);
    index.map(|index| index as usize).ok_or_else(|| CallError::new("cannot use element function with an empty list"))
}

fn element_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[0].type_ref() {
        Type::List(element) => Ok(Type::clone(element)),
        Type::Tuple(_) if !call.args[1].is_known() => Ok(Type::Dynamic),
        Type::Tuple(types) => Ok(types[wrapped_index(call, types.len())?].clone()),
        other => Err(CallError::at(0, format!("cannot read elements from {}", other.friendly_name()))),
    }
}

fn element(call: &Call<'_>) -> FunctionResult {
    let elements = call.seq(0)?;
    Ok(elements[wrapped_index(call, elements.len())?].with_marks(call.args[0].marks()))
}

fn flatten(call: &Call<'_>) -> FunctionResult {
    call.seq(0).map_err(|_| CallError::at(0, "can only flatten lists, sets and tuples"))?;
    let mut flat = Vec::new();
    let mut marks = Marks::NONE;
    let is_known = flatten_into(&call.args[0], &mut flat, &mut marks)?;
    Ok(if is_known { Value::tuple(flat) } else { Value::dynamic() }.with_marks(marks))
}

/// Returns whether the shape of the result is known.
fn flatten_into(value: &Value, flat: &mut Vec<Value>, marks: &mut Marks) -> Result<bool, CallError> {
    let bare = value.unmark().0;
    let may_be_sequence = |ty: &Type| matches!(ty, Type::Dynamic | Type::List(_) | Type::Set(_) | Type::Tuple(_));
    if bare.as_seq().is_none() && (bare.is_known() || !may_be_sequence(bare.type_ref())) {
        flat.push(value.clone());
        return check_element_count(flat.len()).map(|()| true);
    }
    *marks |= value.marks();
    bare.children()
        .iter()
        .try_fold(has_known_length(bare), |known, element| Ok(flatten_into(element, flat, marks)? && known))
}

fn index(call: &Call<'_>) -> FunctionResult {
    let (Value::List(elements) | Value::Tuple(elements)) = &call.args[0] else {
        return Err(CallError::at(0, "argument must be a list or tuple"));
    };
    match first_equal(call) {
        found if first_undecided(call, found.unwrap_or(elements.len())).is_some() => Ok(call.unknown()),
        Some(position) => Ok(Value::Number(position.into())),
        None => Err(CallError::new("item not found")),
    }
}

fn length(call: &Call<'_>) -> FunctionResult {
    let value = call.bare(0);
    let length = match value {
        Value::String(text) => Value::Number(grapheme_count(text).into()),
        _ if value.as_seq().is_some() || value.as_entries().is_some() => value.length(),
        _ => match value.type_ref() {
            Type::Dynamic => call.unknown(),
            Type::String => {
                let min = Bound { number: grapheme_count(&value.range().prefix).into(), inclusive: true };
                Value::refined(Type::Number, Refinements { min: Some(min), ..Refinements::not_null() })
            }
            Type::Bool | Type::Number => {
                return Err(CallError::at(0, "argument must be a string, a collection type, or a structural type"));
            }
            _ => value.length(),
        },
    };
    Ok(length.with_marks(call.args[0].marks()))
}

fn matchkeys(call: &Call<'_>) -> FunctionResult {
    let mismatch = || CallError::new("keys and searchset must be of the same type");
    let common = unify(&[call.args[1].ty(), call.args[2].ty()]).ok_or_else(mismatch)?;
    let [keys, wanted] = [1, 2].map(|index| call.cache.convert(&call.args[index], &common).map_err(|_| mismatch()));
    let values = call.seq(0)?;
    let keys = keys?;
    let wanted = wanted?;
    if values.len() != keys.children().len() {
        return Err(CallError::new("length of keys and values should be equal"));
    }
    let is_decided = wanted.children().is_empty() || keys.is_wholly_known() && wanted.is_wholly_known();
    if !(values.is_empty() || is_decided && call.args[0].is_wholly_known()) {
        return Ok(call.unknown());
    }
    let matched = shared_positions(call, &keys, &wanted);
    Ok(sequence(&call.returns, matched.into_iter().map(|position| values[position].clone()).collect()))
}

/// The positions in `these` of the elements that `others` has too, in order. It goes through the shorter of the two.
pub(super) fn shared_positions(call: &Call<'_>, these: &Value, others: &Value) -> Vec<usize> {
    if these.children().len() <= others.children().len() {
        let others = call.cache.positions(others);
        return (0..these.children().len()).filter(|at| !others.of_equals(&these.children()[*at]).is_empty()).collect();
    }
    let these = call.cache.positions(these);
    let distinct: std::collections::HashSet<&Value> = others.children().iter().collect();
    let mut shared: Vec<usize> = distinct.into_iter().flat_map(|other| these.of_equals(other)).copied().collect();
    shared.sort_unstable();
    shared.dedup();
    shared
}

fn more_than_one() -> CallError {
    CallError::at(0, "must be a list, set, or tuple value with either zero or one elements")
}

fn one_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[0].type_ref() {
        Type::List(element) | Type::Set(element) => Ok(Type::clone(element)),
        Type::Tuple(types) if types.len() <= 1 => Ok(types.first().cloned().unwrap_or(Type::Dynamic)),
        _ => Err(more_than_one()),
    }
}

fn one(call: &Call<'_>) -> FunctionResult {
    match &**call.seq(0)? {
        _ if !has_known_length(&call.args[0]) => Ok(call.unknown()),
        [] => Ok(Value::Null(call.returns.clone())),
        [only] => Ok(only.clone()),
        _ => Err(more_than_one()),
    }
}

fn reverse_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[0].type_ref() {
        Type::Tuple(types) => Ok(Type::tuple(types.iter().rev().cloned())),
        Type::List(element) | Type::Set(element) => Ok(Type::List(element.clone())),
        other => Err(CallError::at(0, format!("can only reverse list or tuple values, not {}", other.friendly_name()))),
    }
}

fn reverse(call: &Call<'_>) -> FunctionResult {
    Ok(sequence(&call.returns, call.seq(0)?.iter().rev().cloned().collect()).with_marks(call.args[0].marks()))
}

fn slice_bounds(call: &Call<'_>, length: usize) -> Result<std::ops::Range<usize>, CallError> {
    let bound = |index, name| match usize::try_from(call.int(index)?) {
        Ok(bound) if bound <= length => Ok(bound),
        Ok(_) => Err(CallError::at(index, format!("{name} index must not be greater than the length of the list"))),
        Err(_) => Err(CallError::at(index, format!("{name} index must not be less than zero"))),
    };
    let start = bound(1, "start")?;
    let end = bound(2, "end")?;
    if start <= end { Ok(start..end) } else { Err(CallError::at(1, "start index must not be greater than end index")) }
}

fn slice_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[0].type_ref() {
        Type::List(_) => first_type(call),
        Type::Tuple(_) if !call.args[1..].iter().all(Value::is_known) => Ok(Type::Dynamic),
        Type::Tuple(types) => Ok(Type::tuple(types[slice_bounds(call, types.len())?].iter().cloned())),
        Type::Set(_) => {
            Err(CallError::at(0, "cannot slice a set, because its elements have no indices; convert it to a list"))
        }
        _ => Err(CallError::at(0, "must be a list or tuple value")),
    }
}

fn slice(call: &Call<'_>) -> FunctionResult {
    let elements = call.seq(0)?;
    Ok(sequence(&call.returns, elements[slice_bounds(call, elements.len())?].to_vec()).with_marks(call.args[0].marks()))
}

fn sort(call: &Call<'_>) -> FunctionResult {
    if !call.args[0].is_wholly_known() {
        return Ok(Value::refined(call.returns.clone(), Refinements { not_null: true, ..call.args[0].range() }));
    }
    let mut elements = call.seq(0)?.to_vec();
    if let Some(index) = elements.iter().position(Value::is_null) {
        return Err(CallError::at(0, format!("given list element {index} is null; a null string cannot be sorted")));
    }
    elements.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    Ok(Value::list(Type::String, elements))
}
