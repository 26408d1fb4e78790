//! Kinds of arguments and nested blocks that several block types share.

use hectare_lang::{Attribute, Block, Body, BodyReader, Expr, Label, Traversal, evaluate_constant, is_identifier};
use hectare_value::{Str, Type, Value, convert};
use hectare_version::LanguageConstraints;

use super::Decoder;
use crate::{Condition, Repetition};

impl Decoder<'_> {
    pub(super) fn name(&mut self, label: &Label, what: &str) -> Str {
        if !is_identifier(&label.text) {
            let detail = "A name starts with a letter or underscore and holds letters, digits, underscores and dashes.";
            self.error(label.span, &format!("Invalid {what}"), detail);
        }
        label.text.clone()
    }

    /// A constant of a primitive type that is not null.
    fn constant(&mut self, expr: &Expr, ty: &Type) -> Option<Value> {
        let value = self.diagnostics.keep(evaluate_constant(expr))?;
        match convert(&value, ty) {
            Ok(value) if !value.is_null() => Some(value),
            _ => self.refuse(expr.span(), "Unsuitable value type", format!("A {} is required here.", ty.kind_name())),
        }
    }

    pub(super) fn flag(&mut self, attribute: Option<&Attribute>) -> Option<bool> {
        self.constant(&attribute?.expr, &Type::Bool)?.as_bool()
    }

    pub(super) fn text(&mut self, attribute: Option<&Attribute>) -> Option<String> {
        self.constant_text(&attribute?.expr)
    }

    pub(super) fn constant_text(&mut self, expr: &Expr) -> Option<String> {
        self.constant(expr, &Type::String)?.as_str().map(String::from)
    }

    pub(super) fn version_constraint(&mut self, expr: &Expr) -> Option<String> {
        let text = self.constant_text(expr)?;
        if LanguageConstraints::parse(&text).is_err() {
            let detail = "A constraint looks like \">= 1.2.0, < 2.0.0\" or \"~> 1.2\".";
            return self.refuse(expr.span(), "Invalid version constraint", detail);
        }
        Some(text)
    }

    /// The expression inside the quotes that JSON needs, and old modules have, around references and keywords.
    pub(super) fn unquoted(&mut self, expr: &Expr) -> Option<Expr> {
        let inner = self.diagnostics.keep(expr.unquoted())?;
        if expr.as_string().is_some() && !expr.is_json_string() {
            self.warn(expr.span(), "Quoted references are deprecated", "Remove the quotes around this.");
        }
        Some(inner)
    }

    pub(super) fn traversal(&mut self, expr: &Expr) -> Option<Traversal> {
        let detail = "A single reference is required here: names and constant keys, with no other expression.";
        self.unquoted(expr)?.as_traversal().or_else(|| self.refuse(expr.span(), "Invalid expression", detail))
    }

    /// What one of the given words stands for.
    pub(super) fn keyword<T: Copy>(&mut self, expr: &Expr, choices: &[(&str, T)]) -> Option<T> {
        let word = self.unquoted(expr)?.as_keyword().unwrap_or_default();
        choices.iter().find(|(choice, _)| word == *choice).map(|(_, meaning)| *meaning).or_else(|| {
            let words: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
            self.refuse(expr.span(), "Invalid keyword", format!("One of these is required: {}.", words.join(", ")))
        })
    }

    /// Decodes each item of a list that must be written out in brackets.
    pub(super) fn list<T>(
        &mut self,
        attribute: Option<&Attribute>,
        mut item: impl FnMut(&mut Self, &Expr) -> Option<T>,
    ) -> Vec<T> {
        let Some(Attribute { expr, name, .. }) = attribute else { return Vec::new() };
        let detail = || format!("{name} must be a list written out in brackets.");
        let items = expr.as_list().or_else(|| self.refuse(expr.span(), "Invalid expression", detail()));
        items.unwrap_or_default().iter().filter_map(|expr| item(self, expr)).collect()
    }

    pub(super) fn depends_on(&mut self, reader: &mut BodyReader) -> Vec<Traversal> {
        self.list(reader.attribute("depends_on"), Self::traversal)
    }

    /// `count`, `for_each`, or the `enabled` that the block's `lifecycle` holds.
    pub(super) fn repetition(&mut self, reader: &mut BodyReader, enabled: Option<Expr>) -> Repetition {
        let count = reader.attribute("count").map(|count| Repetition::Count(count.expr.clone()));
        let mut for_each = reader.attribute("for_each").map(|each| Repetition::ForEach(each.expr.clone()));
        let place = |given: &Option<Repetition>| given.as_ref().and_then(Repetition::expr).map(Expr::span);
        if let Some((_, ignored)) = place(&count).zip(place(&for_each)).filter(|(one, other)| one.file != other.file) {
            self.warn(ignored, "for_each has no effect", "With an override file this block has count too, which wins.");
            for_each = None;
        }
        let given: Vec<Repetition> =
            [count, for_each, enabled.map(Repetition::Enabled)].into_iter().flatten().collect();
        if given.len() > 1 {
            for expr in given.iter().filter_map(Repetition::expr) {
                let detail = "Only one of count, for_each and enabled may say how many instances a block has.";
                self.error(expr.span(), "Invalid combination of meta-arguments", detail);
            }
        }
        given.into_iter().next().unwrap_or(Repetition::Single)
    }

    pub(super) fn conditions(&mut self, reader: &mut BodyReader, kind: &'static str) -> Vec<Condition> {
        reader.blocks(kind, &[]).iter().filter_map(|block| self.condition(block)).collect()
    }

    fn condition(&mut self, block: &Block) -> Option<Condition> {
        let mut reader = BodyReader::new(&block.body);
        let condition = reader.required("condition");
        let message = reader.required("error_message");
        reader.finish(&mut self.diagnostics);
        let condition = condition?.expr.clone();
        let error_message = message?.expr.clone();
        if condition.root_names().is_empty() {
            let detail = "The condition refers to nothing, so it would check nothing.";
            return self.refuse(condition.span(), &format!("Invalid {} expression", block.kind), detail);
        }
        Some(Condition { span: block.header, condition, error_message })
    }

    pub(super) fn reserved_blocks(&mut self, reader: &mut BodyReader, kinds: &[&'static str]) {
        for block in kinds.iter().flat_map(|kind| reader.blocks(kind, &[])) {
            self.error(block.header, "Reserved block type", format!("{:?} is not allowed in this block.", block.kind));
        }
    }

    /// What is left for a provider or module, with the content of the block `_`, which escapes the meta-arguments.
    pub(super) fn remainder(&mut self, mut reader: BodyReader) -> Body {
        let escaped = reader.block("_", &[]);
        let rest = reader.rest(&mut self.diagnostics);
        escaped.map_or(rest.clone(), |escaped| rest.joined_with(&escaped.body))
    }
}

pub(super) fn is_empty_list(attribute: &Attribute) -> bool {
    attribute.expr.as_list().is_some_and(<[_]>::is_empty)
}
