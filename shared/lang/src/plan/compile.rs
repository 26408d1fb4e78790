//! Sorts a body's items into the schema's attributes and blocks, and refuses the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_value::{Str, Type, Value};

use super::{BlockPlan, BodyPlan, Dynamic, NestedPlan};
use crate::body::Item;
use crate::reader::{blocks_of, duplicate_argument, missing_argument, unsupported};
use crate::schema::{self, NestedBlock, Nesting};
use crate::{Block, Body, BodyReader, Diagnostic, Diagnostics, Expr};

impl BodyPlan {
    /// The plan leaves out whatever the diagnostics refuse.
    pub fn compile(body: &Body, schema: &Arc<schema::Block>) -> (BodyPlan, Diagnostics) {
        let mut diagnostics = Diagnostics::default();
        (BodyPlan::of(body, schema, &mut diagnostics), diagnostics)
    }

    fn of(body: &Body, schema: &Arc<schema::Block>, diagnostics: &mut Diagnostics) -> BodyPlan {
        let attributes = BTreeMap::new();
        let blocks = BTreeMap::new();
        let mut plan = BodyPlan { schema: schema.clone(), span: body.span(), attributes, blocks };
        body.items.iter().for_each(|item| plan.add(item, diagnostics));
        for attribute in plan.attributes.values().filter(|attribute| plan.blocks.contains_key(&attribute.name)) {
            let detail = format!("{:?} is set both as an argument and with blocks.", attribute.name);
            diagnostics.push(Diagnostic::error("Unsupported argument", detail).at(attribute.name_span));
        }
        let is_missing = |name: &Str| !plan.attributes.contains_key(name) && !plan.blocks.contains_key(name);
        let missing = schema.attributes.iter().filter(|(name, attribute)| attribute.required && is_missing(name));
        diagnostics.extend(missing.map(|(name, _)| missing_argument(name, body)));
        plan
    }

    fn add(&mut self, item: &Item, diagnostics: &mut Diagnostics) {
        let name = item.name();
        match item {
            Item::Attribute(attribute) | Item::Property(attribute) if self.schema.attributes.contains_key(name) => {
                if self.attributes.insert(name.clone(), attribute.clone()).is_some() {
                    diagnostics.push(duplicate_argument(attribute));
                }
            }
            Item::Attribute(_) => diagnostics.push(self.unsupported(item)),
            _ if name == "dynamic" => {
                for block in blocks_of(item, &["type"], diagnostics) {
                    self.add_dynamic(&block, diagnostics);
                }
            }
            _ => match self.nested(name) {
                Some(nested) => nested.add_static(item, diagnostics),
                None => diagnostics.push(self.unsupported(item)),
            },
        }
    }

    fn add_dynamic(&mut self, block: &Block, diagnostics: &mut Diagnostics) {
        let kind = &block.labels[0];
        match self.nested(&kind.text) {
            Some(nested) => nested.add_dynamic(block, diagnostics),
            None => {
                let generated = Block { kind: kind.text.clone(), header: kind.span, ..block.clone() };
                diagnostics.push(self.unsupported(&Item::Block(generated)));
            }
        }
    }

    fn nested(&mut self, kind: &Str) -> Option<&mut NestedPlan> {
        if !self.blocks.contains_key(kind) {
            let declared = self.schema.blocks.get(kind).cloned();
            let schema = declared.or_else(|| attribute_as_blocks(self.schema.attributes.get(kind)?))?;
            self.blocks.insert(kind.clone(), NestedPlan { schema, blocks: Vec::new() });
        }
        self.blocks.get_mut(kind)
    }

    fn unsupported(&self, item: &Item) -> Diagnostic {
        let attributes: Vec<&str> = self.schema.attributes.keys().map(Str::as_str).collect();
        unsupported(item, &attributes, &self.schema.blocks.keys().map(Str::as_str).collect::<Vec<_>>())
    }
}

impl NestedPlan {
    fn add_static(&mut self, item: &Item, diagnostics: &mut Diagnostics) {
        let label_names: &[&str] = if self.schema.nesting == Nesting::Map { &["key"] } else { &[] };
        for block in blocks_of(item, label_names, diagnostics) {
            let label = block.labels.first().map(|label| Expr::literal(Value::from(label.text.clone()), label.span));
            let body = BodyPlan::of(&block.body, &self.schema.block, diagnostics);
            self.blocks.push(BlockPlan { header: block.header, label, dynamic: None, body });
        }
    }

    fn add_dynamic(&mut self, block: &Block, diagnostics: &mut Diagnostics) {
        let mut reader = BodyReader::new(&block.body);
        let for_each = reader.required("for_each");
        let iterator = reader.attribute("iterator").map_or(Ok(block.labels[0].text.clone()), |iterator| {
            let error = || Diagnostic::error("Invalid dynamic iterator name", "A single bare name is required.");
            iterator.expr.as_keyword().ok_or_else(|| error().at(iterator.expr.span()))
        });
        let labels = if self.schema.nesting == Nesting::Map { reader.required("labels") } else { None };
        let label = labels.map(|labels| match labels.expr.as_list() {
            Some([label]) => Ok(label.clone()),
            _ => Err(Diagnostic::error("Invalid dynamic block labels", "One label is required.").at(labels.span())),
        });
        let content = reader.block("content", &[]).ok_or_else(|| {
            Diagnostic::error("Missing dynamic content block", "A dynamic block needs one.").at(block.body.span())
        });
        reader.finish(diagnostics);
        let found =
            (for_each, diagnostics.keep(iterator), diagnostics.keep(label.transpose()), diagnostics.keep(content));
        let (Some(for_each), Some(iterator), Some(label), Some(content)) = found else { return };
        let (body, mistakes) = BodyPlan::compile(&content.body, &self.schema.block);
        let dynamic = Some(Dynamic { for_each: for_each.expr.clone(), iterator, mistakes });
        self.blocks.push(BlockPlan { header: block.header, label, dynamic, body });
    }
}

/// The older SDK lets a list or set of objects be written as blocks, in which every argument is optional.
fn attribute_as_blocks(attribute: &schema::Attribute) -> Option<NestedBlock> {
    let (nesting, element) = match &attribute.ty {
        _ if attribute.nested.is_some() => return None,
        Type::List(element) => (Nesting::List, element),
        Type::Set(element) => (Nesting::Set, element),
        _ => return None,
    };
    let fields = element.as_object()?.iter().map(|(name, ty)| (name.clone(), schema::Attribute::optional(ty.clone())));
    Some(NestedBlock::new(nesting, schema::Block::new(fields, [])))
}
