//! `terraform` blocks: the providers required, the backend and its encryption.

use hectare_lang::{Attribute, Block, BodyReader, Expr, Label, Span, evaluate_constant};
use hectare_model::Provider;
use hectare_value::Str;

use super::Decoder;
use crate::{BackendBlock, ComputedRequirement, ProviderRequirement};

pub(super) fn terraform(blocks: &[Block]) -> impl Iterator<Item = &Block> {
    blocks.iter().filter(|block| block.kind == "terraform")
}

/// What may be given once among a module's files, and again in each override file.
#[derive(Default)]
struct Seen {
    backend: Option<Span>,
    encryption: Option<Span>,
    required_providers: Option<Span>,
    provider_meta: Vec<Str>,
}

impl Decoder<'_> {
    pub(super) fn terraform_blocks(&mut self, blocks: &[Block], overriding: &[Block]) {
        let mut seen = Seen::default();
        terraform(blocks).for_each(|block| self.terraform(block, &mut seen));
        terraform(overriding).for_each(|block| self.terraform(block, &mut Seen::default()));
    }

    fn terraform(&mut self, block: &Block, seen: &mut Seen) {
        let mut reader = BodyReader::new(&block.body);
        reader.attribute("required_version").and_then(|version| self.version_constraint(&version.expr));
        reader.attribute("language").and_then(|edition| self.keyword(&edition.expr, &[("TF2021", ())]));
        self.experiments(&mut reader);
        for block in reader.blocks("required_providers", &[]) {
            self.once(&mut seen.required_providers, &block, "required providers configuration");
            for entry in BodyReader::new(&block.body).all_attributes(&mut self.diagnostics) {
                let requirement = self.requirement(entry);
                self.module.required_providers.insert(entry.name.clone(), requirement);
            }
        }
        for block in [reader.blocks("backend", &["type"]), reader.blocks("cloud", &[])].concat() {
            self.once(&mut seen.backend, &block, "backend configuration");
            let kind = block.labels.first().map_or(&block.kind, |label| &label.text).clone();
            self.module.backend = Some(BackendBlock { span: block.header, kind, body: block.body });
        }
        for block in reader.blocks("provider_meta", &["provider"]) {
            self.provider_meta(block, seen);
        }
        for block in reader.blocks("encryption", &[]) {
            self.once(&mut seen.encryption, &block, "encryption configuration");
            self.module.encryption.push(block);
        }
        for block in reader.blocks("state_store", &["type"]) {
            let detail = "hectare has no `state_store` block. To bring the state over, run `terraform state pull > \
                          old.tfstate`, put a backend in the block's place, and run `hectare init -reconfigure` and \
                          `hectare state push old.tfstate`.";
            self.error(block.header, "Unsupported feature", detail);
        }
        reader.finish(&mut self.diagnostics);
    }

    fn once(&mut self, seen: &mut Option<Span>, block: &Block, what: &str) {
        if let Some(earlier) = seen.replace(block.header) {
            let detail = format!("A module may have only one; the other is at {}.", self.sources.place(earlier));
            self.error(block.header, &format!("Duplicate {what}"), detail);
        }
    }

    fn provider_meta(&mut self, block: Block, seen: &mut Seen) {
        let local = self.local_name(&block.labels[0]);
        if seen.provider_meta.contains(&local) {
            self.error(block.header, "Duplicate provider_meta block", format!("{local} already has one."));
        }
        block.body.expressions(&mut |expr| drop(self.diagnostics.keep(evaluate_constant(expr))));
        seen.provider_meta.push(local.clone());
        self.module.provider_meta.insert(local, block.body);
    }

    fn requirement(&mut self, entry: &Attribute) -> ProviderRequirement {
        let local = self.local_name(&Label { text: entry.name.clone(), span: entry.name_span });
        let span = entry.span();
        let provider = Provider::implied(&local);
        let mut requirement = ProviderRequirement {
            span,
            provider,
            version: None,
            configuration_aliases: Vec::new(),
            computed: ComputedRequirement::default(),
        };
        let Some(pairs) = entry.expr.as_pairs() else {
            return ProviderRequirement { version: self.version_constraint(&entry.expr), ..requirement };
        };
        for (key, value) in pairs {
            match self.constant_text(key).as_deref() {
                Some("version") if has_references(value) => requirement.computed.version = Some(value.clone()),
                Some("source") if has_references(value) => requirement.computed.source = Some(value.clone()),
                Some("version") => requirement.version = self.version_constraint(value),
                Some("source") => requirement.provider = self.provider_source(value).unwrap_or(requirement.provider),
                Some("configuration_aliases") => {
                    let list = Attribute { name: "configuration_aliases".into(), name_span: span, expr: value.clone() };
                    requirement.configuration_aliases =
                        self.list(Some(&list), |decoder, item| decoder.alias(item, &local));
                }
                _ => {
                    let detail = "An entry may hold only source, version and configuration_aliases.";
                    self.error(key.span(), "Invalid required_providers object", detail);
                }
            }
        }
        requirement
    }

    fn provider_source(&mut self, expr: &Expr) -> Option<Provider> {
        let parsed = self.constant_text(expr)?.parse::<Provider>();
        parsed.map_or_else(
            |problem| self.refuse(expr.span(), "Invalid provider source", format!("Here, {problem}.")),
            Some,
        )
    }

    fn alias(&mut self, expr: &Expr, local: &str) -> Option<Str> {
        let name = self.provider_name(expr)?;
        if name.local != local {
            return self.refuse(
                expr.span(),
                "Invalid configuration_aliases value",
                format!("It must start with {local}."),
            );
        }
        name.alias
    }
}

fn has_references(expr: &Expr) -> bool {
    !expr.root_names().is_empty()
}
