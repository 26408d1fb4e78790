//! Merges the blocks of override files into the blocks that they name, before either is decoded.

use std::collections::HashMap;

use hectare_lang::{Block, Body, BodyReader, Span};

use super::Decoder;

impl Decoder<'_> {
    /// `locals` and `terraform` blocks are merged value by value, and not here.
    pub(super) fn apply_overrides(&mut self, blocks: &mut Vec<Block>, overriding: &[Block]) {
        if overriding.is_empty() {
            return;
        }
        let mut positions: HashMap<String, usize> = blocks.iter().map(identity).zip(0..).collect();
        for newer in overriding.iter().filter(|block| !matches!(block.kind.as_str(), "locals" | "terraform")) {
            let name = identity(newer);
            match (newer.kind.as_str(), positions.get(&name)) {
                (kind @ ("moved" | "removed" | "import" | "check"), _) => self.cannot_override(newer.header, kind),
                (_, Some(&at)) => blocks[at].body = self.merged(&blocks[at], newer),
                // A default provider configuration exists even if no block declares it.
                ("provider", None) if name == newer.title() => {
                    positions.insert(name, blocks.len());
                    blocks.push(newer.clone());
                }
                (_, None) => self.nothing_to_override(newer.header, &name),
            }
        }
    }

    fn merged(&mut self, base: &Block, newer: &Block) -> Body {
        self.refuse_fixed_parts(newer);
        let merged = base.body.overridden_by(&newer.body);
        let lifecycle = |block: &Block| BodyReader::new(&block.body).block("lifecycle", &[]);
        let Some(newer) = lifecycle(newer) else { return merged };
        self.refuse_fixed_parts(&newer);
        match lifecycle(base) {
            Some(base) => merged.overridden_by(&Block { body: base.body.overridden_by(&newer.body), ..base }.into()),
            None => merged,
        }
    }

    fn refuse_fixed_parts(&mut self, newer: &Block) {
        let mut reader = BodyReader::new(&newer.body);
        if let Some(depends_on) = reader.attribute("depends_on") {
            self.cannot_override(depends_on.name_span, "depends_on");
        }
        let conditions: &[&str] = match newer.kind.as_str() {
            "variable" => &["validation"],
            "output" | "lifecycle" => &["precondition", "postcondition"],
            _ => &[],
        };
        for block in conditions.iter().flat_map(|kind| reader.blocks(kind, &[])) {
            self.cannot_override(block.header, &block.kind);
        }
    }

    fn cannot_override(&mut self, span: Span, name: &str) {
        self.error(span, "Unsupported override", format!("`{name}` is not allowed in an override file."));
    }

    pub(super) fn nothing_to_override(&mut self, span: Span, name: &str) {
        self.error(span, "Nothing to override", format!("No other file of the module declares {name}."));
    }
}

/// The header, and for a provider its alias.
fn identity(block: &Block) -> String {
    let alias = BodyReader::new(&block.body).attribute("alias").filter(|_| block.kind == "provider");
    match alias.and_then(|alias| alias.expr.as_string()) {
        Some(alias) => format!("{} with the alias {alias:?}", block.title()),
        None => block.title(),
    }
}
