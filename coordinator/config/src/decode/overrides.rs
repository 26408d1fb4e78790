//! Merges the blocks of override files into the blocks that they name, before either is decoded.

use std::collections::HashMap;

use hectare_lang::{Block, Body, BodyReader, Span};

use super::Decoder;
use super::arguments::is_empty_list;
use super::lifecycle::is_all;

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
                (kind @ ("moved" | "removed" | "import" | "check" | "language"), _) => {
                    self.cannot_override(newer.header, kind)
                }
                (kind, Some(&at)) => {
                    blocks[at].body = self.merged(&blocks[at], newer);
                    if kind == "variable" {
                        self.overridden_variables.insert(newer.labels[0].text.clone(), newer.header);
                    }
                }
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
        self.refuse_conditions(newer);
        let mut reader = BodyReader::new(&newer.body);
        if let Some(depends_on) = reader.attribute("depends_on").filter(|given| !is_empty_list(given)) {
            self.cannot_override(depends_on.name_span, "depends_on");
        }
        let merged = base.body.overridden_by(&reader.rest(&mut self.diagnostics));
        let lifecycle = |block: &Block| BodyReader::new(&block.body).block("lifecycle", &[]);
        let Some(newer) = lifecycle(newer) else { return merged };
        let base = lifecycle(base).map_or_else(|| Body::empty(newer.header), |base| base.body);
        merged.overridden_by(&Block { body: self.merged_lifecycle(&base, &newer), ..newer }.into())
    }

    /// As in the peers, an override can neither empty `ignore_changes`, nor narrow `all`, nor change the triggers.
    fn merged_lifecycle(&mut self, base: &Body, newer: &Block) -> Body {
        self.refuse_conditions(newer);
        let ignored = |body| BodyReader::new(body).attribute("ignore_changes");
        let mut reader = BodyReader::new(&newer.body);
        if ignored(&newer.body).is_some_and(is_empty_list) || ignored(base).is_some_and(is_all) {
            reader.attribute("ignore_changes");
        }
        if let Some(triggers) = reader.attribute("replace_triggered_by") {
            self.warn(triggers.name_span, "Override has no effect", "replace_triggered_by cannot be overridden.");
        }
        base.overridden_by(&reader.rest(&mut self.diagnostics))
    }

    fn refuse_conditions(&mut self, newer: &Block) {
        let mut reader = BodyReader::new(&newer.body);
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
