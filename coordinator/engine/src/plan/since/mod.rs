//! `-since`: plans only what a branch has changed since its merge base. `docs/since.md` gives the rules in words.
//!
//! Before the plan's walk, the working tree (the head) and the base are each evaluated against the state (`survey`).
//! In the walk, an instance that evaluates as at the base is left out, and its dependents see its stored value.
//! After the walk, `ownership` refuses changes that would undo someone else's work, and `missing` those that rest on
//! an object which the state lacks. `other_roots` carries a change from one root to the next.

mod compare;
mod files;
mod missing;
mod other_roots;
mod ownership;
mod survey;
mod writes;

use std::cell::RefCell;
use std::collections::BTreeMap;

use hectare_config::Config;
use hectare_lang::Diagnostic;
use hectare_model::{
    BranchSummary, Difference, InstanceAddr, Mode, Object, OutputChange, OutputState, PlanMode, Since, State, contract,
};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

use self::compare::{OUTPUT_ARGUMENT, Reading, argument, differs, is_part_of, is_proposed, output_as_object};
use self::survey::{Declared, Past, Version};
use super::stored::Stored;
use super::{Decision, Planner};
use crate::failure::Attempt;
use crate::graph::Via;
use crate::walk::{Instance, Job, Walk, ignored_changes, stored_value};

/// The merge base, loaded and not yet evaluated.
pub struct Base<'a> {
    since: &'a Since,
    past: Past<'a>,
}

/// Both ends of a branch, and what the plan has made of their differences so far.
pub struct Comparison<'a> {
    since: &'a Since,
    timestamp: u64,
    base: Version,
    head: Version,
    /// The declared instances that are planned, as the plan's walk evaluated them.
    selected: RefCell<FxHashMap<InstanceAddr, Declared>>,
    /// Each instance that was left out, with how the state differs from the branch there.
    left_out: RefCell<BTreeMap<InstanceAddr, Option<Difference>>>,
    differing_outputs: RefCell<BTreeMap<Str, Difference>>,
    /// The outputs that the branch changes, as the base has them.
    outputs_at_base: RefCell<BTreeMap<Str, Value>>,
}

impl<'a> Base<'a> {
    pub async fn load(job: Job<'a>, since: &'a Since) -> Attempt<Base<'a>> {
        let options = &job.inputs.options;
        if options.mode != PlanMode::Normal || options.invoke.is_some() || options.allow_deferral {
            let detail = "-since cannot be used with -destroy, -refresh-only, -invoke or -allow-deferral.";
            return Err(job.reports.fail(Diagnostic::error("Incompatible options", detail)));
        }
        let past = Past::load(job, since, &since.base).await;
        Ok(Base { since, past: past.map_err(|cause| job.reports.fail(unusable_base(since, &cause)))? })
    }

    pub fn config(&self) -> &Config {
        &self.past.graph.config
    }

    /// `start` is the state after the branch's moves.
    pub async fn compare(self, job: Job<'a>, start: &State, timestamp: u64) -> Attempt<Comparison<'a>> {
        let since = self.since;
        let mut head = Version::of_head(job, start, timestamp).await;
        head.reads_at_base = other_roots::reads_at_base(job, &head, start).await?;
        let base = self.past.evaluate(job, start, &head, timestamp).await;
        Ok(Comparison {
            since,
            timestamp,
            base: base.map_err(|cause| job.reports.fail(unusable_base(since, &cause)))?,
            head,
            selected: RefCell::default(),
            left_out: RefCell::default(),
            differing_outputs: RefCell::default(),
            outputs_at_base: RefCell::default(),
        })
    }
}

fn unusable_base(since: &Since, cause: &str) -> Diagnostic {
    let detail = format!("The configuration at {} has an error:\n\n{cause}", since.branch.describe_base());
    Diagnostic::error("Cannot evaluate the merge base", detail).hint("plan without -since")
}

impl Planner<'_> {
    /// The decision for a declared instance that the branch has not changed. None if it is to be planned.
    pub(super) async fn leave_out(&self, instance: &Instance<'_>) -> Attempt<Option<Decision>> {
        let Some(comparison) = self.comparison else { return Ok(None) };
        let addr = &instance.addr;
        let config = instance.scope().config(instance.resource).await?;
        let now = Declared::new(instance.site, instance.resource, instance.setup.clone(), config).await?;
        let stored = stored_value(self.start, instance.resource, addr);
        let is_selected = comparison.has_changed(addr, &now, &stored, self.current(addr))
            || match addr.resource.mode {
                Mode::Data => self.must_read_again(comparison, instance, &now, &stored),
                _ => self.is_asked_for(comparison, instance).await?,
            };
        if is_selected {
            comparison.selected.borrow_mut().insert(addr.clone(), now);
            return Ok(None);
        }
        self.claim_import(addr);
        comparison.left_out.borrow_mut().insert(addr.clone(), difference(&now, &stored));
        if self.moves.previous(addr).is_none() || addr.resource.mode != Mode::Managed {
            return Ok(Some(Decision::unchanged(stored)));
        }
        // The move is the branch's own, so the plan shows it.
        let mut change = self.change(addr, instance.provider()?);
        change.before = stored.clone();
        change.after = stored;
        Ok(Some(self.decide_now(change)))
    }

    /// Whether something other than its arguments calls for planning a managed instance.
    async fn is_asked_for(&self, comparison: &Comparison<'_>, instance: &Instance<'_>) -> Attempt<bool> {
        let addr = &instance.addr;
        let has_new_import = self.imports.borrow().contains_key(addr) && !comparison.base.imports(addr);
        let is_stored = self.current(addr).is_some();
        // A move is shown with its object, which only the provider may be able to read.
        let is_unreadable = || !stored_value(self.start, instance.resource, addr).is_known();
        Ok(self.forced.contains(addr)
            || is_stored && self.moves.previous(addr).is_some() && is_unreadable()
            || has_new_import && (!is_stored || self.doubt_at(addr).is_some())
            || is_stored && self.is_triggered(instance).await?)
    }

    /// Whether a data source with the base's arguments could give another result because of the branch. One that a
    /// provider is configured from is read too, since a stored token may have run out.
    fn must_read_again(&self, comparison: &Comparison, instance: &Instance, now: &Declared, stored: &Value) -> bool {
        let feeds_provider = instance.site.id().is_some_and(|id| self.feeds_provider[id]);
        let is_anothers = difference(now, stored) == Some(Difference::OtherValues);
        instance.site.awaits_change(Via::Reference)
            || comparison.head.reads_at_base.contains_key(&instance.addr)
            || files::reads_branchs_change(comparison.since, self.job.inputs, now)
            || feeds_provider && !is_anothers && now.config.is_wholly_known()
    }

    /// Whether the branch has removed the instance, as opposed to never having had it.
    pub(super) fn may_remove(&self, addr: &InstanceAddr) -> bool {
        self.comparison.is_none_or(|comparison| comparison.base.may_declare(addr))
    }

    /// For an object that no instance of the branch stands for. One that is left out is noted.
    pub(super) fn selects_undeclared(&self, stored: &Stored) -> bool {
        let Some(comparison) = self.comparison else { return true };
        let addr = &stored.addr;
        if let Some(head) = comparison.head.config(addr).filter(|_| stored.deposed.is_some()) {
            return comparison.base.config(addr).is_none_or(|base| base.pinned != head.pinned);
        }
        let is_selected = self.may_remove(addr);
        if !is_selected {
            comparison.left_out.borrow_mut().insert(addr.clone(), Some(Difference::OnlyInState));
        }
        is_selected
    }

    /// `now` is none for an output that the branch does not declare. One that is left out is noted.
    pub(super) fn selects_output(&self, name: &Str, now: Option<&OutputState>) -> bool {
        let Some(comparison) = self.comparison else { return true };
        let is_selected = self.has_output_changed(comparison, name, now);
        let [base, head] = [&comparison.base, &comparison.head].map(|version| version.output(name));
        // An output that an earlier apply of the branch has stored may not have come to all other roots yet.
        if is_selected || base.as_ref().map(|it| &it.pinned) != head.as_ref().map(|it| &it.pinned) {
            let at_base = base.map(|base| argument(&base.value, OUTPUT_ARGUMENT).unmark_deep());
            comparison.outputs_at_base.borrow_mut().insert(name.clone(), at_base.unwrap_or_else(Value::null));
        }
        is_selected
    }

    fn has_output_changed(&self, comparison: &Comparison, name: &Str, now: Option<&OutputState>) -> bool {
        let stored = self.start.outputs.get(name).map_or_else(Value::null, OutputState::marked);
        let (base, now) = match (comparison.base.output(name), now) {
            (Some(base), Some(now)) => (base, now.marked()),
            (None, None) => {
                comparison.differing_outputs.borrow_mut().insert(name.clone(), Difference::OnlyInState);
                return false;
            }
            _ => return true,
        };
        let is_stored = now.try_equals(&stored) != Some(false);
        if differs(&base, comparison.head.output(name).as_ref(), &output_as_object(now), |_| is_stored) {
            return true;
        }
        if !is_stored {
            let is_absent = !self.start.outputs.contains_key(name);
            let difference = if is_absent { Difference::NotInState } else { Difference::OtherValues };
            comparison.differing_outputs.borrow_mut().insert(name.clone(), difference);
        }
        false
    }

    /// Refuses what the branch must not do, and sums up the rest. Only after the walk are all changes known.
    pub(super) async fn conclude_since(&self, walk: &Walk<'_>, outputs: &[OutputChange]) -> Option<BranchSummary> {
        let comparison = self.comparison?;
        if self.job.reports.has_errors() {
            self.job.reports.extend(comparison.warn_of_missing());
        } else if !self.job.port.is_stopped() {
            self.check_ownership(comparison, walk, outputs).await;
            self.check_nothing_rests_on_missing(comparison, outputs).await;
        }
        let left_out = comparison.left_out.borrow();
        let managed = || left_out.iter().filter(|(addr, _)| addr.resource.mode == Mode::Managed);
        let instances = managed().filter_map(|(addr, difference)| Some((addr.to_string(), (*difference)?)));
        let differing_outputs = comparison.differing_outputs.take().into_iter();
        let differing_outputs = differing_outputs.map(|(name, difference)| (output_address(&name), difference));
        let selected = comparison.selected.borrow();
        let states_read = selected.iter().filter(|(_, declared)| declared.block.reads_other_state());
        Some(BranchSummary {
            states_read: states_read.map(|(addr, _)| addr.to_string()).collect(),
            outputs_at_base: comparison.outputs_at_base.take(),
            branch: comparison.since.branch.clone(),
            left_out: managed().count() as u64,
            differing: instances.chain(differing_outputs).collect(),
            writes: self.writes(comparison, outputs),
            writes_on_failure: self.writes_on_failure(),
        })
    }

    fn current(&self, addr: &InstanceAddr) -> Option<&Object> {
        self.start.instance(addr)?.current.as_deref()
    }
}

impl Comparison<'_> {
    /// Whether an instance evaluates differently than at the base.
    fn has_changed(&self, addr: &InstanceAddr, now: &Declared, stored: &Value, object: Option<&Object>) -> bool {
        let Some((base, config)) = self.base.declared(addr).zip(self.base.config(addr)) else { return true };
        let is_stored = |name: &Str| match object {
            // An argument that the base cannot tell is no reason to make an object, unless the branch was replacing it.
            None => !writes::has(self.since, &addr.to_string(), writes::ABSENCE, &Value::null()),
            Some(object) if object.tainted => false,
            Some(_) => !stored.is_known() || is_proposed(&now.schema.block, name, &now.config, stored),
        };
        !base.has_same_settings(now)
            || differs(&config, self.head.config(addr).as_ref(), &now.config, is_stored)
            || self.has_provider_changed(addr, now)
    }

    fn has_provider_changed(&self, addr: &InstanceAddr, now: &Declared) -> bool {
        let has_changed =
            |base: Reading| differs(&base, self.head.provider_config(addr).as_ref(), &now.provider_config(), |_| true);
        self.base.provider_config(addr).is_none_or(has_changed)
    }
}

/// How a stored object differs from what a block sets. No provider is asked, so this is only for telling the user.
fn difference(declared: &Declared, stored: &Value) -> Option<Difference> {
    if !stored.is_known() {
        return Some(Difference::NotInState);
    }
    let block = &declared.schema.block;
    let config = contract::config_ignoring(block, stored, &declared.config, &ignored_changes(&declared.block));
    let is_stored = is_part_of(&contract::storable(block, &config.unmark_deep()), &stored.unmark_deep());
    (!is_stored).then_some(Difference::OtherValues)
}

fn output_address(name: &str) -> String {
    format!("output.{name}")
}
