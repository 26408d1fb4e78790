//! A body matched against a provider's schema: compiled once for a block, evaluated for each instance.

mod compile;
mod evaluate;

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_value::{Path, PathStep, Str};

use crate::{Attribute, Diagnostics, Expr, ProviderFunction, Span, Traversal, evaluate_constant, schema};

#[derive(Clone, Debug)]
pub struct BodyPlan {
    schema: Arc<schema::Block>,
    span: Span,
    attributes: BTreeMap<Str, Attribute>,
    blocks: BTreeMap<Str, NestedPlan>,
}

/// All the blocks of one type in a body, in source order.
#[derive(Clone, Debug)]
pub struct NestedPlan {
    /// For an attribute that is written as blocks, a schema made from its type.
    pub schema: schema::NestedBlock,
    pub blocks: Vec<BlockPlan>,
}

#[derive(Clone, Debug)]
pub struct BlockPlan {
    pub header: Span,
    /// The key in a map of blocks.
    pub label: Option<Expr>,
    pub dynamic: Option<Dynamic>,
    /// Of a `dynamic` block, its `content`.
    pub body: BodyPlan,
}

#[derive(Clone, Debug)]
pub struct Dynamic {
    pub for_each: Expr,
    pub iterator: Str,
    /// Of the content against the schema. As in the peers, they count only if a block may be generated.
    mistakes: Diagnostics,
}

impl BodyPlan {
    pub fn schema(&self) -> &Arc<schema::Block> {
        &self.schema
    }

    /// The arguments that are set.
    pub fn attributes(&self) -> &BTreeMap<Str, Attribute> {
        &self.attributes
    }

    /// The types of nested blocks that are present.
    pub fn blocks(&self) -> &BTreeMap<Str, NestedPlan> {
        &self.blocks
    }

    /// Visits every reference, but those to the iterators of `dynamic` blocks.
    pub fn traversals(&self, visit: &mut impl FnMut(&Traversal)) {
        self.placed_traversals(&mut |traversal, _| visit(traversal));
    }

    /// Like `traversals`, and gives the header of the innermost `dynamic` block whose content holds the reference.
    pub fn placed_traversals(&self, visit: &mut impl FnMut(&Traversal, Option<Span>)) {
        self.expressions(&mut Vec::new(), None, &mut |expr, iterators, dynamic| {
            expr.free_traversals(iterators, &mut |traversal| visit(traversal, dynamic));
        });
    }

    pub fn provider_functions(&self, visit: &mut impl FnMut(&ProviderFunction)) {
        self.expressions(&mut Vec::new(), None, &mut |expr, _, _| expr.provider_functions(visit));
    }

    /// The place that sets the value at `path`, or the nearest one around it. None if its first step is not written
    /// out: like the peers, it does not look into `dynamic` blocks.
    pub fn span_of(&self, path: &Path) -> Option<Span> {
        self.find(&path.0)
    }

    fn find(&self, steps: &[PathStep]) -> Option<Span> {
        let (PathStep::Attr(name) | PathStep::Key(name), rest) = steps.split_first()? else { return None };
        if let Some(attribute) = self.attributes.get(name) {
            return Some(entry(&attribute.expr, rest.first()).unwrap_or(&attribute.expr).span());
        }
        let blocks = &self.blocks.get(name)?.blocks;
        if blocks.iter().any(|block| block.dynamic.is_some()) {
            return None;
        }
        let (block, rest) = match (rest, &blocks[..]) {
            ([PathStep::Attr(_), ..] | [], _) => (blocks.first(), rest),
            ([_, rest @ ..], [only]) => (Some(only), rest),
            ([PathStep::Index(index), rest @ ..], _) => (blocks.get(*index as usize), rest),
            ([PathStep::Key(key), rest @ ..], _) => {
                (blocks.iter().find(|block| block.label.as_ref().and_then(Expr::as_string) == Some(key)), rest)
            }
            _ => (None, rest),
        };
        block.and_then(|block| block.body.find(rest)).or(block.or(blocks.first()).map(|block| block.header))
    }

    fn expressions(
        &self,
        iterators: &mut Vec<Str>,
        within: Option<Span>,
        visit: &mut impl FnMut(&Expr, &mut Vec<Str>, Option<Span>),
    ) {
        self.attributes.values().for_each(|attribute| visit(&attribute.expr, iterators, within));
        for block in self.blocks.values().flat_map(|nested| &nested.blocks) {
            let outer = iterators.len();
            if let Some(dynamic) = &block.dynamic {
                visit(&dynamic.for_each, iterators, within);
                iterators.push(dynamic.iterator.clone());
            }
            let within = if block.dynamic.is_some() { Some(block.header) } else { within };
            block.label.iter().for_each(|label| visit(label, iterators, within));
            block.body.expressions(iterators, within, visit);
            iterators.truncate(outer);
        }
    }
}

/// The value of a map's element, if the map is written out.
fn entry<'a>(map: &'a Expr, step: Option<&PathStep>) -> Option<&'a Expr> {
    let PathStep::Key(wanted) = step? else { return None };
    let is_wanted = |key: &Expr| evaluate_constant(key).is_ok_and(|key| key.as_str() == Some(wanted));
    map.as_pairs()?.iter().find(|(key, _)| is_wanted(key)).map(|(_, value)| value)
}
