//! A plan for the page: searched and counted here, so that a browser never gets more than a screenful.

use std::collections::{BTreeMap, HashMap};

use hectare_model::Plan;
use hectare_render::plan::{self, Part};
use serde::Deserialize;
use serde_json::{Value, json};

const PARTS_AT_ONCE: usize = 100;
const MOST_MODULES: usize = 200;
const MOST_WORDS: usize = 16;

pub(super) struct Outline {
    plan: Plan,
    summary: String,
    /// Each with its subject in lower case.
    parts: Vec<(Part, String)>,
}

/// Only addresses are searched, so no search can reveal a value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    /// Words that must all be in the address.
    search: String,
    action: Option<String>,
    /// Empty for the root.
    module: Option<String>,
    skip: usize,
}

impl Outline {
    pub fn of(plan: Plan) -> Outline {
        let parts = plan::parts(&plan).into_iter().map(|part| {
            let folded = part.subject.to_lowercase();
            (part, folded)
        });
        Outline { parts: parts.collect(), summary: plan::summary(&plan::totals(&plan)), plan }
    }

    pub fn text(&self, part: usize) -> Option<String> {
        Some(self.parts.get(part)?.0.text(&self.plan))
    }

    /// The counts of each filter's choices heed the other filters, and not its own.
    pub fn search(&self, Search { search, action, module, skip }: &Search) -> Value {
        let search = search.to_lowercase();
        let words: Vec<_> = search.split_whitespace().take(MOST_WORDS).collect();
        let mut actions = BTreeMap::<_, u64>::new();
        let mut modules = HashMap::<_, u64>::new();
        let mut found = Vec::new();
        for (at, (part, folded)) in self.parts.iter().enumerate() {
            if !words.iter().all(|word| folded.contains(word)) {
                continue;
            }
            let has_action = action.as_ref().is_none_or(|action| action == part.kind.word());
            let has_module = module.as_ref().is_none_or(|module| *module == part.module);
            *actions.entry(part.kind).or_default() += u64::from(has_module);
            *modules.entry(part.module.as_str()).or_default() += u64::from(has_action);
            found.extend((has_action && has_module).then_some((at, part)));
        }
        let mut modules: Vec<_> = modules.into_iter().collect();
        modules.sort_by_key(|&(name, count)| (std::cmp::Reverse(count), name));
        modules.truncate(MOST_MODULES);
        let actions: Vec<_> = actions.into_iter().map(|(kind, count)| (kind.word(), count)).collect();
        let shown = found.iter().skip(*skip).take(PARTS_AT_ONCE);
        let describe = |(at, part): &(usize, &Part)| {
            let object = part.object(&self.plan).map(ToString::to_string);
            json!({"part": at, "action": part.kind.word(), "address": part.subject, "object": object})
        };
        let parts: Value = shown.map(describe).collect();
        json!({"summary": self.summary, "found": found.len(), "actions": actions, "modules": modules, "parts": parts})
    }
}
