//! `hectare.hcl`: limits and placement for provider configurations.

use globset::{Glob, GlobMatcher};
use hcl::edit::Span as _;
use hcl::edit::structure::{Attribute, Block, Structure};
use hectare_lang::{Diagnostic, Diagnostics, FileId, Span};
use hectare_model::Placement;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Each label pattern with what it sets, in the file's order.
    providers: Vec<(GlobMatcher, Placement)>,
}

impl Settings {
    /// What holds for the provider configuration `name` or `name.alias`. A label that matches the name covers its
    /// aliases too, and later blocks win argument by argument.
    pub fn placement(&self, label: &str) -> Placement {
        let name = label.split('.').next().unwrap_or(label);
        let matching = self.providers.iter().filter(|(pattern, _)| pattern.is_match(label) || pattern.is_match(name));
        matching.fold(Placement::default(), |earlier, (_, later)| Placement {
            pool: later.pool.clone().or(earlier.pool),
            writes: later.writes.or(earlier.writes),
            reads: later.reads.or(earlier.reads),
            spread: later.spread.or(earlier.spread),
            home: later.home.or(earlier.home),
        })
    }

    pub(crate) fn parse(text: &str, file: FileId, diagnostics: &mut Diagnostics) -> Settings {
        // hcl-rs has no limit on nesting and stops at the first mistake, so our parser looks first.
        let (_, mistakes) = hectare_lang::parse_file(text, file);
        if mistakes.has_errors() {
            diagnostics.extend(mistakes);
            return Settings::default();
        }
        let mut reader = Reader { file, diagnostics };
        // hcl-rs refuses a byte order mark; blanks keep the offsets.
        let providers = match hcl::edit::parser::parse_body(&text.replacen('\u{feff}', "   ", 1)) {
            Ok(body) => body.iter().filter_map(|structure| reader.provider(structure)).collect(),
            Err(error) => {
                let offset = error.location().offset();
                reader.refuse(Some(offset..offset), error.message()).unwrap_or_default()
            }
        };
        Settings { providers }
    }
}

struct Reader<'a> {
    file: FileId,
    diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    fn provider(&mut self, structure: &Structure) -> Option<(GlobMatcher, Placement)> {
        let is_provider = |block: &&Block| block.has_ident("provider") && block.labels.len() == 1;
        let Some(block) = structure.as_block().filter(is_provider) else {
            return self.refuse(structure.span(), "Only `provider \"NAME\"` blocks are allowed here.");
        };
        let mut placement = Placement::default();
        for structure in block.body.iter() {
            match structure.as_attribute() {
                Some(attribute) => self.argument(attribute, &mut placement),
                None => self.refuse(structure.span(), "Blocks are not allowed here."),
            };
        }
        match Glob::new(block.labels[0].as_str()) {
            Ok(pattern) => Some((pattern.compile_matcher(), placement)),
            Err(error) => self.refuse(block.labels[0].span(), &format!("The label is no pattern: {}.", error.kind())),
        }
    }

    fn argument(&mut self, attribute: &Attribute, placement: &mut Placement) -> Option<()> {
        let value = &attribute.value;
        let limit = || value.as_number()?.as_u64().filter(|limit| *limit > 0)?.try_into().ok();
        let (accepted, needed) = match attribute.key.as_str() {
            "pool" => (value.as_str().map(|pool| placement.pool = Some(pool.into())), "a string"),
            "writes" => (limit().map(|limit| placement.writes = Some(limit)), "a whole number above zero"),
            "reads" => (limit().map(|limit| placement.reads = Some(limit)), "a whole number above zero"),
            "spread" => (value.as_bool().map(|spread| placement.spread = Some(spread)), "true or false"),
            "home" => (value.as_bool().map(|home| placement.home = Some(home)), "true or false"),
            _ => return self.refuse(attribute.span(), "The arguments are pool, writes, reads, spread and home."),
        };
        accepted.or_else(|| self.refuse(attribute.span(), &format!("{} must be {needed}.", attribute.key.as_str())))
    }

    fn refuse<T>(&mut self, range: Option<std::ops::Range<usize>>, detail: &str) -> Option<T> {
        let span = range.map(|range| Span { file: self.file, start: range.start as u32, end: range.end as u32 });
        self.diagnostics.push(Diagnostic::error("Invalid setting", detail).at(span));
        None
    }
}
