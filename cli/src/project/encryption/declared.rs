//! The `encryption` block as it is written, merged with those of override files and with `TF_ENCRYPTION`.

use std::collections::{BTreeMap, BTreeSet};

use hectare_lang::{Attribute, Block, Body, BodyReader, Diagnostic, Diagnostics, Span};

#[derive(Default)]
pub struct Declared {
    /// By `key_provider.TYPE.NAME` and `method.TYPE.NAME`.
    pub blocks: BTreeMap<String, Block>,
    pub state: Option<Target>,
    pub plan: Option<Target>,
    /// The `default` of `remote_state_data_sources` has no name.
    pub remote_states: BTreeMap<Option<String>, Target>,
}

/// What is said of one kind of file.
pub struct Target {
    pub span: Span,
    pub method: Option<Attribute>,
    /// Each `fallback` block's method, from the outermost on.
    pub fallbacks: Vec<Attribute>,
    /// As in OpenTofu, any one of these turns it on, so `TF_ENCRYPTION` cannot turn it off.
    pub enforced: Vec<Attribute>,
}

impl Declared {
    /// What `body` gives replaces the earlier, argument by argument.
    pub fn merge(&mut self, body: &Body, diagnostics: &mut Diagnostics) {
        let mut reader = BodyReader::new(body);
        let mut seen = BTreeSet::new();
        for mut block in ["key_provider", "method"].map(|kind| reader.blocks(kind, &["type", "name"])).concat() {
            let address = format!("{}.{}.{}", block.kind, block.labels[0].text, block.labels[1].text);
            if !seen.insert(address.clone()) {
                diagnostics.push(invalid(format!("{address} is declared twice."), block.header));
            }
            if let Some(earlier) = self.blocks.get(&address) {
                block.body = earlier.body.overridden_by(&block.body);
            }
            self.blocks.insert(address, block);
        }
        for (kind, target) in [("state", &mut self.state), ("plan", &mut self.plan)] {
            if let Some(block) = reader.block(kind, &[]) {
                *target = Some(Target::read(&block, target.take(), diagnostics));
            }
        }
        if let Some(sources) = reader.block("remote_state_data_sources", &[]) {
            let mut reader = BodyReader::new(&sources.body);
            let default = reader.block("default", &[]);
            for block in default.into_iter().chain(reader.blocks("remote_state_data_source", &["name"])) {
                let name = block.labels.first().map(|label| label.text.to_string());
                let target = Target::read(&block, self.remote_states.remove(&name), diagnostics);
                self.remote_states.insert(name, target);
            }
            reader.finish(diagnostics);
        }
        reader.finish(diagnostics);
    }
}

impl Target {
    fn read(block: &Block, earlier: Option<Target>, diagnostics: &mut Diagnostics) -> Target {
        let new = Target { span: block.header, method: None, fallbacks: Vec::new(), enforced: Vec::new() };
        let mut target = earlier.unwrap_or(new);
        let mut reader = BodyReader::new(&block.body);
        target.method = reader.attribute("method").cloned().or(target.method);
        target.enforced.extend(reader.attribute("enforced").cloned());
        let mut fallback = reader.block("fallback", &[]);
        reader.finish(diagnostics);
        if fallback.is_some() {
            target.fallbacks.clear();
        }
        while let Some(block) = fallback {
            let mut reader = BodyReader::new(&block.body);
            target.fallbacks.extend(reader.required("method").cloned());
            fallback = reader.block("fallback", &[]);
            reader.finish(diagnostics);
        }
        target
    }
}

pub fn invalid(detail: impl Into<String>, span: Span) -> Diagnostic {
    Diagnostic::error("Invalid encryption configuration", detail.into()).at(span)
}
