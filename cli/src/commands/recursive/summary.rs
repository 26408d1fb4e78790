//! Shows the plans of many roots: those with anything to show in the order of their applies, and then one summary.

use std::cmp::Reverse;

use hectare_model::{Plan, PlanMode, Tally};

use super::planning::Planned;
use crate::commands::plan;
use crate::context::Context;
use crate::failure::Result;
use crate::json;
use crate::render::plan::{rule, summary, totals};
use crate::render::{BOLD, counted};
use crate::roots::Roots;
use crate::roots::order::Reading;

pub async fn show(roots: &Roots<'_>, planned: &Planned) -> Result {
    let ui = roots.context.ui;
    let pass = roots.pass(planned.edges.clone(), Reading::IsIgnored);
    let edges = if planned.mode() == PlanMode::Destroy { planned.edges.reversed() } else { planned.edges.clone() };
    let mut shown = Vec::new();
    for root in edges.in_order() {
        let plan = &planned.plans[root];
        if ui.has_events() {
            let events = async |context: Context<'_>| context.ui.write_json(|out| json::events::plan(plan, out));
            roots.within(root, &pass, events).await;
        }
        if plan::has_work(plan) || !plan.deferred.is_empty() {
            let name = &roots.all[root].name;
            ui.print_text(&format!("{}\n{}\n", rule(ui.colour), ui.colour.paint(BOLD, format!("Root {name}"))))?;
            plan::show_text(plan, roots.context)?;
            shown.push((name, totals(plan), plan));
        }
    }
    // What is destroyed cannot be had back, so it must not be overlooked among hundreds of lines.
    shown.sort_by_key(|(_, tally, _)| Reverse(tally.destroyed));
    let total = shown.iter().fold(Tally::default(), |total, (_, tally, _)| total + *tally);
    if ui.has_events() {
        ui.write_json(|out| json::events::change_summary("plan", &format!("Plan: {}", summary(&total)), &total, out))?;
    }
    if shown.is_empty() {
        return ui.print_success(&format!("\nNo changes in {}.", counted(roots.all.len(), "root")));
    }
    let width = shown.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or(0);
    let lines: String = shown
        .iter()
        .map(|(name, tally, plan)| format!("  {name:width$}  {}{}\n", summary(tally), remark(plan)))
        .collect();
    let title = format!("Changes in {} of {}:", shown.len(), counted(roots.all.len(), "root"));
    let last = format!("{} {}", ui.colour.paint(BOLD, "In all:"), summary(&total));
    ui.print_text(&format!("{}\n{}\n{lines}\n{last}\n", rule(ui.colour), ui.colour.paint(BOLD, title)))
}

fn remark(plan: &Plan) -> String {
    match plan.deferred.len() {
        0 => String::new(),
        count => format!(" {count} deferred."),
    }
}
