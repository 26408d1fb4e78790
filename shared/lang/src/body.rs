//! Bodies of either syntax: arguments and blocks, and the merging of override files.

use std::sync::Arc;

use hectare_value::Str;
use rustc_hash::FxHashSet;

use crate::expr::Kind;
use crate::{Diagnostic, Diagnostics, Expr, Sources, Span};

/// The inside of a file or block; clones share it. Read it with a [`crate::BodyReader`] or a [`crate::BodyPlan`].
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub(crate) items: Arc<[Item]>,
    span: Span,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: Str,
    pub name_span: Span,
    pub expr: Expr,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: Str,
    pub labels: Vec<Label>,
    /// The type and the labels.
    pub header: Span,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub struct Label {
    pub text: Str,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Attribute(Attribute),
    Block(Block),
    /// A JSON property, which only its reader can tell to be an argument or blocks.
    Property(Attribute),
}

impl Body {
    /// A body with nothing in it, whose missing arguments are reported at `span`.
    pub fn empty(span: Span) -> Body {
        Body::new(Vec::new(), span)
    }

    /// Where a missing argument is reported: the opening brace, or in JSON the closing one.
    pub fn span(&self) -> Span {
        self.span
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Visits the value of every argument, at any depth. It knows nothing of the iterators of `dynamic` blocks.
    pub fn expressions(&self, visit: &mut impl FnMut(&Expr)) {
        for item in self.items.iter() {
            match item {
                Item::Attribute(attribute) | Item::Property(attribute) => visit(&attribute.expr),
                Item::Block(block) => block.body.expressions(visit),
            }
        }
    }

    /// A text that is the same for two bodies only if they mean the same, wherever each stands in its file.
    pub fn canonical_text(&self, sources: &Sources) -> String {
        let text = |item: &Item| match item {
            Item::Attribute(attribute) => format!("={:?}", sources.slice(sources.whole_lines(attribute.span()))),
            Item::Property(property) => format!(":{:?}{:?}", property.name, sources.slice(property.expr.span())),
            Item::Block(Block { kind, labels, body, .. }) => {
                let labels = Vec::from_iter(labels.iter().map(|label| &label.text));
                format!("{kind}{labels:?}{{{}}}", body.canonical_text(sources))
            }
        };
        self.items.iter().map(text).collect()
    }

    /// Each argument of `newer` replaces the one of its name, and its blocks all those of their type.
    pub fn overridden_by(&self, newer: &Body) -> Body {
        let replacements = newer.with_dynamic_blocks();
        let replaced: FxHashSet<&Str> = replacements.iter().map(Item::generated_name).collect();
        let mut items = self.with_dynamic_blocks();
        items.retain(|item| !replaced.contains(item.generated_name()));
        items.extend(replacements.iter().cloned());
        Body::new(items, self.span)
    }

    /// The items of both, as an escaping block `_ { }` joins its parent.
    pub fn joined_with(&self, other: &Body) -> Body {
        Body::new(self.items.iter().chain(other.items.iter()).cloned().collect(), self.span)
    }

    pub(crate) fn new(items: Vec<Item>, span: Span) -> Body {
        Body { items: items.into(), span }
    }

    /// Reads a JSON object as a body. An array of objects gives the properties of them all.
    pub(crate) fn from_json(json: &Expr, span: Span, diagnostics: &mut Diagnostics) -> Body {
        let properties = json_properties(json, "arguments and blocks", diagnostics).into_iter();
        Body::new(properties.filter(|property| property.name != "//").map(Item::Property).collect(), span)
    }

    /// The items, with a well-formed JSON `dynamic` property read as blocks.
    fn with_dynamic_blocks(&self) -> Vec<Item> {
        let mut items = Vec::new();
        for item in self.items.iter() {
            if let Item::Property(property) = item
                && property.name == "dynamic"
            {
                let mut problems = Diagnostics::default();
                let blocks = property.json_blocks(&["type"], &mut problems);
                if problems.is_empty() {
                    items.extend(blocks.into_iter().map(Item::Block));
                    continue;
                }
            }
            items.push(item.clone());
        }
        items
    }
}

impl From<Block> for Body {
    fn from(block: Block) -> Body {
        let span = block.header;
        Body::new(vec![Item::Block(block)], span)
    }
}

impl Attribute {
    /// From the name to the end of the value.
    pub fn span(&self) -> Span {
        self.name_span.to(self.expr.span())
    }

    /// Reads a JSON property as blocks: one level of objects for each label, then a body or an array of bodies.
    pub(crate) fn json_blocks(&self, label_names: &[&str], diagnostics: &mut Diagnostics) -> Vec<Block> {
        let mut labelled = vec![(Vec::new(), self.expr.clone())];
        for label_name in label_names {
            let mut deeper = Vec::new();
            for (labels, json) in labelled {
                let what = format!("the {label_name} of each {} block", self.name);
                let known = diagnostics.len();
                let properties = json_properties(&json, &what, diagnostics);
                if properties.is_empty() && diagnostics.len() == known {
                    let detail = format!("At least one property is needed here, whose name is {what}.");
                    diagnostics.push(Diagnostic::error("Missing block label", detail).at(json.span()));
                }
                for property in properties {
                    let label = Label { text: property.name, span: property.name_span };
                    deeper.push(([labels.as_slice(), &[label]].concat(), property.expr));
                }
            }
            labelled = deeper;
        }
        let mut blocks = Vec::new();
        for (labels, json) in labelled {
            let bodies = match json.kind() {
                Kind::Literal(value) if value.is_null() => &[],
                Kind::Tuple(bodies) => &**bodies,
                _ => std::slice::from_ref(&json),
            };
            for body in bodies {
                let header = Span { end: json.span().start + 1, ..json.span() };
                let closing = Span { start: body.span().end - 1, ..body.span() };
                let body = Body::from_json(body, closing, diagnostics);
                blocks.push(Block { kind: self.name.clone(), labels: labels.clone(), header, body });
            }
        }
        blocks
    }
}

impl Block {
    /// The header as it is written: `resource "a" "b"`.
    pub fn title(&self) -> String {
        self.labels.iter().fold(self.kind.to_string(), |title, label| format!("{title} {:?}", label.text.as_str()))
    }
}

impl Item {
    pub(crate) fn name(&self) -> &Str {
        match self {
            Item::Attribute(attribute) | Item::Property(attribute) => &attribute.name,
            Item::Block(block) => &block.kind,
        }
    }

    /// The name, or for a `dynamic` block that of the blocks it generates.
    fn generated_name(&self) -> &Str {
        match self {
            Item::Block(Block { kind, labels, .. }) if kind == "dynamic" && !labels.is_empty() => &labels[0].text,
            _ => self.name(),
        }
    }
}

fn json_properties(json: &Expr, what: &str, diagnostics: &mut Diagnostics) -> Vec<Attribute> {
    let mut properties = Vec::new();
    for object in json.as_list().unwrap_or(std::slice::from_ref(json)) {
        match object.kind() {
            Kind::Object(pairs) => properties.extend(pairs.iter().filter_map(|(key, value)| {
                let Kind::JsonString(name, _) = key.kind() else { return None };
                Some(Attribute { name: name.clone(), name_span: key.span(), expr: value.clone() })
            })),
            Kind::Literal(value) if value.is_null() => {}
            _ => {
                let detail = format!("An object, or an array of objects, is needed here to give {what}.");
                diagnostics.push(Diagnostic::error("Incorrect JSON value type", detail).at(object.span()));
            }
        }
    }
    properties
}
