//! Keeps sensitive and ephemeral values out of what providers say: they do not know which values those are.

use std::cmp::Reverse;

use hectare_lang::schema::Block;
use hectare_model::{Finding, contract};
use hectare_value::{Value, json, quote};

const HIDDEN: &str = "(sensitive value)";
/// Shorter texts occur by chance in any sentence, so they are hidden only between quotes.
const SHORTEST_BARE: usize = 4;

/// The values that a task dealt with. They are looked into only if there is a finding.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<Value>);

impl Secrets {
    /// Notes the parts that are marked.
    pub fn note(&mut self, value: &Value) {
        if value.contains_marks() {
            self.0.push(value.clone());
        }
    }

    /// Also notes the parts that the schema calls sensitive.
    pub fn note_under(&mut self, block: &Block, value: &Value) {
        self.note(&contract::marked(block, value, &[]));
    }

    pub fn hide_in(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        if !findings.is_empty() {
            let texts = self.texts();
            for finding in &mut findings {
                finding.summary = hide(&finding.summary, &texts);
                finding.detail = hide(&finding.detail, &texts);
            }
        }
        findings
    }

    pub fn hide(&self, text: &str) -> String {
        hide(text, &self.texts())
    }

    /// The longest first, so that no part of one is left over by another inside it.
    fn texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        self.0.iter().for_each(|value| find_marked(value, &mut texts));
        texts.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        texts.dedup();
        texts
    }
}

fn hide(text: &str, secrets: &[String]) -> String {
    let mut pieces = vec![text];
    for secret in secrets.iter().filter(|secret| text.contains(secret.as_str())) {
        pieces = pieces.into_iter().flat_map(|piece| piece.split(secret.as_str())).collect();
    }
    pieces.join(HIDDEN)
}

fn find_marked(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::Marked(_, inner) => spell_out(inner, texts),
        _ if value.contains_marks() => value.children().iter().for_each(|child| find_marked(child, texts)),
        _ => {}
    }
}

/// Adds each scalar as it is, and as Go and JSON quote it.
fn spell_out(value: &Value, texts: &mut Vec<String>) {
    let text = match value.unmark().0 {
        Value::String(text) if !text.is_empty() => text.to_string(),
        Value::Number(number) => number.to_string(),
        other => return other.children().iter().for_each(|child| spell_out(child, texts)),
    };
    if text.len() < SHORTEST_BARE {
        return texts.extend([quote(&text), format!("'{text}'")]);
    }
    let mut as_json = String::new();
    json::push_string(&mut as_json, &text);
    texts.extend([quote(&text), as_json].map(|quoted| quoted[1..quoted.len() - 1].to_owned()));
    texts.push(text);
}

#[cfg(test)]
mod tests {
    use hectare_value::Marks;

    use super::*;

    #[test]
    fn marked_texts_are_hidden_however_they_are_quoted() {
        let secret = |text: &str| Value::string(text).with_marks(Marks::SENSITIVE);
        let mut secrets = Secrets::default();
        secrets.note(&Value::tuple(vec![secret("two\nlines"), secret("a"), secret("value"), Value::string("open")]));
        assert_eq!(
            secrets.hide("a bad open \"two\\nlines\", \"a\", two\nlines"),
            "a bad open \"(sensitive value)\", (sensitive value), (sensitive value)"
        );
    }
}
