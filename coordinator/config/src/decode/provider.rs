//! `provider` blocks, and references to them.

use std::sync::Arc;

use hectare_lang::{Block, Body, BodyReader, Diagnostic, Expr, Label, ProviderFunction};
use hectare_value::Str;

use super::Decoder;
use super::lifecycle::{address_steps, take_key, take_name};
use crate::{ProviderBlock, ProviderName, ProviderRef, Repetition};

impl Decoder<'_> {
    pub(super) fn provider(&mut self, block: &Block) -> Option<()> {
        let local = self.local_name(&block.labels[0]);
        let mut reader = BodyReader::new(&block.body);
        let alias = reader.attribute("alias").and_then(|alias| {
            let label = Label { text: self.text(Some(alias))?.into(), span: alias.expr.span() };
            Some(self.name(&label, "provider configuration alias"))
        });
        let version = reader.attribute("version").and_then(|version| {
            let summary = "Version constraints inside provider configuration blocks are deprecated";
            self.warn(version.expr.span(), summary, "Move the constraint into required_providers.");
            self.version_constraint(&version.expr)
        });
        let for_each = reader.attribute("for_each").map(|each| each.expr.clone());
        if let (Some(each), None) = (&for_each, &alias) {
            self.error(
                each.span(),
                "Alias required with for_each",
                "A default provider configuration has one instance.",
            );
        }
        for reserved in ["count", "depends_on", "source"].into_iter().filter_map(|name| reader.attribute(name)) {
            let detail = format!("{:?} is not allowed in a provider block.", reserved.name);
            self.error(reserved.name_span, "Reserved argument name", detail);
        }
        self.reserved_blocks(&mut reader, &["lifecycle", "locals"]);
        let name = ProviderName { local, alias };
        let repetition = for_each.map_or(Repetition::Single, Repetition::ForEach);
        let body = self.remainder(reader);
        let provider = ProviderBlock {
            name: name.clone(),
            span: block.header,
            repetition,
            version,
            body,
            is_mock: false,
            test_names: Default::default(),
        };
        self.declare("provider configuration", |module| &mut module.providers, (name, provider), |found| found.span)
    }

    pub(super) fn local_name(&mut self, label: &Label) -> Str {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase());
        if !label.text.split('-').all(is_word) {
            let detail =
                "A provider's local name holds lower-case letters and digits, with single dashes between them.";
            self.error(label.span, "Invalid provider local name", detail);
        }
        label.text.clone()
    }

    /// `NAME`, `NAME.ALIAS` or `NAME.ALIAS[KEY]`.
    pub(super) fn provider_ref(&mut self, expr: &Expr) -> Option<ProviderRef> {
        let inner = self.unquoted(expr)?;
        let found = address_steps(&inner).and_then(|mut steps| {
            let name = ProviderName { local: take_name(&mut steps)?, alias: take_name(&mut steps) };
            let key = name.alias.as_ref().and_then(|_| take_key(&mut steps)).map(Arc::new);
            steps.next().is_none().then_some(ProviderRef { name, key, span: Some(expr.span()) })
        });
        let detail = "A provider's local name is required here, optionally followed by a dot and an alias.";
        found.or_else(|| self.refuse(expr.span(), "Invalid provider configuration reference", detail))
    }

    pub(super) fn provider_name(&mut self, expr: &Expr) -> Option<ProviderName> {
        match self.provider_ref(expr)? {
            ProviderRef { name, key: None, .. } => Some(name),
            _ => self.refuse(expr.span(), "Invalid provider configuration reference", "No key is allowed here."),
        }
    }

    /// Notes the providers whose functions a file calls; the module must name them in `required_providers`.
    pub(super) fn provider_functions(&mut self, file: &Body) {
        file.expressions(&mut |expr| expr.provider_functions(&mut |call| self.provider_function(call)));
    }

    fn provider_function(&mut self, call: &ProviderFunction) {
        let name = ProviderName::of_function(&call.provider);
        if !self.module.required_providers.contains_key(&name.local) {
            let detail = format!("A module must name {:?} in required_providers to call its functions.", name.local);
            let error = Diagnostic::error("Unknown function provider", detail).at(call.span);
            self.diagnostics.push(error.suggest(&name.local, self.module.required_providers.keys()));
        } else if self.module.function_providers.iter().all(|known| known.name != name) {
            self.module.function_providers.push(ProviderRef { name, key: None, span: Some(call.span) });
        }
    }
}

/// The default configuration of the provider that the first word of a resource type names.
pub(super) fn implied_provider(type_name: &str) -> ProviderRef {
    let local = type_name.split('_').next().unwrap_or(type_name).into();
    ProviderRef { name: ProviderName { local, alias: None }, key: None, span: None }
}
