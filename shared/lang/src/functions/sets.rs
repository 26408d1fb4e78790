//! Functions of sets.

use hectare_value::{Marks, Type, Value, convert, unify};

use super::call::{Call, CallError, Function, FunctionResult, Param, any, check_element_count, param};
use super::lists::{has_known_length, shared_positions};

pub(super) fn functions() -> Vec<Function> {
    let set = |name| param(name, Type::set(Type::Dynamic));
    let known = |name| set(name).wholly_known();
    let operation = |name, params: Vec<Param>, body| {
        Function::new(name, params, Type::set(Type::Dynamic), body).typed_by(common_type)
    };
    vec![
        operation("setunion", vec![set("first_set")], setunion).variadic(set("other_sets")),
        operation("setintersection", vec![known("first_set")], setintersection).variadic(known("other_sets")),
        operation("setsubtract", vec![known("a"), known("b")], setsubtract),
        Function::new("setproduct", [], Type::Dynamic, setproduct)
            .variadic(any("sets").unknown().marked())
            .typed_by(product_type),
    ]
}

fn is_empty_and_untyped(set: &Value) -> bool {
    set.as_seq().is_some_and(|elements| elements.is_empty() && elements.element_type().is_dynamic())
}

fn common_type(call: &Call<'_>) -> Result<Type, CallError> {
    let typed = call.args.iter().filter(|set| !is_empty_and_untyped(set));
    let elements: Vec<Type> = typed.filter_map(|set| set.type_ref().element().cloned()).collect();
    let common = if elements.is_empty() { Some(Type::Dynamic) } else { unify(&elements) };
    common.map(Type::set).ok_or_else(|| CallError::new("given sets must all have compatible element types"))
}

fn converted_sets(call: &Call<'_>) -> Result<Vec<Value>, CallError> {
    let converted =
        |(index, set)| call.cache.convert(set, &call.returns).map_err(|error| CallError::at(index, error.to_string()));
    call.args.iter().enumerate().map(converted).collect()
}

fn result_set(call: &Call<'_>, elements: Vec<Value>) -> Value {
    Value::set(call.returns.children()[0].clone(), elements)
}

fn setunion(call: &Call<'_>) -> FunctionResult {
    Ok(result_set(call, converted_sets(call)?.iter().flat_map(Value::children).cloned().collect()))
}

fn setintersection(call: &Call<'_>) -> FunctionResult {
    let sets = converted_sets(call)?;
    let smallest = sets.iter().min_by_key(|set| set.children().len()).unwrap_or(&sets[0]);
    let narrowed = |kept: Value, other: &Value| {
        let shared = shared_positions(call, &kept, other);
        Value::tuple(shared.into_iter().map(|position| kept.children()[position].clone()).collect())
    };
    let kept = std::iter::once(smallest).chain(&sets[1..]).fold(sets[0].clone(), narrowed);
    Ok(result_set(call, kept.children().to_vec()))
}

fn setsubtract(call: &Call<'_>) -> FunctionResult {
    let sets = converted_sets(call)?;
    let unwanted = call.cache.positions(&sets[1]);
    let kept = sets[0].children().iter().filter(|element| unwanted.of_equals(element).is_empty());
    Ok(result_set(call, kept.cloned().collect()))
}

fn product_type(call: &Call<'_>) -> Result<Type, CallError> {
    if call.args.len() < 2 {
        return Err(CallError::new("at least two arguments are required"));
    }
    let member = |(index, factor): (usize, &Value)| match factor.type_ref() {
        Type::List(element) | Type::Set(element) => Ok(Type::clone(element)),
        Type::Tuple(types) if types.is_empty() => Ok(Type::Dynamic),
        Type::Tuple(types) => unify(types).ok_or_else(|| CallError::at(index, "all elements must be of the same type")),
        _ => Err(CallError::at(index, "a set or a list is required")),
    };
    let row = Type::tuple(call.args.iter().enumerate().map(member).collect::<Result<Vec<_>, _>>()?);
    let has_set = call.args.iter().any(|factor| matches!(factor.type_ref(), Type::Set(_)));
    Ok(if has_set { Type::set(row) } else { Type::list(row) })
}

fn setproduct(call: &Call<'_>) -> FunctionResult {
    let marks: Marks = call.args.iter().map(Value::marks).collect();
    if !call.args.iter().all(has_known_length) {
        return Ok(call.unknown().with_marks(marks));
    }
    let row_type = &call.returns.children()[0];
    let count = call.args.iter().fold(1usize, |count, factor| count.saturating_mul(factor.length_bounds().0));
    check_element_count(count.saturating_mul(call.args.len()))?;
    let mut rows: Vec<Vec<Value>> = vec![Vec::with_capacity(call.args.len()); count];
    let mut run = count;
    for (index, ty) in row_type.children().iter().enumerate().filter(|_| count > 0) {
        let column = call.seq(index)?.iter().map(|element| convert(element, ty)).collect::<Result<Vec<_>, _>>();
        let column = column.map_err(|error| CallError::at(index, error.to_string()))?;
        run /= column.len();
        rows.iter_mut().enumerate().for_each(|(at, row)| row.push(column[at / run % column.len()].clone()));
    }
    let rows: Vec<Value> = rows.into_iter().map(Value::tuple).collect();
    let row_type = rows.first().map_or_else(|| row_type.clone(), Value::ty);
    let product =
        if matches!(call.returns, Type::Set(_)) { Value::set(row_type, rows) } else { Value::list(row_type, rows) };
    Ok(product.with_marks(marks))
}
