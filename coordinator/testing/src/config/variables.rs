//! The variables of a test, and the scope of the test file's own expressions.
//!
//! In falling precedence, a variable has the value of the run's `variables` block, of the file's, of the command's
//! flags and files, of the file's `variable` block, or of the module's default. No expression of a run's block sees that
//! block. The file's block is evaluated only as far as it is used, since it may name runs that are yet to come.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use hectare_config::{Module, Variable, VariableSource, read_test_variables};
use hectare_lang::functions::{CallError, Host};
use hectare_lang::{
    Attribute, BodyReader, Diagnostic, Expr, Scope, Sources, Span, Traversal, evaluate, evaluate_constant, load_file,
};
use hectare_model::{InputValue, Variables};
use hectare_run::EarlyHost;
use hectare_value::{Marks, Str, Value};

use crate::file::{Dialect, TestFile};
use crate::host::{Result, TestHost};

/// How many of the file's variables may rest on each other in a row.
const MAX_DEPTH: usize = 50;

/// All that lies below a run's own `variables` block.
pub struct FileVariables<'a> {
    module: &'a Module,
    attributes: BTreeMap<Str, &'a Attribute>,
    /// What the command and the file's `variable` blocks give.
    given: BTreeMap<Str, Value>,
    runs: Value,
    host: EarlyHost<'a>,
    evaluated: RefCell<BTreeMap<Str, Value>>,
    /// The attributes that are being evaluated. One that is named again has the value that lies below it.
    pending: RefCell<BTreeSet<Str>>,
    has_read_default: Cell<bool>,
}

/// What a test file's own expressions can name: `var`, and `run` for the outputs of earlier runs.
#[derive(Clone, Copy)]
pub struct TestScope<'a> {
    pub file: &'a FileVariables<'a>,
    /// The values of the run's `variables` block, where the expression sees them.
    pub run: &'a Variables,
}

/// What a file's runs hand on to its later ones.
#[derive(Default)]
pub struct Earlier {
    /// The outputs of each run.
    pub outputs: BTreeMap<Str, Value>,
    /// The file's variables that have been evaluated, so that `uuid()` in one is the same for all runs.
    pub variables: BTreeMap<Str, Value>,
}

impl<'a> FileVariables<'a> {
    pub fn new(
        module: &'a Module,
        file: &'a TestFile,
        given: BTreeMap<Str, Value>,
        earlier: &Earlier,
        host: EarlyHost<'a>,
    ) -> FileVariables<'a> {
        FileVariables {
            module,
            attributes: file.variables.iter().map(|attribute| (attribute.name.clone(), attribute)).collect(),
            given,
            runs: Value::object(earlier.outputs.clone()),
            host,
            evaluated: earlier.variables.clone().into(),
            pending: RefCell::default(),
            has_read_default: Cell::new(false),
        }
    }

    pub fn evaluate_block(&self, attributes: &[Attribute]) -> Result<Variables> {
        let scope = TestScope { file: self, run: &Variables::new() };
        let input = |it: &Attribute| {
            Ok((it.name.clone(), InputValue { value: scope.known(&it.expr)?, span: Some(it.expr.span()) }))
        };
        attributes.iter().map(input).collect()
    }

    /// The values that hold for later runs too. With another module, one that rests on a default might not.
    pub fn lasting(&self) -> BTreeMap<Str, Value> {
        if self.has_read_default.get() { BTreeMap::new() } else { self.evaluated.borrow().clone() }
    }

    fn input(&self, name: &Str) -> Result<Option<InputValue>> {
        let Some(attribute) = self.attributes.get(name).filter(|_| !self.pending.borrow().contains(name)) else {
            return Ok(None);
        };
        let evaluated = self.evaluated.borrow().get(name).cloned();
        let value = evaluated.map_or_else(|| self.evaluate(attribute), Ok)?;
        Ok(Some(InputValue { value, span: Some(attribute.expr.span()) }))
    }

    fn evaluate(&self, attribute: &Attribute) -> Result<Value> {
        if self.pending.borrow().len() >= MAX_DEPTH {
            let detail = format!("More than the limit of {MAX_DEPTH} variables rest on each other in a row.");
            return Err(Diagnostic::error("Variables nested too deep", detail).at(attribute.name_span).into());
        }
        self.pending.borrow_mut().insert(attribute.name.clone());
        let value = TestScope { file: self, run: &Variables::new() }.known(&attribute.expr);
        self.pending.borrow_mut().remove(&attribute.name);
        value.inspect(|value| drop(self.evaluated.borrow_mut().insert(attribute.name.clone(), value.clone())))
    }

    fn default(&self, name: &Str) -> Option<Value> {
        let variable = self.module.variables.get(name)?;
        self.has_read_default.set(true);
        Some(variable.default.as_ref()?.with_marks(declared_marks(variable)))
    }
}

impl TestScope<'_> {
    /// What the two `variables` blocks give the module.
    pub fn inputs(&self) -> Result<Variables> {
        let input = |name: &Str| self.input(name).map(|input| Some((name.clone(), input?))).transpose();
        self.file.module.variables.keys().filter_map(input).collect()
    }

    /// `var` and `run` for expressions that the engine evaluates in the module: assertions and provider blocks.
    pub fn names_for<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<BTreeMap<Str, Value>> {
        let mut named = BTreeMap::new();
        for expr in exprs {
            expr.traversals(&mut |traversal| {
                let name = traversal.attr(0).filter(|_| traversal.root == "var");
                named.extend(name.map(|name| (name.clone(), traversal.span)));
            });
        }
        let variables = named.into_iter().map(|(name, span)| Ok((name.clone(), self.as_module_sees(&name, span)?)));
        let variables = Value::object(variables.collect::<Result<Vec<_>>>()?);
        Ok([("var".into(), variables), ("run".into(), self.file.runs.clone())].into())
    }

    pub fn known(&self, expr: &Expr) -> Result<Value> {
        let value = evaluate(expr, self)?;
        if value.is_wholly_known() {
            return Ok(value);
        }
        let detail = "It rests on an output that an earlier run has only planned.";
        let unknown = Diagnostic::error("Reference to unknown value", detail).at(expr.span());
        Err(unknown.hint("give that run `command = apply`").into())
    }

    fn as_module_sees(&self, name: &Str, span: Span) -> Result<Value> {
        let given = self.given(name)?;
        let Some(variable) = self.file.module.variables.get(name) else {
            return given.ok_or_else(|| unavailable(span).into());
        };
        // The plan reports a value that is missing or unsuitable.
        let value = variable.final_value(given).unwrap_or_else(|_| Value::dynamic());
        Ok(value.with_marks(declared_marks(variable)))
    }

    fn input(&self, name: &Str) -> Result<Option<InputValue>> {
        self.run.get(name).map_or_else(|| self.file.input(name), |input| Ok(Some(input.clone())))
    }

    fn given(&self, name: &Str) -> Result<Option<Value>> {
        Ok(self.input(name)?.map(|input| input.value).or_else(|| self.file.given.get(name).cloned()))
    }
}

impl Scope for TestScope<'_> {
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        match (traversal.root.as_str(), traversal.attr(0)) {
            ("run", _) => Ok((self.file.runs.clone(), 0)),
            ("var", Some(name)) => match self.given(name) {
                Ok(given) => given.or_else(|| self.file.default(name)).map(|value| (value, 1)).ok_or(None),
                Err(errors) => Err(errors.into_iter().next()),
            },
            _ => Err(None),
        }
        .map_err(|cause| cause.unwrap_or_else(|| unavailable(traversal.span)))
    }

    fn host(&self) -> &dyn Host {
        &self.file.host
    }

    fn call_provider(&self, _: &str, _: &str, _: Vec<Value>) -> Result<Value, CallError> {
        Err(CallError::new("in a test file, only assertions can call a provider's function"))
    }
}

fn unavailable(span: Span) -> Diagnostic {
    let detail = "Here a test file can name only variables that have a value, and the outputs of earlier runs.";
    Diagnostic::error("Invalid reference", detail).at(span)
}

fn declared_marks(variable: &Variable) -> Marks {
    let declared = [(variable.sensitive, Marks::SENSITIVE), (variable.ephemeral, Marks::EPHEMERAL)];
    declared.into_iter().filter_map(|(is_declared, mark)| is_declared.then_some(mark)).collect()
}

/// The test folder's variable files win over all that the command is given. In Terraform's dialect they reach only the
/// tests in that folder.
pub fn given_for(host: &dyn TestHost, path: &str, dialect: Dialect) -> Result<Vec<VariableSource>> {
    let mut given = host.variables()?;
    if path.contains('/') || dialect == Dialect::OpenTofu {
        given.extend(host.test_folder_variables()?);
    }
    Ok(given)
}

/// Whether only OpenTofu's dialect gives this test the test folder's variable files.
pub fn misses_folder_variables(host: &dyn TestHost, path: &str) -> Result<bool> {
    Ok(!path.contains('/') && !host.test_folder_variables()?.is_empty())
}

/// A source's values as they stand, for the variables that nothing declares. Mistakes in a file are reported when the
/// module's variables are read.
pub fn untyped_values(source: &VariableSource) -> Vec<(Str, Value)> {
    match source {
        VariableSource::Environment { name, text } => vec![(Str::new(name), Value::string(text))],
        VariableSource::File { name, bytes } => {
            let (body, mut mistakes) = load_file(&mut Sources::default(), name, bytes.clone());
            let attributes = BodyReader::new(&body).all_attributes(&mut mistakes).into_iter();
            attributes.filter_map(|it| Some((it.name.clone(), evaluate_constant(&it.expr).ok()?))).collect()
        }
        VariableSource::Flag { .. } | VariableSource::Values(_) => Vec::new(),
    }
}

/// The values of the file's `variable` blocks.
pub fn declared_variables(file: &TestFile, given: Vec<VariableSource>, sources: &mut Sources) -> Result<Variables> {
    if file.declarations.is_empty() {
        return Ok(Variables::new());
    }
    let (module, mut values) = read_test_variables(&file.declarations, given, sources)?;
    let mut settled = Variables::new();
    for (name, variable) in &module.variables {
        let value = variable.final_value(values.remove(name).map(|input| input.value)).map_err(|problem| {
            let detail = format!("The test file cannot use var.{name}: {problem}.");
            Diagnostic::error("Invalid value for input variable", detail).at(variable.span)
        })?;
        let marks = if variable.sensitive { Marks::SENSITIVE } else { Marks::NONE };
        settled.insert(name.clone(), InputValue { value: value.with_marks(marks), span: None });
    }
    Ok(settled)
}
