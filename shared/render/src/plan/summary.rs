//! What opens a plan that is too long to read: its changes counted by action and module, the gravest first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hectare_model::{Change, ModulePath};

use super::parts::Kind;
use crate::numbers::Count;
use crate::{BOLD, CYAN, Colour, GREEN, RED, YELLOW, put};

const LONG_PLAN: usize = 1000;
const MODULES_OF_AN_ACTION: usize = 10;

/// Empty for a short plan.
pub(super) fn of(changes: &[&Change], colour: Colour) -> String {
    if changes.len() < LONG_PLAN {
        return String::new();
    }
    let mut counts = BTreeMap::<Kind, BTreeMap<ModulePath, u64>>::new();
    for alike in changes.chunk_by(|a, b| Kind::of(a) == Kind::of(b) && a.addr.module == b.addr.module) {
        *counts.entry(Kind::of(alike[0])).or_default().entry(alike[0].addr.module.path()).or_default() +=
            alike.len() as u64;
    }
    let heading = format!("Summary of {} changes:", Count(changes.len() as u64));
    let mut text = format!("\n{}\n", colour.paint(BOLD, heading));
    for (kind, modules) in counts {
        let style = match kind {
            Kind::Destroy | Kind::Replace | Kind::Forget => RED,
            Kind::Update => YELLOW,
            Kind::Create => GREEN,
            _ => CYAN,
        };
        let heading = format!("{} to {}", Count(modules.values().sum()), kind.word());
        put!(text, "\n  {}\n", colour.paint(style.bold(), heading));
        let mut modules: Vec<_> = modules.into_iter().collect();
        modules.sort_by_key(|(_, count)| Reverse(*count));
        let (named, rest) = modules.split_at(modules.len().min(MODULES_OF_AN_ACTION));
        for (module, count) in named {
            let name = if module.0.is_empty() { "the root module".into() } else { module.to_string() };
            put!(text, "  {:>11}  {name}\n", Count(*count));
        }
        if !rest.is_empty() {
            let count = Count(rest.iter().map(|(_, count)| count).sum());
            put!(text, "  {count:>11}  in {}\n", crate::counted(rest.len(), "other module"));
        }
    }
    text + &super::rule(colour)
}
