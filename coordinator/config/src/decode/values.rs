//! `variable`, `locals` and `output` blocks.

use std::sync::Arc;

use hectare_lang::{Attribute, Block, BodyReader, Traversal, TraversalStep, evaluate_constant, type_constraint};
use hectare_value::{Constraint, Value};

use super::Decoder;
use crate::{Condition, Local, Output, Variable};

/// A module call could not set a variable with one of these names.
const RESERVED: [&str; 10] =
    ["source", "version", "providers", "count", "for_each", "depends_on", "lifecycle", "locals", "provider", "_"];

impl Decoder<'_> {
    pub(super) fn variable(&mut self, block: &Block) -> Option<()> {
        let name = self.name(&block.labels[0], "variable name");
        if RESERVED.contains(&name.as_str()) {
            let detail = format!("The name {name:?} has a meaning of its own in module blocks.");
            self.error(block.labels[0].span, "Invalid variable name", detail);
        }
        let mut reader = BodyReader::new(&block.body);
        let mut variable = Variable {
            name: name.clone(),
            span: block.header,
            constraint: self.declared_type(reader.attribute("type")),
            default: None,
            description: self.text(reader.attribute("description")),
            nullable: self.flag(reader.attribute("nullable")).unwrap_or(true),
            sensitive: self.flag(reader.attribute("sensitive")).unwrap_or(false),
            ephemeral: self.flag(reader.attribute("ephemeral")).unwrap_or(false),
            is_const: self.flag(reader.attribute("const")),
            deprecated: self.deprecation(reader.attribute("deprecated")),
            validations: self.conditions(&mut reader, "validation"),
        };
        variable.default = reader.attribute("default").and_then(|default| self.default(default, &variable));
        reader.finish(&mut self.diagnostics);
        for validation in variable.validations.iter().filter(|validation| !mentions_variable(validation, &name)) {
            let detail = format!("A validation of this variable must refer to var.{name}.");
            self.error(validation.condition.span(), "Invalid variable validation condition", detail);
        }
        self.declare("variable declaration", |module| &mut module.variables, (name, variable), |found| found.span)
    }

    fn declared_type(&mut self, attribute: Option<&Attribute>) -> Option<Constraint> {
        self.diagnostics.keep(type_constraint(&attribute?.expr))
    }

    fn default(&mut self, default: &Attribute, variable: &Variable) -> Option<Value> {
        let value = self.diagnostics.keep(evaluate_constant(&default.expr))?;
        variable.final_value(Some(value)).map_or_else(
            |problem| {
                let detail = format!("The default does not suit the variable: {problem}.");
                let span = self.overridden_variables.get(&variable.name).copied().unwrap_or(default.expr.span());
                self.refuse(span, "Invalid default value for variable", detail)
            },
            Some,
        )
    }

    fn deprecation(&mut self, attribute: Option<&Attribute>) -> Option<String> {
        self.text(attribute).filter(|message| !message.trim().is_empty())
    }

    pub(super) fn locals(&mut self, block: &Block) -> Option<()> {
        for local in self.read_locals(block) {
            let named = (local.name.clone(), local);
            self.declare("local value definition", |module| &mut module.locals, named, |found| found.span);
        }
        Some(())
    }

    pub(super) fn override_locals(&mut self, block: &Block) {
        for local in self.read_locals(block) {
            match self.module.locals.get_mut(&local.name) {
                Some(base) => *base = Arc::new(local),
                None => self.nothing_to_override(local.span, &format!("local.{}", local.name)),
            }
        }
    }

    fn read_locals(&mut self, block: &Block) -> Vec<Local> {
        let attributes = BodyReader::new(&block.body).all_attributes(&mut self.diagnostics).into_iter();
        let locals = attributes.map(|Attribute { name, name_span, expr }| {
            let label = hectare_lang::Label { text: name.clone(), span: *name_span };
            Local { name: self.name(&label, "local value name"), span: *name_span, value: expr.clone() }
        });
        locals.collect()
    }

    pub(super) fn output(&mut self, block: &Block) -> Option<()> {
        let name = self.name(&block.labels[0], "output name");
        let mut reader = BodyReader::new(&block.body);
        let value = reader.required("value").map(|value| value.expr.clone());
        let output = Output {
            name: name.clone(),
            span: block.header,
            value: value.unwrap_or_else(|| hectare_lang::Expr::literal(Value::null(), block.header)),
            constraint: self.declared_type(reader.attribute("type")),
            description: self.text(reader.attribute("description")),
            sensitive: self.flag(reader.attribute("sensitive")).unwrap_or(false),
            ephemeral: self.flag(reader.attribute("ephemeral")).unwrap_or(false),
            deprecated: self.deprecation(reader.attribute("deprecated")),
            depends_on: self.depends_on(&mut reader),
            preconditions: self.conditions(&mut reader, "precondition"),
        };
        reader.finish(&mut self.diagnostics);
        self.declare("output definition", |module| &mut module.outputs, (name, output), |found| found.span)
    }
}

fn mentions_variable(validation: &Condition, name: &str) -> bool {
    let mut found = false;
    let mut look = |traversal: &Traversal| {
        found |= traversal.root == "var"
            && traversal.steps.first().is_some_and(|step| match step {
                TraversalStep::Attr(attribute) => attribute == name,
                TraversalStep::Index(key) => key.as_str() == Some(name),
            });
    };
    validation.condition.traversals(&mut look);
    found
}
