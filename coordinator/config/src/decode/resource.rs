//! `resource`, `data`, `ephemeral`, `action`, `list` and `check` blocks.

use hectare_lang::{Block, Body, BodyReader};
use hectare_model::{Mode, ResourceName};

use super::Decoder;
use super::provider::implied_provider;
use crate::{Check, Lifecycle, Repetition, Resource};

impl Decoder<'_> {
    pub(super) fn resource(&mut self, block: &Block, mode: Mode) -> Resource {
        let type_name = self.name(&block.labels[0], &format!("{} type name", block.kind));
        let name = ResourceName { mode, type_name, name: self.name(&block.labels[1], &format!("{} name", block.kind)) };
        let mut reader = BodyReader::new(&block.body);
        let provider = if mode == Mode::List { reader.required("provider") } else { reader.attribute("provider") };
        let provider = provider.and_then(|provider| self.provider_ref(&provider.expr));
        let mut resource = Resource {
            provider: provider.unwrap_or_else(|| implied_provider(&name.type_name)),
            name,
            span: block.header,
            written: block.body.clone(),
            body: Body::empty(block.header),
            repetition: Repetition::Single,
            depends_on: if mode == Mode::Action { Vec::new() } else { self.depends_on(&mut reader) },
            preconditions: Vec::new(),
            postconditions: Vec::new(),
            lifecycle: Lifecycle::default(),
            provisioners: Vec::new(),
            check: None,
            include_resource: None,
            limit: None,
        };
        match mode {
            Mode::Action | Mode::List => self.with_config_block(reader, &mut resource),
            Mode::Managed | Mode::Data | Mode::Ephemeral => self.with_inline_config(reader, &mut resource),
        }
        resource
    }

    fn with_inline_config(&mut self, mut reader: BodyReader, resource: &mut Resource) {
        let enabled = reader.block("lifecycle", &[]).and_then(|lifecycle| self.lifecycle(&lifecycle, resource));
        resource.repetition = self.repetition(&mut reader, enabled);
        if resource.name.mode == Mode::Managed {
            resource.provisioners = self.provisioners(&mut reader);
        }
        self.reserved_blocks(&mut reader, &["locals"]);
        resource.body = self.remainder(reader);
    }

    fn with_config_block(&mut self, mut reader: BodyReader, resource: &mut Resource) {
        resource.repetition = self.repetition(&mut reader, None);
        if let Some(config) = reader.block("config", &[]) {
            resource.body = config.body;
        }
        if resource.name.mode == Mode::List {
            resource.include_resource = reader.attribute("include_resource").map(|found| found.expr.clone());
            resource.limit = reader.attribute("limit").map(|found| found.expr.clone());
        }
        reader.finish(&mut self.diagnostics);
    }

    pub(super) fn add_resource(&mut self, resource: Resource) {
        let what = format!("{} block", resource.name.mode.keyword());
        self.declare(&what, |module| &mut module.resources, (resource.name.clone(), resource), |found| found.span);
    }

    pub(super) fn check(&mut self, block: &Block) -> Option<()> {
        let name = self.name(&block.labels[0], "check name");
        let mut reader = BodyReader::new(&block.body);
        let data = reader.block("data", &["type", "name"]).map(|data| self.resource(&data, Mode::Data));
        let known = self.diagnostics.len();
        let assertions = self.conditions(&mut reader, "assert");
        reader.finish(&mut self.diagnostics);
        if assertions.is_empty() && self.diagnostics.len() == known {
            self.error(block.header, "Zero assert blocks", "A check block needs at least one assert block.");
        }
        let data_name = data.as_ref().map(|data| data.name.clone());
        if let Some(data) = data {
            if let Some(expr) = data.repetition.expr() {
                self.error(expr.span(), "Invalid meta-argument", "A data source in a check block has one instance.");
            }
            self.add_resource(Resource { check: Some(name.clone()), ..data });
        }
        let check = Check { name: name.clone(), span: block.header, data: data_name, assertions };
        self.declare("check block", |module| &mut module.checks, (name, check), |found| found.span)
    }
}
