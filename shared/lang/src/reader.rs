//! Takes the arguments and blocks that a caller knows out of a body, and reports what is left.

use hectare_value::Str;
use rustc_hash::FxHashSet;

use crate::body::Item;
use crate::{Attribute, Block, Body, Diagnostic, Diagnostics};

/// Ask for each name once, then end with `finish`, `rest` or `all_attributes`.
pub struct BodyReader<'a> {
    body: &'a Body,
    taken: Vec<bool>,
    attribute_names: Vec<&'a str>,
    block_names: Vec<&'a str>,
    diagnostics: Diagnostics,
}

impl<'a> BodyReader<'a> {
    pub fn new(body: &'a Body) -> Self {
        let taken = vec![false; body.items.len()];
        BodyReader { body, taken, attribute_names: vec![], block_names: vec![], diagnostics: Diagnostics::default() }
    }

    pub fn attribute(&mut self, name: &'a str) -> Option<&'a Attribute> {
        self.attribute_names.push(name);
        let mut found = None;
        for (item, taken) in self.body.items.iter().zip(&mut self.taken) {
            if let Item::Attribute(attribute) | Item::Property(attribute) = item
                && attribute.name == name
            {
                *taken = true;
                if found.replace(attribute).is_some() {
                    self.diagnostics.push(duplicate_argument(attribute));
                }
            }
        }
        found
    }

    /// An argument whose absence is an error.
    pub fn required(&mut self, name: &'a str) -> Option<&'a Attribute> {
        let found = self.attribute(name);
        if found.is_none() {
            self.diagnostics.push(missing_argument(name, self.body));
        }
        found
    }

    /// The blocks of one type that have the right number of labels.
    pub fn blocks(&mut self, kind: &'a str, label_names: &[&str]) -> Vec<Block> {
        self.block_names.push(kind);
        let mut blocks = Vec::new();
        for (item, taken) in self.body.items.iter().zip(&mut self.taken) {
            if item.name() == kind && !matches!(item, Item::Attribute(_)) {
                *taken = true;
                blocks.extend(blocks_of(item, label_names, &mut self.diagnostics));
            }
        }
        blocks
    }

    /// A block that may be given once.
    pub fn block(&mut self, kind: &'a str, label_names: &[&str]) -> Option<Block> {
        let mut blocks = self.blocks(kind, label_names).into_iter();
        let first = blocks.next();
        self.diagnostics.extend(blocks.map(|block| duplicate_block(&block)));
        first
    }

    /// Ends by refusing whatever was not asked for.
    pub fn finish(mut self, diagnostics: &mut Diagnostics) {
        diagnostics.extend(std::mem::take(&mut self.diagnostics));
        diagnostics.extend(self.untaken().map(|item| unsupported(item, &self.attribute_names, &self.block_names)));
    }

    /// Ends with a body of whatever was not asked for.
    pub fn rest(self, diagnostics: &mut Diagnostics) -> Body {
        let rest = Body::new(self.untaken().cloned().collect(), self.body.span());
        diagnostics.extend(self.diagnostics);
        rest
    }

    /// Ends with the remaining arguments, whatever their names, and refuses remaining blocks.
    pub fn all_attributes(mut self, diagnostics: &mut Diagnostics) -> Vec<&'a Attribute> {
        diagnostics.extend(std::mem::take(&mut self.diagnostics));
        let mut seen: FxHashSet<&Str> = FxHashSet::default();
        let mut attributes = Vec::new();
        for item in self.untaken() {
            match item {
                Item::Block(block) => diagnostics.push(
                    Diagnostic::error(format!("Unexpected {:?} block", block.kind), "Blocks are not allowed here.")
                        .at(block.header)
                        .hint(format!("to set an argument, write `{} = {{ ... }}`", block.kind)),
                ),
                Item::Attribute(attribute) | Item::Property(attribute) => match seen.insert(&attribute.name) {
                    true => attributes.push(attribute),
                    false => diagnostics.push(duplicate_argument(attribute)),
                },
            }
        }
        attributes
    }

    fn untaken(&self) -> impl Iterator<Item = &'a Item> {
        self.body.items.iter().zip(&self.taken).filter(|(_, taken)| !**taken).map(|(item, _)| item)
    }
}

/// The blocks that an item stands for.
pub(crate) fn blocks_of(item: &Item, label_names: &[&str], diagnostics: &mut Diagnostics) -> Vec<Block> {
    match item {
        Item::Attribute(_) => Vec::new(),
        Item::Property(property) => property.json_blocks(label_names, diagnostics),
        Item::Block(block) if block.labels.len() == label_names.len() => vec![block.clone()],
        Item::Block(block) => {
            let detail = match label_names {
                [] => format!("A {} block has no labels.", block.kind),
                names => format!("A {} block has these labels: {}.", block.kind, names.join(", ")),
            };
            diagnostics.push(match block.labels.get(label_names.len()) {
                Some(extra) => Diagnostic::error(format!("Extraneous label for {}", block.kind), detail).at(extra.span),
                None => {
                    let summary = format!("Missing {} for {}", label_names[block.labels.len()], block.kind);
                    Diagnostic::error(summary, detail).at(block.header)
                }
            });
            Vec::new()
        }
    }
}

pub(crate) fn unsupported(item: &Item, attribute_names: &[&str], block_names: &[&str]) -> Diagnostic {
    let name = item.name().as_str();
    let (summary, what, span) = match item {
        Item::Attribute(attribute) => ("Unsupported argument", "An argument named", attribute.name_span),
        Item::Property(property) => ("Unsupported property", "An argument or block named", property.name_span),
        Item::Block(block) => ("Unsupported block type", "A block of type", block.header),
    };
    let error = Diagnostic::error(summary, format!("{what} {name:?} is not expected here.")).at(span);
    if block_names.contains(&name) {
        error.hint(format!("{name:?} is a block: write `{name} {{ ... }}` without the equals sign"))
    } else if attribute_names.contains(&name) {
        error.hint(format!("{name:?} is an argument: write `{name} = ...`"))
    } else {
        error.suggest(name, attribute_names.iter().chain(block_names))
    }
}

pub(crate) fn missing_argument(name: &str, body: &Body) -> Diagnostic {
    let detail = format!("The argument {name:?} is required, but no definition was found.");
    Diagnostic::error("Missing required argument", detail).at(body.span())
}

pub(crate) fn duplicate_argument(attribute: &Attribute) -> Diagnostic {
    let detail = format!("The argument {:?} is already set. Each argument may be set only once.", attribute.name);
    Diagnostic::error("Attribute redefined", detail).at(attribute.name_span)
}

pub(crate) fn duplicate_block(block: &Block) -> Diagnostic {
    let detail = format!("Only one {} block is allowed here.", block.kind);
    Diagnostic::error(format!("Duplicate {} block", block.kind), detail).at(block.header)
}
