//! The one wrapper around every function: arity, conversion, nulls, unknowns and marks.

use hectare_value::{Entries, Marks, Number, Seq, Type, Value};

use super::{Host, Phase};
use crate::cache::{Cache, Operation, is_large};

/// The most elements that a function puts in a result which is not just a rearrangement of its arguments.
pub(super) const MAX_ELEMENTS: usize = 10_000_000;
/// The longest string that a function makes out of shorter ones.
pub(super) const MAX_STRING_BYTES: usize = 256 << 20;

pub struct Function {
    pub name: &'static str,
    pub params: Vec<Param>,
    pub variadic: Option<Param>,
    /// As far as it is known without the arguments.
    pub return_type: Type,
    infer_type: Option<TypeRule>,
    body: fn(&Call<'_>) -> FunctionResult,
    impure: bool,
    may_return_null: bool,
    is_lookup: bool,
}

/// By default the body sees only values that are not null, known at the top, typed, and free of marks.
pub struct Param {
    pub name: &'static str,
    pub ty: Type,
    pub allows_null: bool,
    allows_unknown: bool,
    allows_unknown_inside: bool,
    allows_untyped: bool,
    allows_marks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallError {
    /// The position of the argument at fault, if one is.
    pub argument: Option<usize>,
    /// Never holds any part of a sensitive or ephemeral value.
    pub message: String,
    /// The call needs a file that is withheld.
    pub is_withheld: bool,
}

/// What a function's body is given.
pub(super) struct Call<'a> {
    pub args: Vec<Value>,
    pub host: &'a dyn Host,
    pub cache: &'a Cache,
    /// The type that the result must have.
    pub returns: Type,
    /// Of all the arguments, including the marks that were taken off them.
    marks: Marks,
}

type TypeRule = fn(&Call<'_>) -> Result<Type, CallError>;

pub(super) type FunctionResult = Result<Value, CallError>;

impl Function {
    pub fn call(&self, args: Vec<Value>, host: &dyn Host) -> Result<Value, CallError> {
        self.compute(args, host, &Cache::default())
    }

    pub(crate) fn call_cached(&self, args: Vec<Value>, host: &dyn Host, cache: &Cache) -> FunctionResult {
        if self.impure || self.is_lookup || !args.iter().any(is_large) {
            return self.compute(args, host, cache);
        }
        cache.recall(Operation::Call(self.name), &args, || self.compute(args.clone(), host, cache))
    }

    fn compute(&self, args: Vec<Value>, host: &dyn Host, cache: &Cache) -> FunctionResult {
        self.check_arity(args.len())?;
        let marks = args.iter().map(Value::deep_marks).collect();
        let mut call = Call { args, host, cache, returns: self.return_type.clone(), marks };
        let mut lifted = Marks::NONE;
        for (index, (arg, param)) in call.args.iter_mut().zip(self.each_param()).enumerate() {
            *arg = param.admit(arg, cache).map_err(|message| CallError::at(index, message))?;
            if !param.allows_marks && arg.contains_marks() {
                lifted |= arg.deep_marks();
                *arg = cache.unmark_deep(arg);
            }
        }
        Ok(self.run(call)?.with_marks(lifted))
    }

    /// Whether two calls with the same arguments may give different results.
    pub fn is_impure(&self) -> bool {
        self.impure
    }

    /// The parameter that takes the argument at `index`.
    pub fn param(&self, index: usize) -> Option<&Param> {
        self.params.get(index).or(self.variadic.as_ref())
    }

    fn run(&self, mut call: Call<'_>) -> FunctionResult {
        if call.args.iter().zip(self.each_param()).any(|(arg, param)| param.lacks_type(arg)) {
            return Ok(Value::dynamic());
        }
        if let Some(infer_type) = self.infer_type {
            call.returns = infer_type(&call)?;
        }
        let must_wait = self.impure && !matches!(call.host.phase(), Phase::Apply { .. })
            || call.args.iter().zip(self.each_param()).any(|(arg, param)| param.lacks_value(arg));
        let result = if must_wait { call.unknown() } else { (self.body)(&call)? };
        Ok(if self.may_return_null || result.is_known() { result } else { result.refine_not_null() })
    }

    fn check_arity(&self, given: usize) -> Result<(), CallError> {
        let name = self.name;
        let wanted = self.params.len();
        match self.params.get(given) {
            Some(missing) => Err(CallError::new(format!(
                "not enough arguments: \"{name}\" expects {wanted}, and there is no value for \"{}\"",
                missing.name
            ))),
            None if given > wanted && self.variadic.is_none() => {
                Err(CallError::at(wanted, format!("too many arguments: \"{name}\" expects only {wanted}")))
            }
            None => Ok(()),
        }
    }

    fn each_param(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().chain(self.variadic.iter().cycle())
    }

    pub(super) fn new(
        name: &'static str,
        params: impl Into<Vec<Param>>,
        return_type: Type,
        body: fn(&Call<'_>) -> FunctionResult,
    ) -> Function {
        let params = params.into();
        Function {
            name,
            params,
            variadic: None,
            return_type,
            infer_type: None,
            body,
            impure: false,
            may_return_null: false,
            is_lookup: false,
        }
    }

    pub(super) fn variadic(self, param: Param) -> Function {
        Function { variadic: Some(param), ..self }
    }

    /// `infer` runs before the body, and also when arguments are unknown.
    pub(super) fn typed_by(self, infer: TypeRule) -> Function {
        Function { infer_type: Some(infer), ..self }
    }

    pub(super) fn impure(self) -> Function {
        Function { impure: true, ..self }
    }

    /// It takes no longer on a large collection than on a small one, so its results are not worth keeping.
    pub(super) fn lookup(self) -> Function {
        Function { is_lookup: true, ..self }
    }

    pub(super) fn nullable(self) -> Function {
        Function { may_return_null: true, ..self }
    }
}

pub(super) fn param(name: &'static str, ty: Type) -> Param {
    Param {
        name,
        ty,
        allows_null: false,
        allows_unknown: false,
        allows_unknown_inside: true,
        allows_untyped: false,
        allows_marks: false,
    }
}

pub(super) fn string(name: &'static str) -> Param {
    param(name, Type::String)
}

pub(super) fn number(name: &'static str) -> Param {
    param(name, Type::Number)
}

pub(super) fn any(name: &'static str) -> Param {
    param(name, Type::Dynamic)
}

impl Param {
    pub(super) fn null(self) -> Param {
        Param { allows_null: true, ..self }
    }

    pub(super) fn unknown(self) -> Param {
        Param { allows_unknown: true, ..self }
    }

    pub(super) fn wholly_known(self) -> Param {
        Param { allows_unknown_inside: false, ..self }
    }

    pub(super) fn untyped(self) -> Param {
        Param { allows_untyped: true, ..self }
    }

    /// The body sees the marks, and answers for putting them on the result. As in the peers, an unknown that the
    /// body never sees has none: it holds no secret, and is computed again once it would.
    pub(super) fn marked(self) -> Param {
        Param { allows_marks: true, ..self }
    }

    fn admit(&self, arg: &Value, cache: &Cache) -> Result<Value, String> {
        if arg.is_null() && !self.allows_null {
            return Err("argument must not be null".to_owned());
        }
        cache.convert(arg, &self.ty).map_err(|error| error.to_string())
    }

    fn lacks_type(&self, arg: &Value) -> bool {
        !self.allows_untyped && (!arg.is_known() || arg.is_null()) && arg.type_ref().is_dynamic()
    }

    fn lacks_value(&self, arg: &Value) -> bool {
        !self.allows_unknown && !arg.is_known() || !self.allows_unknown_inside && !arg.is_wholly_known()
    }
}

/// The accessors see through marks. They fail on an argument of another kind, which conversion has mostly ruled out.
impl Call<'_> {
    pub fn bare(&self, index: usize) -> &Value {
        self.args[index].unmark().0
    }

    pub fn str(&self, index: usize) -> Result<&str, CallError> {
        self.bare(index).as_str().ok_or_else(|| CallError::at(index, "string required"))
    }

    pub fn number(&self, index: usize) -> Result<&Number, CallError> {
        self.bare(index).as_number().ok_or_else(|| CallError::at(index, "number required"))
    }

    pub fn int(&self, index: usize) -> Result<i64, CallError> {
        let problem =
            || CallError::at(index, format!("value must be a whole number, between {} and {}", i64::MIN, i64::MAX));
        self.number(index)?.to_i64().ok_or_else(problem)
    }

    pub fn seq(&self, index: usize) -> Result<&Seq, CallError> {
        self.bare(index).as_seq().ok_or_else(|| CallError::at(index, "a list, set or tuple is required"))
    }

    pub fn entries(&self, index: usize) -> Result<&Entries, CallError> {
        self.bare(index).as_entries().ok_or_else(|| CallError::at(index, "a map or an object is required"))
    }

    pub fn unknown(&self) -> Value {
        Value::unknown(self.returns.clone())
    }

    pub fn has_secrets(&self) -> bool {
        !self.marks.is_empty()
    }

    /// `text` for an error message, unless it may come from a secret.
    pub fn show(&self, text: impl std::fmt::Display) -> String {
        if self.marks.is_empty() { text.to_string() } else { format!("({:?} value)", self.marks) }
    }

    pub fn quote(&self, text: &str) -> String {
        self.show(hectare_value::quote(&text[..text.floor_char_boundary(200)]))
    }
}

impl CallError {
    pub fn new(message: impl Into<String>) -> CallError {
        CallError { argument: None, message: message.into(), is_withheld: false }
    }

    pub fn at(argument: usize, message: impl Into<String>) -> CallError {
        CallError { argument: Some(argument), ..CallError::new(message) }
    }

    pub fn withheld(argument: usize, message: impl Into<String>) -> CallError {
        CallError { is_withheld: true, ..CallError::at(argument, message) }
    }
}

impl std::fmt::Display for CallError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CallError {}

impl From<hectare_value::NumberError> for CallError {
    fn from(error: hectare_value::NumberError) -> CallError {
        CallError::new(error.to_string())
    }
}

pub(super) fn check_string_size(bytes: usize) -> Result<(), CallError> {
    match bytes {
        ..=MAX_STRING_BYTES => Ok(()),
        _ => {
            Err(CallError::new(format!("the result would be longer than the limit of {} MiB", MAX_STRING_BYTES >> 20)))
        }
    }
}

pub(super) fn check_element_count(count: usize) -> Result<(), CallError> {
    match count {
        ..=MAX_ELEMENTS => Ok(()),
        _ => Err(CallError::new(format!("the result would have more than the limit of {MAX_ELEMENTS} elements"))),
    }
}
