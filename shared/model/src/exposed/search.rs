//! Finds exposed secrets in texts and values, in time that does not grow with their number.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use hectare_lang::Diagnostics;
use hectare_value::{Marks, Path, PathStep, Str, Value, json};
use rustc_hash::FxHashSet;

use crate::Provider;

/// A shorter text occurs by chance inside others, so it counts only as a whole string.
const SHORTEST_PART: usize = 4;

/// A secret is found as it is, quoted in JSON, or in base64, and in either case of ASCII letters.
#[derive(Default)]
pub struct Exposed {
    texts: BTreeSet<Str>,
    /// In lower case.
    spellings: BTreeSet<Vec<u8>>,
    starts: FxHashSet<[u8; SHORTEST_PART]>,
}

impl Exposed {
    pub fn new(texts: impl IntoIterator<Item = Str>) -> Exposed {
        let mut exposed = Exposed::default();
        exposed.add(texts);
        exposed
    }

    pub fn add(&mut self, texts: impl IntoIterator<Item = Str>) {
        for text in texts {
            if text.len() >= SHORTEST_PART {
                let mut quoted = String::new();
                json::push_string(&mut quoted, &text);
                for spelling in [&*text, &quoted[1..quoted.len() - 1], &BASE64_STANDARD_NO_PAD.encode(&*text)] {
                    let spelling = spelling.as_bytes().to_ascii_lowercase();
                    self.starts.extend(spelling.first_chunk());
                    self.spellings.insert(spelling);
                }
            }
            self.texts.insert(text);
        }
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.texts.contains(text) || !self.places_in(text).is_empty()
    }

    /// The values, each sensitive wherever one of them holds a secret. A mark on one side alone would read as a change.
    pub fn hide<const N: usize>(&self, values: [&Value; N]) -> [Value; N] {
        let mut paths = Vec::new();
        if !self.texts.is_empty() {
            values.iter().for_each(|value| self.find(value, &mut Path::default(), &mut paths));
        }
        values.map(|value| value.mark_paths(&paths, Marks::SENSITIVE))
    }

    /// The same for the objects of a resource. What `terraform_data` copies is hidden however short it is.
    pub fn hide_in_objects<const N: usize>(&self, provider: &Provider, objects: [&Value; N]) -> [Value; N] {
        let inputs = objects.iter().filter(|_| provider.is_builtin()).filter_map(|object| object.get("input"));
        let copied = |Path(steps)| Path([vec![PathStep::Attr("output".into())], steps].concat());
        let paths = inputs.flat_map(|input| input.marked_paths(Marks::SENSITIVE)).map(copied);
        let has_copy = |path: &Path| objects.iter().any(|it| it.at(path).is_some_and(|copy| copy.is_known()));
        let paths: Vec<_> = paths.filter(has_copy).collect();
        self.hide(objects).map(|object| object.mark_paths(&paths, Marks::SENSITIVE))
    }

    pub fn hide_in_diagnostics(&self, mut diagnostics: Diagnostics) -> Diagnostics {
        for diagnostic in diagnostics.iter_mut() {
            let statements = diagnostic.values.iter_mut().map(|(_, statement)| statement);
            for text in statements.chain([&mut diagnostic.summary, &mut diagnostic.detail]) {
                self.places_in(text).into_iter().rev().for_each(|place| text.replace_range(place, "(sensitive value)"));
            }
        }
        diagnostics
    }

    fn find(&self, value: &Value, here: &mut Path, found: &mut Vec<Path>) {
        match value {
            Value::String(text) if self.is_in(text) => found.push(here.clone()),
            Value::Number(number) => {
                let text = number.to_string();
                found.extend((text.len() >= SHORTEST_PART && self.texts.contains(text.as_str())).then(|| here.clone()));
            }
            Value::Marked(..) => {}
            _ => {
                for (at, child) in value.children().iter().enumerate() {
                    here.0.push(value.step_to(at));
                    self.find(child, here, found);
                    here.0.pop();
                }
            }
        }
    }

    /// In order, and without overlaps.
    fn places_in(&self, text: &str) -> Vec<Range<usize>> {
        let mut places: Vec<Range<usize>> = Vec::new();
        if self.spellings.is_empty() {
            return places;
        }
        let text = text.as_bytes().to_ascii_lowercase();
        for (at, start) in text.array_windows().enumerate() {
            let is_free = places.last().is_none_or(|last| last.end <= at);
            if is_free && self.starts.contains(start) {
                places.extend(self.longest_at_start(&text[at..]).map(|length| at..at + length));
            }
        }
        places
    }

    fn longest_at_start(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            let nearest = self.spellings.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = nearest.iter().zip(text).take_while(|(one, other)| one == other).count();
            if shared == nearest.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
    }
}

#[cfg(test)]
mod tests {
    use hectare_lang::Diagnostic;

    use super::*;

    #[test]
    fn a_secret_is_found_in_its_spellings_and_beside_longer_ones() {
        let exposed = Exposed::new(["pass", "pass-1a", "pass-2", "a\"bc", "né€d", "no"].map(Str::from));
        for text in ["my PASS-1z", "no", "{\"k\":\"a\\\"bc\"}", "cGFzcw==", "€né€d€"] {
            assert!(exposed.is_in(text), "{text}");
        }
        for text in ["", "pas", "not", "né€"] {
            assert!(!exposed.is_in(text), "{text}");
        }
        let hidden = exposed.hide_in_diagnostics(Diagnostic::error("No", "€pass-1a, pass-1b, né€d").into());
        assert_eq!(hidden[0].detail, "€(sensitive value), (sensitive value)-1b, (sensitive value)");
    }
}
