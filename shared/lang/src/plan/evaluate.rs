//! Evaluates a compiled body to an object of the schema's type.

use std::collections::BTreeSet;

use hectare_value::{Marks, Str, Type, Value};

use super::{BlockPlan, BodyPlan, Dynamic};
use crate::eval::{Evaluator, entries_of};
use crate::schema::{self, NestedBlock, Nesting};
use crate::{Attribute, Diagnostic, Diagnostics, Scope, Span};

/// One block, written out or generated.
struct Generated {
    header: Span,
    label: Str,
    value: Value,
}

impl BodyPlan {
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Diagnostics> {
        let mut evaluator = Evaluator::new(Some(scope));
        let value = evaluator.body(self, Marks::NONE);
        evaluator.finish(value)
    }
}

impl Evaluator<'_> {
    /// `marks` are those of the `for_each` that generated the block, which its arguments inherit.
    fn body(&mut self, plan: &BodyPlan, marks: Marks) -> Value {
        let mut fields = Vec::with_capacity(plan.schema.attributes.len() + plan.schema.blocks.len());
        for (name, attribute) in &plan.schema.attributes {
            let value = match (plan.attributes.get(name), plan.blocks.get(name)) {
                (Some(given), _) => self.argument(given, attribute).with_marks(marks),
                // An attribute whose `dynamic` blocks generate none is not set, which differs from being set to `[]`.
                (None, Some(nested)) => match self.blocks(name, &nested.schema, &nested.blocks, plan.span, marks) {
                    blocks if blocks.as_seq().is_some_and(|blocks| blocks.is_empty()) => {
                        Value::Null(attribute.ty.clone())
                    }
                    blocks => blocks,
                },
                (None, None) => Value::Null(attribute.ty.clone()),
            };
            fields.push((name.clone(), value));
        }
        for (name, schema) in &plan.schema.blocks {
            let written = plan.blocks.get(name).map_or(&[][..], |nested| &nested.blocks);
            fields.push((name.clone(), self.blocks(name, schema, written, plan.span, marks)));
        }
        Value::object(fields)
    }

    fn argument(&mut self, given: &Attribute, attribute: &schema::Attribute) -> Value {
        let name = &given.name;
        let value = self.value(&given.expr);
        if attribute.computed && !attribute.optional && !value.is_null() {
            let detail = format!("The provider decides the value of {name:?}, so it cannot be set.");
            self.report(Diagnostic::error("Value for unconfigurable attribute", detail).at(given.expr.span()));
        }
        attribute.convert(&value).unwrap_or_else(|problem| {
            let detail = format!("Inappropriate value for attribute {name:?}: {problem}.");
            self.fail(&given.expr, "Incorrect attribute value type", detail);
            Value::unknown(attribute.ty.clone())
        })
    }

    fn blocks(&mut self, name: &str, schema: &NestedBlock, written: &[BlockPlan], parent: Span, marks: Marks) -> Value {
        let mut generated = Vec::new();
        let mut all_known = true;
        for block in written {
            all_known &= match &block.dynamic {
                Some(dynamic) => self.expand(block, dynamic, &mut generated),
                None => self.generate(block, marks, &mut generated),
            }
            .is_some();
        }
        if !all_known {
            return placeholder(schema, written);
        }
        if let Some(error) =
            check_count(name, schema, &generated, parent).or_else(|| check_labels(name, schema, &generated))
        {
            self.report(error);
        }
        if generated.is_empty() {
            return schema.empty_value();
        }
        schema.collect(generated.into_iter().map(|block| (block.label, block.value)).collect())
    }

    /// None if the blocks are not known yet, or after an error.
    fn expand(&mut self, block: &BlockPlan, dynamic: &Dynamic, generated: &mut Vec<Generated>) -> Option<()> {
        let collection = self.iterable(&dynamic.for_each, "Invalid dynamic for_each value")?;
        if !collection.is_known() {
            self.report_mistakes(block);
            return None;
        }
        let mistakes = [&dynamic.mistakes[..], self.wrong_references_in(block.header)].concat();
        if !mistakes.is_empty() && !collection.unmark().0.children().is_empty() {
            mistakes.into_iter().for_each(|mistake| self.report(mistake));
            return None;
        }
        let marks = collection.marks();
        entries_of(&collection).try_for_each(|(key, value)| {
            let iterator = Value::object([("key".into(), key), ("value".into(), value.clone())]).with_marks(marks);
            let bound = [(dynamic.iterator.clone(), iterator)];
            self.iteration((&collection, block.header), bound, |this| this.generate(block, marks, generated))
        })
    }

    /// For a block that may yet be generated, with all the blocks inside it.
    fn report_mistakes(&mut self, block: &BlockPlan) {
        block.dynamic.iter().flat_map(|dynamic| &dynamic.mistakes).for_each(|mistake| self.report(mistake.clone()));
        block.body.blocks.values().flat_map(|nested| &nested.blocks).for_each(|inner| self.report_mistakes(inner));
    }

    fn generate(&mut self, block: &BlockPlan, marks: Marks, generated: &mut Vec<Generated>) -> Option<()> {
        let label = match &block.label {
            Some(expr) => match hectare_value::convert(&self.checked(expr)?, &Type::String) {
                Ok(Value::String(label)) => label,
                _ => {
                    self.fail(expr, "Invalid dynamic block label", "A label is a known string that is not sensitive.");
                    return None;
                }
            },
            None => Str::default(),
        };
        let value = self.succeeding(|this| this.body(&block.body, marks))?;
        generated.push(Generated { header: block.header, label, value });
        Some(())
    }
}

/// For blocks that are not known yet. Providers expect a single one to be there, with its arguments unknown.
fn placeholder(schema: &NestedBlock, written: &[BlockPlan]) -> Value {
    let (Nesting::Single | Nesting::Group, [BlockPlan { body, .. }]) = (schema.nesting, written) else {
        return Value::unknown(schema.implied_type());
    };
    let empty = schema.block.empty_value();
    let members = empty.as_entries().into_iter().flatten().map(|(name, absent)| match body.blocks.get(name) {
        Some(inner) if !inner.blocks.is_empty() => placeholder(&inner.schema, &inner.blocks),
        _ if body.attributes.contains_key(name) => Value::unknown(absent.ty()),
        _ => absent.clone(),
    });
    empty.with_children(members.collect())
}

fn check_count(name: &str, schema: &NestedBlock, blocks: &[Generated], parent: Span) -> Option<Diagnostic> {
    let (least, most) = match (schema.nesting, schema.max_items) {
        (Nesting::Single | Nesting::Group, _) => (schema.min_items, 1),
        (Nesting::Map, _) => return None,
        (_, 0) => (schema.min_items, usize::MAX),
        (_, most) => (schema.min_items, most),
    };
    if blocks.len() < least {
        let detail = format!("At least {least} {name:?} block(s) must be given.");
        return Some(Diagnostic::error(format!("Insufficient {name} blocks"), detail).at(parent));
    }
    blocks.get(most).map(|extra| {
        let detail = format!("No more than {most} {name:?} block(s) may be given.");
        Diagnostic::error(format!("Too many {name} blocks"), detail).at(extra.header)
    })
}

fn check_labels(name: &str, schema: &NestedBlock, blocks: &[Generated]) -> Option<Diagnostic> {
    let mut seen = BTreeSet::new();
    let repeated = blocks.iter().find(|block| schema.nesting == Nesting::Map && !seen.insert(&block.label))?;
    let detail = format!("Another {name} block has the label {:?}.", repeated.label);
    Some(Diagnostic::error(format!("Duplicate {name} block"), detail).at(repeated.header))
}
