//! Refuses a change that is computed from an object which was left out, and which the state lacks. The apply would never
//! learn that value.

use hectare_lang::Diagnostic;
use hectare_model::{Action, Difference, InstanceAddr, OutputChange};
use hectare_value::{Marks, Value};
use rustc_hash::FxHashMap;

use super::survey::{Surveyor, ValueOf, planning_at};
use super::{Comparison, Planner, output_address};
use crate::failure::Reports;
use crate::walk::{Job, stored_value};

/// How many missing objects a message names.
const MOST_NAMED: usize = 10;

impl Planner<'_> {
    /// An unknown value does not say where it comes from, so the branch is evaluated once more with those marked.
    pub(super) async fn check_nothing_rests_on_missing(&self, comparison: &Comparison<'_>, outputs: &[OutputChange]) {
        let Some(missing) = comparison.list_missing() else { return };
        let planned: FxHashMap<InstanceAddr, Value> = (self.changes.borrow().iter())
            .filter(|change| change.deposed.is_none())
            .map(|change| (change.addr.clone(), change.after.clone()))
            .collect();
        let value_of: ValueOf = &|addr, resource, _| {
            let value =
                planned.get(addr).cloned().unwrap_or_else(|| stored_value(&self.prior.borrow(), resource, addr));
            if value.is_known() { value } else { value.with_marks(Marks::TRACED) }
        };
        let job = Job { reports: &Reports::default(), ..self.job };
        let phase = planning_at(comparison.timestamp);
        let survey = Surveyor { job, past: None, phase, address_of: &|addr| addr, value_of }.run().await;

        let is_traced = |value: &Value| !value.is_wholly_known() && value.deep_marks().contains(Marks::TRACED);
        let selected = comparison.selected.borrow();
        let instances = survey.instances.iter().filter(|(addr, declared)| {
            selected.contains_key(*addr) && (is_traced(&declared.config) || is_traced(&declared.provider_config()))
        });
        let outputs = outputs.iter().filter(|output| {
            output.action != Action::Delete && survey.outputs.get(&output.name).is_some_and(is_traced)
        });
        for address in instances.map(|(addr, _)| addr.to_string()).chain(outputs.map(|it| output_address(&it.name))) {
            let detail = format!("{address} is computed from an object that the state does not have. {missing}");
            let mistake = Diagnostic::error("The branch needs a merge", detail).address(address);
            self.job.reports.add(mistake.hint(comparison.hint_for_missing()));
        }
    }
}

impl Comparison<'_> {
    /// For a plan that has failed, as it does where `count` or `for_each` is computed from a missing object.
    pub(super) fn warn_of_missing(&self) -> Option<Diagnostic> {
        let warning = Diagnostic::warning("The branch may need a merge", self.list_missing()?);
        Some(warning.hint(self.hint_for_missing()))
    }

    fn list_missing(&self) -> Option<String> {
        let left_out = self.left_out.borrow();
        let mut missing = left_out.iter().filter(|(_, difference)| **difference == Some(Difference::NotInState));
        let named: String = missing.by_ref().take(MOST_NAMED).map(|(addr, _)| format!("\n  {addr}")).collect();
        let more = match missing.count() {
            0 => String::new(),
            count => format!("\n  and {count} more"),
        };
        (!named.is_empty())
            .then(|| format!("The merge base declares these, and -since does not make them:{named}{more}"))
    }

    fn hint_for_missing(&self) -> String {
        format!("if someone has removed them, merge {}; otherwise plan without -since", self.since.branch.reference)
    }
}
