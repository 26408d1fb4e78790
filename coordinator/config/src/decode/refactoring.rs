//! `moved`, `removed` and `import` blocks.

use std::sync::Arc;

use hectare_lang::{AddressStep, Attribute, Block, BodyReader, Expr};
use hectare_model::{Address, Key, Mode};

use super::Decoder;
use super::lifecycle::{address_steps, take_key, take_name, take_resource};
use super::provider::implied_provider;
use crate::{ImportBlock, ImportBy, ImportTarget, Moved, Removed, Repetition, When};

impl Decoder<'_> {
    pub(super) fn moved(&mut self, block: &Block) -> Option<()> {
        let mut reader = BodyReader::new(&block.body);
        let from = self.address(reader.required("from"));
        let to = self.address(reader.required("to"));
        reader.finish(&mut self.diagnostics);
        let from = from?;
        let to = to?;
        let mode = |address: &Address| address.resource.as_ref().map(|resource| resource.mode);
        let detail = match (mode(&from), mode(&to)) {
            (None, Some(_)) | (Some(_), None) => "Both addresses must be resources, or both modules.",
            (Some(from), Some(to)) if from != to => "Both addresses must be resources of one mode.",
            (Some(Mode::Ephemeral | Mode::Action | Mode::List), _) => "Only what the state holds can be moved.",
            _ => {
                self.module.moves.push(Moved { span: block.header, from, to });
                return Some(());
            }
        };
        self.refuse(block.header, "Invalid \"moved\" addresses", detail)
    }

    fn address(&mut self, attribute: Option<&Attribute>) -> Option<Address> {
        let traversal = self.traversal(&attribute?.expr)?;
        let address = Address::from_traversal(&traversal);
        address.map_or_else(|problem| self.refuse(traversal.span, "Invalid address", format!("Here, {problem}.")), Some)
    }

    pub(super) fn removed(&mut self, block: &Block) -> Option<()> {
        let mut reader = BodyReader::new(&block.body);
        let from = reader.required("from").and_then(|from| self.removed_address(from));
        let destroy = reader.block("lifecycle", &[]).and_then(|lifecycle| {
            let mut reader = BodyReader::new(&lifecycle.body);
            let destroy = self.flag(reader.attribute("destroy"));
            reader.finish(&mut self.diagnostics);
            destroy
        });
        let provisioners = self.provisioners(&mut reader);
        reader.finish(&mut self.diagnostics);
        let from = from?;
        if destroy.is_none() {
            let detail = "Without `lifecycle { destroy = ... }`, Terraform destroys the objects and OpenTofu forgets \
                          them. hectare forgets them.";
            self.warn(block.header, "Missing lifecycle in the removed block", detail);
        }
        for provisioner in provisioners.iter().filter(|found| found.when != When::Destroy || from.resource.is_none()) {
            let detail = "Only a removed resource can have provisioners, and only with `when = destroy`.";
            self.error(provisioner.span, "Invalid provisioner block", detail);
        }
        let removed = Removed { span: block.header, from, destroy: destroy.unwrap_or(false), provisioners };
        self.module.removals.push(Arc::new(removed));
        Some(())
    }

    fn removed_address(&mut self, attribute: &Attribute) -> Option<Address> {
        let address = self.address(Some(attribute))?;
        let detail = if address.key != Key::None || address.module.has_keys() {
            "A removed block names a whole resource or module, without instance keys."
        } else if address.resource.as_ref().is_some_and(|resource| resource.mode != Mode::Managed) {
            "Only a managed resource or a module needs a removed block."
        } else {
            return Some(address);
        };
        self.refuse(attribute.expr.span(), "Invalid \"removed\" address", detail)
    }

    pub(super) fn import(&mut self, block: &Block) -> Option<()> {
        let mut reader = BodyReader::new(&block.body);
        let to = reader.required("to").and_then(|to| {
            let detail = "The address of a managed resource's instance is required here.";
            import_target(&to.expr).or_else(|| self.refuse(to.expr.span(), "Invalid import address", detail))
        });
        let source = match (reader.attribute("id"), reader.attribute("identity")) {
            (Some(id), None) => Some(ImportBy::Id(id.expr.clone())),
            (None, Some(identity)) => Some(ImportBy::Identity(identity.expr.clone())),
            _ => self.refuse(block.header, "Invalid import block", "Exactly one of id and identity is required."),
        };
        let repetition =
            reader.attribute("for_each").map_or(Repetition::Single, |e| Repetition::ForEach(e.expr.clone()));
        let provider = reader.attribute("provider").and_then(|provider| self.provider_ref(&provider.expr));
        reader.finish(&mut self.diagnostics);
        let to = to?;
        let source = source?;
        let provider = provider.unwrap_or_else(|| implied_provider(&to.resource.type_name));
        self.module.imports.push(Arc::new(ImportBlock { span: block.header, to, source, repetition, provider }));
        Some(())
    }

    /// An import's `provider` serves generated configuration; it must not contradict a block that exists.
    pub(super) fn check_import_providers(&mut self) {
        for import in self.module.imports.clone() {
            let Some(span) = import.provider.span else { continue };
            let target = self.module.resources.get(&import.to.resource);
            let detail = if !import.to.module.is_empty() {
                "An import into a module uses that module's provider; pass it in the module's `providers`."
            } else if target.is_some_and(|target| target.provider.name != import.provider.name) {
                "The resource block uses another provider configuration; set it there."
            } else {
                continue;
            };
            self.error(span, "Invalid import provider argument", detail);
        }
    }
}

fn import_target(expr: &Expr) -> Option<ImportTarget> {
    let mut steps = address_steps(expr)?;
    let mut module = Vec::new();
    while steps.next_if(|step| matches!(step, AddressStep::Attr(word) if word == "module")).is_some() {
        module.push((take_name(&mut steps)?, take_key(&mut steps)));
    }
    let (resource, key) = take_resource(&mut steps)?;
    let is_instance = resource.mode == Mode::Managed && steps.next().is_none();
    is_instance.then_some(ImportTarget { span: expr.span(), module, resource, key })
}
