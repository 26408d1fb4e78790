//! Laying out a difference: one symbol a line, aligned keys, and counts for what is unchanged.

use hectare_lang::is_identifier;
use hectare_value::{Value, quote};

use super::{Diff, Edit, Keyed, Listed, Nested, Secrecy, Shape};
use crate::{CYAN, Colour, GREEN, GREY, RED, YELLOW, counted, put};

/// These help to recognise an object, so they are shown even when unchanged.
const ALWAYS_SHOWN: [&str; 3] = ["id", "name", "tags"];

pub struct Printer {
    pub text: String,
    pub(super) colour: Colour,
    /// A state has nothing to mark, so it has no column for symbols.
    has_symbols: bool,
}

/// What stands in the three columns before a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symbol {
    Edit(Edit),
    Read,
    DeleteThenCreate,
    CreateThenDelete,
    Forget,
    ForgetThenCreate,
}

/// Where and how a value is printed.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub depth: usize,
    pub shows_unchanged: bool,
    /// A removed value is followed by `-> null`.
    pub says_null: bool,
    /// What holds the value forces a replacement, and says so on its parts.
    pub forced: bool,
}

impl Printer {
    pub fn for_changes(colour: Colour) -> Printer {
        Printer { text: String::new(), colour, has_symbols: true }
    }

    pub fn for_state(colour: Colour) -> Printer {
        Printer { text: String::new(), colour, has_symbols: false }
    }

    /// Prints what differs, going on from the middle of a line that is indented `depth` times.
    pub fn changed_parts(&mut self, diff: &Diff, depth: usize) {
        self.diff(diff, Place { depth, shows_unchanged: false, says_null: true, forced: false });
    }

    pub fn all_parts(&mut self, diff: &Diff, depth: usize) {
        self.diff(diff, Place { depth, shows_unchanged: true, says_null: true, forced: false });
    }

    pub fn symbol(&mut self, symbol: Symbol) {
        let colour = self.colour;
        let plus = colour.paint(GREEN, '+');
        let minus = colour.paint(RED, '-');
        match symbol {
            _ if !self.has_symbols => {}
            Symbol::Edit(Edit::Keep) => self.text.push_str("    "),
            Symbol::Edit(Edit::Add) => put!(self.text, "  {plus} "),
            Symbol::Edit(Edit::Change) => put!(self.text, "  {} ", colour.paint(YELLOW, '~')),
            Symbol::Edit(Edit::Remove) => put!(self.text, "  {minus} "),
            Symbol::Read => put!(self.text, " {} ", colour.paint(CYAN, "<=")),
            Symbol::DeleteThenCreate => put!(self.text, "{minus}/{plus} "),
            Symbol::CreateThenDelete => put!(self.text, "{plus}/{minus} "),
            Symbol::ForgetThenCreate => put!(self.text, "{}/{plus} ", colour.paint(RED, '.')),
            Symbol::Forget => put!(self.text, "  {} ", colour.paint(RED, '.')),
        }
    }

    pub(super) fn diff(&mut self, diff: &Diff, place: Place) {
        match &diff.shape {
            Shape::Leaf { before, after } => self.leaf(diff, *before, *after, place),
            Shape::Unknown(before) => {
                if let Some(before) = before {
                    self.diff(before, place.without_notes());
                    self.text.push_str(" -> ");
                }
                self.text.push_str("(known after apply)");
                self.replacement_note(diff, place);
            }
            Shape::Swap(halves) => {
                self.diff(&halves[0], place.without_notes());
                self.arrow();
                self.diff(&halves[1], place.without_notes());
            }
            Shape::Sensitive(_) => self.word("(sensitive value)", diff, place),
            Shape::WriteOnly { sensitive: true } => self.word("(sensitive, write-only attribute)", diff, place),
            Shape::WriteOnly { sensitive: false } => self.word("(write-only attribute)", diff, place),
            Shape::Entries(_, entries) if entries.is_empty() => self.word("{}", diff, place),
            Shape::Entries(kind, entries) => self.entries(diff, *kind, entries, place),
            Shape::Elements(_, elements) if elements.is_empty() => self.word("[]", diff, place),
            Shape::Elements(kind, elements) => self.elements(diff, *kind, elements, place),
            Shape::Block { attributes, blocks } => self.block(diff, attributes, blocks, place),
            Shape::SensitiveBlock(_) => self.sensitive_block(diff, place),
            Shape::UnknownBlocks => self.word("(known after apply)", diff, place),
        }
    }

    fn leaf(&mut self, diff: &Diff, before: Option<&Value>, after: Option<&Value>, place: Place) {
        if [before, after].into_iter().flatten().any(|value| value.as_str().is_some()) {
            return self.strings(diff, before.and_then(Value::as_str), after.and_then(Value::as_str), place);
        }
        let shown = |value: Option<&Value>| match value {
            Some(Value::Bool(truth)) => truth.to_string(),
            Some(Value::Number(number)) => number.to_string(),
            _ => "null".into(),
        };
        if diff.edit == Edit::Change {
            self.text.push_str(&shown(before));
            self.arrow();
        }
        let says_null = place.says_null && before.is_some_and(|before| !before.is_null());
        self.word(&shown(after.or(before)), diff, Place { says_null, ..place });
    }

    fn block(&mut self, diff: &Diff, attributes: &[(&str, Diff)], blocks: &[Nested], place: Place) {
        if attributes.is_empty() && blocks.is_empty() {
            return self.word("{}", diff, Place { says_null: false, ..place });
        }
        self.text.push('{');
        self.replacement_note(diff, place);
        let inner = Place { says_null: true, ..place.inner() };
        self.attributes(attributes, inner);
        let (shown, hidden): (Vec<_>, Vec<_>) = blocks.iter().partition(|nested| inner.shows(&nested.diff));
        for (at, kind) in shown.chunk_by(|a, b| a.kind == b.kind).enumerate() {
            if at > 0 || !attributes.is_empty() {
                self.text.push('\n');
            }
            kind.iter().for_each(|nested| self.nested_block(nested, inner));
        }
        if !hidden.is_empty() {
            self.text.push('\n');
            self.hidden(hidden.len(), "block", inner);
        }
        self.close('}', place);
    }

    fn nested_block(&mut self, nested: &Nested, place: Place) {
        self.open_line(&nested.diff, place);
        put!(self.text, "{} ", nested.kind);
        if let Some(label) = nested.label {
            put!(self.text, "{} ", quote(label));
        }
        self.diff(&nested.diff, place);
    }

    fn sensitive_block(&mut self, diff: &Diff, place: Place) {
        self.text.push('{');
        self.replacement_note(diff, place);
        self.comment("At least one attribute in this block is (or was) sensitive,", place.inner());
        self.comment("so its contents will not be displayed.", place.inner());
        self.close('}', place);
    }

    fn attributes(&mut self, attributes: &[(&str, Diff)], place: Place) {
        let names: Vec<_> = attributes.iter().map(|(name, _)| attribute_name(name)).collect();
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
        let mut hidden = 0;
        for ((key, diff), name) in attributes.iter().zip(names) {
            let place = Place { shows_unchanged: place.shows_unchanged || ALWAYS_SHOWN.contains(key), ..place };
            if place.shows(diff) {
                self.assignment(&name, width, diff, place);
            } else {
                hidden += 1;
            }
        }
        self.hidden(hidden, "attribute", place);
    }

    fn entries(&mut self, diff: &Diff, kind: Keyed, entries: &[(&str, Diff)], place: Place) {
        self.text.push('{');
        let mut inner = place.inner();
        match kind {
            Keyed::NestedMap => inner.forced = place.forced || diff.forces_replacement,
            _ => self.replacement_note(diff, place),
        }
        inner.says_null = match kind {
            Keyed::Object | Keyed::NestedMap => false,
            Keyed::Map => diff.edit != Edit::Remove,
            Keyed::NestedObject => true,
        };
        match kind {
            Keyed::Object | Keyed::NestedObject => self.attributes(entries, inner),
            Keyed::Map | Keyed::NestedMap => self.map_elements(kind, entries, inner),
        }
        self.close('}', place);
        self.null_note(diff, place);
    }

    fn map_elements(&mut self, kind: Keyed, entries: &[(&str, Diff)], place: Place) {
        let keys: Vec<_> = entries.iter().map(|(key, _)| quote(key)).collect();
        let width = if kind == Keyed::Map { keys.iter().map(String::len).max().unwrap_or(0) } else { 0 };
        for ((_, diff), key) in entries.iter().zip(keys).filter(|((_, diff), _)| place.shows(diff)) {
            self.assignment(&key, width, diff, place);
            if kind == Keyed::NestedMap {
                self.text.push(',');
            }
        }
        self.hidden(entries.iter().filter(|(_, diff)| !place.shows(diff)).count(), "element", place);
    }

    /// A plain list shows one unchanged neighbour on each side of a change, and counts the others where they are.
    fn elements(&mut self, diff: &Diff, kind: Listed, elements: &[Diff], place: Place) {
        self.text.push('[');
        let mut inner = Place { says_null: false, ..place.inner() };
        match kind {
            Listed::NestedSet => inner.forced = place.forced || diff.forces_replacement,
            _ => self.replacement_note(diff, place),
        }
        let mut hidden = 0;
        for (at, element) in elements.iter().enumerate() {
            let mut near = elements[at.saturating_sub(1)..].iter().take(if at == 0 { 2 } else { 3 });
            if !(inner.shows(element) || kind == Listed::List && near.any(|other| other.edit != Edit::Keep)) {
                hidden += 1;
                continue;
            }
            if kind == Listed::List {
                self.hidden(std::mem::take(&mut hidden), "element", inner);
            }
            self.open_line(element, inner);
            self.diff(element, Place { shows_unchanged: inner.shows_unchanged || element.edit == Edit::Keep, ..inner });
            self.text.push(',');
        }
        self.hidden(hidden, "element", inner);
        self.close(']', place);
        self.null_note(diff, place);
    }

    fn assignment(&mut self, key: &str, width: usize, diff: &Diff, place: Place) {
        self.open_line(diff, place);
        self.text.push_str(key);
        self.spaces(width.saturating_sub(key.chars().count()));
        self.text.push_str(" = ");
        self.diff(diff, place);
    }

    fn open_line(&mut self, diff: &Diff, place: Place) {
        match diff.shape {
            _ if diff.edit != Edit::Change => {}
            Shape::Sensitive(secrecy) => self.secrecy_warning("attribute value", secrecy, place),
            Shape::SensitiveBlock(secrecy) => {
                self.secrecy_warning("block", Secrecy { same_value: false, ..secrecy }, place)
            }
            _ => {}
        }
        self.line(place.depth, diff.edit);
    }

    fn secrecy_warning(&mut self, subject: &str, secrecy: Secrecy, place: Place) {
        let (first, second) = match (secrecy.before, secrecy.after) {
            (true, false) => ("will no longer be marked as sensitive", ""),
            (false, true) => ("will be marked as sensitive and will not", "display in UI output "),
            _ => return,
        };
        let ending = if secrecy.same_value { " The value is unchanged." } else { "" };
        self.comment(&format!("{}: this {subject} {first}", self.colour.paint(YELLOW, "Warning")), place);
        self.comment(&format!("{second}after applying this change.{ending}"), place);
    }

    fn comment(&mut self, text: &str, place: Place) {
        self.text.push('\n');
        self.spaces(4 * place.depth + if self.has_symbols { 2 } else { 0 });
        put!(self.text, "# {text}");
    }

    fn hidden(&mut self, count: usize, noun: &str, place: Place) {
        if count > 0 {
            self.line(place.depth, Edit::Keep);
            let note = format!("# ({} hidden)", counted(count, &format!("unchanged {noun}")));
            put!(self.text, "{}", self.colour.paint(GREY, note));
        }
    }

    pub(super) fn word(&mut self, word: &str, diff: &Diff, place: Place) {
        self.text.push_str(word);
        self.null_note(diff, place);
        self.replacement_note(diff, place);
    }

    pub(super) fn null_note(&mut self, diff: &Diff, place: Place) {
        if diff.edit == Edit::Remove && place.says_null {
            put!(self.text, " {}", self.colour.paint(GREY, "-> null"));
        }
    }

    pub(super) fn replacement_note(&mut self, diff: &Diff, place: Place) {
        if diff.forces_replacement || place.forced {
            put!(self.text, " {}", self.colour.paint(RED, "# forces replacement"));
        }
    }

    pub(super) fn arrow(&mut self) {
        put!(self.text, " {} ", self.colour.paint(YELLOW, "->"));
    }

    pub(super) fn close(&mut self, bracket: char, place: Place) {
        self.line(place.depth, Edit::Keep);
        self.text.push(bracket);
    }

    pub(super) fn line(&mut self, depth: usize, edit: Edit) {
        self.text.push('\n');
        self.spaces(4 * depth);
        self.symbol(Symbol::Edit(edit));
    }

    fn spaces(&mut self, count: usize) {
        self.text.extend(std::iter::repeat_n(' ', count));
    }
}

impl Place {
    pub fn inner(self) -> Place {
        Place { depth: self.depth + 1, forced: false, ..self }
    }

    pub fn without_notes(self) -> Place {
        Place { says_null: false, forced: false, ..self }
    }

    fn shows(self, diff: &Diff) -> bool {
        self.shows_unchanged || diff.edit != Edit::Keep
    }
}

fn attribute_name(name: &str) -> std::borrow::Cow<'_, str> {
    if is_identifier(name) { name.into() } else { quote(name).into() }
}
