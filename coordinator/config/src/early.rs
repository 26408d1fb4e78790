//! Evaluation before any plan exists, for module sources and backends: only variables, locals and paths are known.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use hectare_lang::functions::Host;
use hectare_lang::{Diagnostic, Diagnostics, Expr, Scope, Traversal, evaluate};
use hectare_model::Variables;
use hectare_value::{Marks, Str, Value};

use crate::{Config, LoadOptions, ModuleId, ModuleNode, Variable};

/// How many locals and variables may stand between a module's source and a constant.
const MAX_CHAIN: usize = 50;

/// Evaluates an expression of the root module, such as a backend's argument.
pub fn evaluate_early(
    expr: &Expr,
    config: &Config,
    variables: &Variables,
    options: &LoadOptions,
) -> Result<Value, Diagnostics> {
    Early::new(&config.modules, variables, options, Usable::UnlessBarred).evaluate(0, expr)
}

/// `var.a` or `local.a` in one module.
type Name = (ModuleId, Str, Str);

/// Which variables an expression may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usable {
    /// All but those with `const = false`.
    UnlessBarred,
    /// Those with `const = true`.
    OnlyConst,
}

pub(crate) struct Early<'a> {
    usable: Usable,
    modules: &'a [ModuleNode],
    variables: &'a Variables,
    options: &'a LoadOptions<'a>,
    known: RefCell<BTreeMap<Name, Result<Value, Diagnostic>>>,
    chain: Cell<usize>,
}

struct EarlyScope<'a> {
    early: &'a Early<'a>,
    module: ModuleId,
}

impl<'a> Early<'a> {
    pub fn new(
        modules: &'a [ModuleNode],
        variables: &'a Variables,
        options: &'a LoadOptions<'a>,
        usable: Usable,
    ) -> Self {
        Early { usable, modules, variables, options, known: RefCell::default(), chain: Cell::new(0) }
    }

    pub fn evaluate(&self, module: ModuleId, expr: &Expr) -> Result<Value, Diagnostics> {
        evaluate(expr, &EarlyScope { early: self, module })
    }

    fn named(&self, module: ModuleId, root: &Str, name: &Str) -> Result<Value, Diagnostic> {
        let key = (module, root.clone(), name.clone());
        if let Some(known) = self.known.borrow().get(&key) {
            return known.clone();
        }
        if self.chain.get() >= MAX_CHAIN {
            let detail = format!("This leads through a cycle, or more than {MAX_CHAIN} locals and variables.");
            return Err(Diagnostic::error("Reference chain too long", detail));
        }
        self.chain.set(self.chain.get() + 1);
        let value = self.compute(module, root, name);
        self.chain.set(self.chain.get() - 1);
        self.known.borrow_mut().insert(key, value.clone());
        value
    }

    fn compute(&self, id: ModuleId, root: &str, name: &str) -> Result<Value, Diagnostic> {
        let node = &self.modules[id];
        let undeclared = || Diagnostic::error("Undeclared reference", format!("{root}.{name} is not declared."));
        match (root, name) {
            ("var", _) => self.variable(node, node.module.variables.get(name).ok_or_else(undeclared)?),
            ("local", _) => self.first_error(id, &node.module.locals.get(name).ok_or_else(undeclared)?.value),
            ("path", "module") => Ok(Value::from(node.directory.as_str())),
            ("path", "root") => Ok(Value::from(".")),
            ("path", "cwd") => Ok(Value::from(self.options.original_directory)),
            ("terraform" | "tofu", "workspace") => Ok(Value::from(self.options.workspace)),
            _ => Err(too_late(&format!("{root}.{name}"))),
        }
    }

    fn variable(&self, node: &ModuleNode, variable: &Variable) -> Result<Value, Diagnostic> {
        if !variable.is_const.unwrap_or(self.usable == Usable::UnlessBarred) {
            let detail = format!("var.{} is needed to load the configuration, but is not const.", variable.name);
            return Err(Diagnostic::error("Variables not allowed", detail).hint("declare it with `const = true`"));
        }
        let given = match node.parent.zip(node.path.0.last()) {
            None => self.variables.get(&variable.name).map(|input| input.value.clone()),
            Some((parent, call)) => {
                let argument = self.modules[parent].module.calls[call].arguments.get(&variable.name);
                argument.map(|argument| self.first_error(parent, &argument.value)).transpose()?
            }
        };
        let value = variable.final_value(given).map_err(|problem| {
            let detail = format!("var.{} is needed to load the configuration, but {problem}.", variable.name);
            Diagnostic::error("Invalid value for input variable", detail)
        })?;
        let value = if variable.sensitive { value.with_marks(Marks::SENSITIVE) } else { value };
        Ok(if variable.ephemeral { value.with_marks(Marks::EPHEMERAL) } else { value })
    }

    fn first_error(&self, module: ModuleId, expr: &Expr) -> Result<Value, Diagnostic> {
        self.evaluate(module, expr).map_err(|mut errors| errors.0.swap_remove(0))
    }
}

impl Scope for EarlyScope<'_> {
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        let name = traversal.attr(0).ok_or_else(|| too_late(&traversal.root))?;
        Ok((self.early.named(self.module, &traversal.root, name)?, 1))
    }

    fn host(&self) -> &dyn Host {
        self.early.options.host
    }
}

fn too_late(name: &str) -> Diagnostic {
    let detail = format!("This is needed before a plan is made, when {name} has no value yet.");
    Diagnostic::error("Value not known early enough", detail).hint("use only variables, locals and paths here")
}
