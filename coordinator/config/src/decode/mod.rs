//! Turns the files of one folder into a [`Module`], with every check that needs no other module and no schema.

mod arguments;
mod call;
mod language;
mod lifecycle;
mod overrides;
mod provider;
mod provisioner;
mod refactoring;
mod resource;
mod terraform;
mod values;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use hectare_lang::{Block, Body, BodyReader, Diagnostic, Diagnostics, Sources, Span};
use hectare_model::Mode;
use hectare_value::Str;

use crate::Module;
use crate::folder::Role;

const MODULE_BLOCKS: &[(&str, &[&str])] = &[
    ("terraform", &[]),
    ("language", &[]),
    ("symbols", &["name"]),
    ("provider", &["name"]),
    ("variable", &["name"]),
    ("locals", &[]),
    ("output", &["name"]),
    ("module", &["name"]),
    ("resource", &["type", "name"]),
    ("data", &["type", "name"]),
    ("ephemeral", &["type", "name"]),
    ("action", &["type", "name"]),
    ("check", &["name"]),
    ("moved", &[]),
    ("removed", &[]),
    ("import", &[]),
];

const QUERY_BLOCKS: &[(&str, &[&str])] =
    &[("provider", &["name"]), ("variable", &["name"]), ("locals", &[]), ("list", &["type", "name"])];

struct Decoder<'a> {
    sources: &'a Sources,
    module: Module,
    /// The header of the last block that overrides each.
    overridden_variables: BTreeMap<Str, Span>,
    diagnostics: Diagnostics,
}

pub(crate) fn module(files: &[(Role, Body)], sources: &Sources, diagnostics: &mut Diagnostics) -> Module {
    let mut decoder = Decoder {
        sources,
        module: Default::default(),
        overridden_variables: Default::default(),
        diagnostics: Diagnostics::default(),
    };
    let mut blocks = Vec::new();
    let mut overriding = Vec::new();
    for (role, body) in files {
        let mut reader = BodyReader::new(body);
        let kinds = if *role == Role::Query { QUERY_BLOCKS } else { MODULE_BLOCKS };
        let found = kinds.iter().flat_map(|(kind, labels)| reader.blocks(kind, labels));
        if *role == Role::Override { &mut overriding } else { &mut blocks }.extend(found);
        reader.finish(&mut decoder.diagnostics);
    }
    // A module for a newer language may hold anything; its version is then the only mistake worth naming.
    let requirements = language::requirements(&blocks, &overriding);
    let unsupported = language::unmet(&requirements);
    if unsupported.has_errors() {
        diagnostics.extend(unsupported);
        // Commands that only read the state still need to find it.
        decoder.terraform_blocks(&blocks, &overriding);
        return Module { backend: decoder.module.backend, encryption: decoder.module.encryption, ..Module::default() };
    }
    decoder.module.needs_later_release = requirements.iter().any(language::Requirement::needs_later_release);
    decoder.apply_overrides(&mut blocks, &overriding);
    decoder.terraform_blocks(&blocks, &overriding);
    blocks.iter().for_each(|block| decoder.top_level(block));
    overriding.iter().filter(|block| block.kind == "locals").for_each(|block| decoder.override_locals(block));
    files.iter().for_each(|(_, body)| decoder.provider_functions(body));
    decoder.check_import_providers();
    diagnostics.extend(decoder.diagnostics);
    decoder.module
}

/// Blocks from a file that is not a module's.
pub(crate) fn blocks_alone(blocks: &[Block], sources: &Sources) -> (Module, Diagnostics) {
    let mut decoder = Decoder {
        sources,
        module: Default::default(),
        overridden_variables: Default::default(),
        diagnostics: Default::default(),
    };
    blocks.iter().for_each(|block| decoder.top_level(block));
    (decoder.module, decoder.diagnostics)
}

impl Decoder<'_> {
    fn top_level(&mut self, block: &Block) {
        let known = self.diagnostics.len();
        match block.kind.as_str() {
            "language" => self.language(block),
            "symbols" => {
                let detail = "Symbol libraries are an experiment of OpenTofu, which hectare does not implement.";
                self.refuse(block.header, "Unsupported feature", detail)
            }
            "provider" => self.provider(block),
            "variable" => self.variable(block),
            "locals" => self.locals(block),
            "output" => self.output(block),
            "module" => self.call(block),
            "check" => self.check(block),
            "moved" => self.moved(block),
            "removed" => self.removed(block),
            "import" => self.import(block),
            kind => {
                Mode::from_prefix(kind).map(|mode| self.resource(block, mode)).map(|found| self.add_resource(found))
            }
        };
        for diagnostic in &mut self.diagnostics[known..] {
            diagnostic.context.get_or_insert_with(|| block.title());
        }
    }

    /// Adds a declaration to one of the module's maps, unless its name is taken.
    fn declare<K: Ord + std::fmt::Display, V>(
        &mut self,
        what: &str,
        map: fn(&mut Module) -> &mut BTreeMap<K, Arc<V>>,
        (name, value): (K, V),
        span: fn(&V) -> Span,
    ) -> Option<()> {
        match map(&mut self.module).entry(name) {
            Entry::Vacant(entry) => {
                entry.insert(Arc::new(value));
                Some(())
            }
            Entry::Occupied(entry) => {
                let detail =
                    format!("{} is already declared at {}.", entry.key(), self.sources.place(span(entry.get())));
                self.refuse(span(&value), &format!("Duplicate {what}"), detail)
            }
        }
    }

    fn refuse<T>(&mut self, span: Span, summary: &str, detail: impl Into<String>) -> Option<T> {
        self.diagnostics.push(Diagnostic::error(summary, detail).at(span));
        None
    }

    fn error(&mut self, span: Span, summary: &str, detail: impl Into<String>) {
        self.refuse::<()>(span, summary, detail);
    }

    fn warn(&mut self, span: Span, summary: &str, detail: &str) {
        self.diagnostics.push(Diagnostic::warning(summary, detail).at(span));
    }
}
