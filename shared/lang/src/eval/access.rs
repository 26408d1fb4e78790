//! References, attributes, indexes and splats.

use hectare_value::{Refinements, Str, Type, Value, convert, quote};

use super::Evaluator;
use super::loops::Loop;
use crate::expr::Access;
use crate::{Diagnostic, Expr, Span, Traversal, TraversalStep};

impl Evaluator<'_> {
    pub(super) fn reference(&mut self, traversal: &Traversal, places: &[Span], expr: &Expr) -> Value {
        let (root, consumed) = match self.resolve(traversal) {
            Ok(found) => found,
            Err(error) => {
                self.report(error.or_at(traversal.span));
                return Value::dynamic();
            }
        };
        let value = traversal.steps.iter().enumerate().skip(consumed).try_fold(root, |value, (position, step)| {
            self.step(&value, step).map_err(|error| error.at(places.get(position).copied()))
        });
        value.unwrap_or_else(|error| self.fail_with(expr, error))
    }

    /// The last value on a reference's way, and how many steps lead to it. Nothing is reported.
    pub(super) fn as_far_as_valid(&self, traversal: &Traversal) -> Option<(Value, usize)> {
        let (mut value, mut taken) = self.resolve(traversal).ok()?;
        while let Some(Ok(next)) = traversal.steps.get(taken).map(|step| self.step(&value, step)) {
            value = next;
            taken += 1;
        }
        Some((value, taken))
    }

    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        match (self.bindings.iter().rfind(|(name, _)| *name == traversal.root), self.scope) {
            (Some((_, value)), _) => Ok((value.clone(), 0)),
            (None, Some(scope)) => scope.resolve(traversal),
            (None, None) => Err(Diagnostic::error("Variables not allowed", "A constant is required here.")),
        }
    }

    fn step(&self, source: &Value, step: &TraversalStep) -> Result<Value, Diagnostic> {
        match step {
            TraversalStep::Attr(name) => self.attribute(source, name),
            TraversalStep::Index(key) => self.index(source, key),
        }
    }

    pub(super) fn accesses(&mut self, source: &Expr, accesses: &[Access], whole: &Expr) -> Value {
        let source = self.value(source);
        self.follow(source, accesses, whole)
    }

    fn follow(&mut self, mut value: Value, accesses: &[Access], whole: &Expr) -> Value {
        for access in accesses {
            let (next, span) = match access {
                Access::Attr(name, span) => (self.attribute(&value, name), span),
                Access::Index(key, span) => {
                    let key = self.value(key);
                    (self.index(&value, &key), span)
                }
                Access::Splat(each, span) => {
                    let splat = |this: &mut Self| this.splat(&value, each, *span, whole);
                    (Ok(self.shared_loop(Loop::Splat(*span), whole, &value, splat)), span)
                }
            };
            value = next.unwrap_or_else(|error| self.fail_with(whole, error.at(*span)));
        }
        value
    }

    fn attribute(&self, source: &Value, name: &Str) -> Result<Value, Diagnostic> {
        let (bare, marks) = source.unmark();
        let unsupported = |detail: String| Diagnostic::error("Unsupported attribute", detail);
        if let Some(found) = bare.get(name) {
            return Ok(found.with_marks(marks));
        }
        if bare.is_null() {
            let detail = "This value is null, so it has no attributes.";
            return Err(Diagnostic::error("Attempt to get attribute from null value", detail));
        }
        let unknown = match bare.type_ref() {
            Type::Dynamic => Type::Dynamic,
            Type::Map(element) if !bare.is_known() => Type::clone(element),
            Type::Map(_) => {
                let detail = format!("This map does not have an element with the key {name:?}.");
                return Err(self.with_nearest(Diagnostic::error("Missing map element", detail), name, source));
            }
            Type::Object(attributes) => attributes.get(name).cloned().ok_or_else(|| {
                let error = unsupported(format!("This object does not have an attribute named {name:?}."));
                self.with_nearest(error, name, source)
            })?,
            ty if ty.is_primitive() => return Err(unsupported(format!("A {} has no attributes.", ty.kind_name()))),
            ty => {
                let error = unsupported(format!("A {} has elements, not attributes.", ty.kind_name()));
                return Err(error.hint(format!("write `[*].{name}` for that attribute of every element")));
            }
        };
        Ok(Value::unknown(unknown).with_marks(marks))
    }

    fn index(&self, source: &Value, key: &Value) -> Result<Value, Diagnostic> {
        let (bare, marks) = source.unmark();
        if bare.is_null() {
            return Err(Diagnostic::error("Attempt to index null value", "This value is null, so it has no elements."));
        }
        if key.is_null() {
            return Err(invalid_index("A null value cannot be an index."));
        }
        let element = match bare {
            _ if key.type_ref().is_dynamic() => Value::dynamic(),
            Value::Map(_) | Value::Object(_) => self.by_name(source, key)?,
            Value::List(_) | Value::Tuple(_) => by_position(bare, key)?,
            _ => match bare.type_ref() {
                Type::Dynamic => Value::dynamic(),
                Type::Map(_) | Type::Object(_) => self.by_name(source, key)?,
                Type::List(_) | Type::Tuple(_) => by_position(bare, key)?,
                Type::Set(_) => {
                    let error = invalid_index("The elements of a set have no index or key.");
                    return Err(error.hint("use `for`, or make it a list with `tolist` or `sort`"));
                }
                ty => return Err(invalid_index(format!("A {} has no elements.", ty.kind_name()))),
            },
        };
        // In the peers an object, unlike a map, does not pass on its key's marks; modules rely on that.
        let is_object =
            matches!(bare, Value::Object(_)) || matches!(bare, Value::Unknown(u) if u.ty().as_object().is_some());
        Ok(element.with_marks(if is_object { marks } else { marks | key.marks() }))
    }

    fn by_name(&self, source: &Value, key: &Value) -> Result<Value, Diagnostic> {
        let name = convert(key.unmark().0, &Type::String).map_err(unfit_key)?;
        match (source.unmark().0, name.as_str()) {
            (bare @ (Value::Map(_) | Value::Object(_)), Some(name)) => bare.get(name).cloned().ok_or_else(|| {
                if !self.may_show(key) {
                    return invalid_index("The given key does not identify an element in this collection value.");
                }
                self.with_nearest(
                    invalid_index(format!("There is no element with the key {}.", quote(name))),
                    name,
                    source,
                )
            }),
            (bare, _) => Ok(Value::unknown(bare.type_ref().element().cloned().unwrap_or(Type::Dynamic))),
        }
    }

    fn with_nearest(&self, error: Diagnostic, name: &str, source: &Value) -> Diagnostic {
        const MAX_CANDIDATES: usize = 1000;
        let names = match source {
            _ if self.speculating || self.concealing => return error,
            Value::Map(entries) | Value::Object(entries) => entries.keys(),
            Value::Unknown(unknown) => unknown.ty().as_object().map(|object| object.names()).unwrap_or_default(),
            _ => return error,
        };
        self.cache().suggester.suggest(error, name, names.iter().take(MAX_CANDIDATES))
    }

    fn splat(&mut self, source: &Value, each: &[Access], span: Span, whole: &Expr) -> Value {
        let (bare, marks) = source.unmark();
        let is_sequence = matches!(bare.type_ref(), Type::List(_) | Type::Set(_) | Type::Tuple(_));
        let result = match bare {
            Value::Null(_) if is_sequence => {
                let error = Diagnostic::error("Splat of null value", "A null list, set or tuple cannot be splatted.");
                self.fail_with(whole, error.at(span))
            }
            Value::Null(_) => Value::tuple(Vec::new()),
            Value::Unknown(_) if is_sequence => self.splat_unknown(bare, each, whole),
            Value::Tuple(items) => self.each_of(source, items, each, whole).map_or_else(Value::dynamic, Value::tuple),
            Value::List(items) | Value::Set(items) => match self.each_of(source, items, each, whole) {
                Some(results) if results.is_empty() => {
                    Value::list(self.type_after(items.element_type(), each, whole), results)
                }
                Some(results) => list_or_tuple(results),
                None => Value::dynamic(),
            },
            single => {
                let result = self.each_of(source, std::slice::from_ref(single), each, whole);
                // An unknown that may be null gives either no element or one.
                result.filter(|_| single.is_definitely_not_null()).map_or_else(Value::dynamic, Value::tuple)
            }
        };
        self.within_limits(result, whole).with_marks(marks)
    }

    fn each_of(&mut self, source: &Value, items: &[Value], each: &[Access], whole: &Expr) -> Option<Vec<Value>> {
        let results = items.iter().map(|item| {
            let follow = |this: &mut Self| this.follow(item.clone(), each, whole);
            self.iteration((source, whole.span()), [], |this| this.succeeding(follow))
        });
        results.collect()
    }

    fn splat_unknown(&mut self, source: &Value, each: &[Access], whole: &Expr) -> Value {
        let ty = source.type_ref();
        let Some(element) = ty.element() else {
            let types: Vec<Type> = ty.children().iter().map(|ty| self.type_after(ty, each, whole)).collect();
            return Value::unknown_not_null(Type::tuple(types));
        };
        Value::refined(
            Type::list(self.type_after(element, each, whole)),
            Refinements { not_null: true, ..source.range() },
        )
    }

    fn type_after(&mut self, element: &Type, each: &[Access], whole: &Expr) -> Type {
        self.follow(Value::unknown(element.clone()), each, whole).ty()
    }
}

fn by_position(source: &Value, key: &Value) -> Result<Value, Diagnostic> {
    let key = convert(key.unmark().0, &Type::Number).map_err(unfit_key)?;
    let found = match (source, key.as_number()) {
        (Value::List(items) | Value::Tuple(items), Some(index)) => {
            index.to_usize().and_then(|at| items.get(at)).cloned()
        }
        (_, index) => match (source.type_ref(), index) {
            (Type::Tuple(types), Some(index)) => {
                index.to_usize().and_then(|at| types.get(at)).cloned().map(Value::unknown)
            }
            (ty, _) => Some(Value::unknown(ty.element().cloned().unwrap_or(Type::Dynamic))),
        },
    };
    found.ok_or_else(|| {
        invalid_index(match key.as_number() {
            Some(index) if index.is_negative() || !index.is_integer() => "An index is a whole number from zero up.",
            _ => "The given index is greater than or equal to the length of the collection.",
        })
    })
}

/// Elements of one list can give results of different types only through an untyped unknown.
fn list_or_tuple(results: Vec<Value>) -> Value {
    let ty = results[0].ty();
    if results.iter().all(|result| *result.type_ref() == ty) { Value::list(ty, results) } else { Value::tuple(results) }
}

fn unfit_key(problem: hectare_value::ConvertError) -> Diagnostic {
    invalid_index(format!("The given key does not identify an element in this collection value: {problem}."))
}

fn invalid_index(detail: impl Into<String>) -> Diagnostic {
    Diagnostic::error("Invalid index", detail)
}
