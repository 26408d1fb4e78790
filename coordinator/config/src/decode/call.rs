//! `module` blocks.

use hectare_lang::{Attribute, Block, BodyReader, Expr};

use super::Decoder;
use crate::{Argument, ModuleCall, ProviderName, ProviderRef};

impl Decoder<'_> {
    pub(super) fn call(&mut self, block: &Block) -> Option<()> {
        let name = self.name(&block.labels[0], "module name");
        let mut reader = BodyReader::new(&block.body);
        let source = reader.required("source");
        let version = reader.attribute("version").map(|version| version.expr.clone());
        let enabled = reader.block("lifecycle", &[]).and_then(|lifecycle| self.call_lifecycle(&lifecycle));
        let repetition = self.repetition(&mut reader, enabled);
        let depends_on = self.depends_on(&mut reader);
        let providers =
            reader.attribute("providers").and_then(|found| self.passed_providers(found)).unwrap_or_default();
        // It only silences warnings.
        self.flag(reader.attribute("ignore_nested_deprecations"));
        let rest = self.remainder(reader);
        let arguments = BodyReader::new(&rest).all_attributes(&mut self.diagnostics).into_iter();
        let arguments = arguments
            .map(|given| (given.name.clone(), Argument { name_span: given.name_span, value: given.expr.clone() }))
            .collect();
        let span = block.header;
        let source = source?.expr.clone();
        let call =
            ModuleCall { name: name.clone(), span, source, version, repetition, arguments, depends_on, providers };
        self.declare("module call", |module| &mut module.calls, (name, call), |found| found.span)
    }

    fn call_lifecycle(&mut self, block: &Block) -> Option<Expr> {
        let mut reader = BodyReader::new(&block.body);
        let enabled = reader.attribute("enabled").map(|enabled| enabled.expr.clone());
        reader.finish(&mut self.diagnostics);
        enabled
    }

    fn passed_providers(&mut self, attribute: &Attribute) -> Option<Vec<(ProviderName, ProviderRef)>> {
        let Some(pairs) = attribute.expr.as_pairs() else {
            return self.refuse(attribute.expr.span(), "Invalid expression", "providers must be a map in braces.");
        };
        let mut passed: Vec<(ProviderName, ProviderRef)> = Vec::new();
        for (key, value) in pairs {
            let (Some(inner), Some(outer)) = (self.provider_name(key), self.provider_ref(value)) else { continue };
            if passed.iter().any(|(earlier, _)| *earlier == inner) {
                self.error(key.span(), "Duplicate provider address", format!("{inner} is already passed."));
            }
            passed.push((inner, outer));
        }
        Some(passed)
    }
}
