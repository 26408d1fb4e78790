//! Refuses a change that would undo work which the branch lacks.
//!
//! A state does not say who wrote it. So each stored argument of an object that the plan changes must be explained: the
//! base, the working tree or one of the branch's commits would leave it as it is, or an earlier apply of the branch has
//! written it. Objects are taken as they are stored, since drift is nobody's work.

use std::collections::BTreeSet;
use std::sync::Arc;

use hectare_lang::Diagnostic;
use hectare_model::{
    Action, Call, Change, Desired, Difference, Effect, Goal, InstanceAddr, InstanceCall, Mode, Object, Origin,
    OutputChange, PlanWork, Planned, ProviderSetup, Replace, Reply, Since, Work,
};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::compare::{
    OUTPUT_ARGUMENT, Reading, argument, argument_names, could_equal, is_part_of, is_proposed, output_as_object,
};
use super::survey::{Declared, Past, Version};
use super::{Comparison, Planner, files, output_address, writes};
use crate::signal::all;
use crate::walk::{Walk, ignored_changes};

/// Something that the plan changes, and that may hold someone else's work.
struct Suspect<'a> {
    subject: Subject<'a>,
    /// Unknown if only its provider can read it.
    stored: Value,
    /// What the branch sets now. None if it removes the subject.
    now: Option<Value>,
    unexplained: BTreeSet<Str>,
}

enum Subject<'a> {
    Object(InstanceAddr, &'a Object, Arc<ProviderSetup>),
    /// An instance that the base declares and the state lacks. Its one argument is [`writes::ABSENCE`].
    Absence(InstanceAddr),
    Output(Str),
}

impl<'p> Planner<'p> {
    pub(super) async fn check_ownership(&self, comparison: &Comparison<'_>, walk: &Walk<'_>, outputs: &[OutputChange]) {
        let mut suspects = self.suspect_instances(comparison, walk).await;
        suspects.extend(outputs.iter().filter(|output| output.action != Action::NoOp).map(suspect_output));
        for suspect in &mut suspects {
            let address = suspect.subject.address();
            let is_own = |name: &Str| writes::has(comparison.since, &address, name, &argument(&suspect.stored, name));
            suspect.unexplained.retain(|name| !is_own(name));
        }
        self.explain_by(comparison.since, &comparison.base, &mut suspects).await;
        all(suspects.iter_mut().map(|suspect| self.explain_by_head(comparison, suspect))).await;
        suspects.retain(|suspect| !suspect.unexplained.is_empty());
        for commit in &comparison.since.own {
            if suspects.is_empty() {
                break;
            }
            // A commit that cannot be evaluated explains nothing.
            let Ok(past) = Past::load(self.job, comparison.since, commit).await else { continue };
            if let Ok(version) = past.evaluate(self.job, self.start, &comparison.head, comparison.timestamp).await {
                self.explain_by(comparison.since, &version, &mut suspects).await;
            }
        }
        if self.job.port.is_stopped() {
            return;
        }
        for suspect in suspects {
            self.refuse(comparison, suspect.subject.address(), &suspect.describe());
        }
        self.check_others_objects(comparison);
        self.check_files_of_reads(comparison);
    }

    async fn suspect_instances(&self, comparison: &Comparison<'_>, walk: &Walk<'_>) -> Vec<Suspect<'p>> {
        let graph = self.job.graph;
        let is_change = |it: &&Change| it.action != Action::NoOp && it.deposed.is_none() && it.import.is_none();
        let is_managed = |change: &&Change| change.addr.resource.mode == Mode::Managed;
        let changes = Vec::from_iter(self.changes.borrow().iter().filter(is_change).filter(is_managed).cloned());
        let mut subjects = Vec::new();
        for Change { addr, provider, provider_key, .. } in changes {
            let Some(id) = graph.providers.get(&provider) else { continue };
            let setup = self.job.reports.conclude(walk.stored_provider(*id, &provider_key, &addr).await);
            subjects.extend(setup.map(|setup| (addr, setup)));
        }
        let selected = comparison.selected.borrow();
        let reads = selected.iter().filter(|(addr, _)| addr.resource.mode == Mode::Data);
        subjects.extend(reads.map(|(addr, declared)| (addr.clone(), declared.setup.clone())));

        let suspect = |(addr, setup): (InstanceAddr, Arc<ProviderSetup>)| {
            let now = selected.get(&addr).map(|declared| declared.config.clone());
            let Some(object) = self.start.instance(&addr).and_then(|instance| instance.current.as_deref()) else {
                let is_missing = addr.resource.mode == Mode::Managed && comparison.base.may_declare(&addr);
                let unexplained = BTreeSet::from([writes::ABSENCE.into()]);
                let stored = Value::object([(writes::ABSENCE.into(), Value::null())]);
                return is_missing.then_some(Suspect { subject: Subject::Absence(addr), stored, now, unexplained });
            };
            let schema = graph.schemas.resource(&setup.release.provider, &addr.resource)?;
            let stored = object.data.decode(schema).unwrap_or_else(|_| Value::dynamic());
            let unexplained = argument_names(&schema.block).cloned().collect();
            Some(Suspect { subject: Subject::Object(addr, object, setup), stored, now, unexplained })
        };
        subjects.into_iter().filter_map(suspect).collect()
    }

    /// Keeps the suspects that still have something unexplained.
    async fn explain_by(&self, since: &Since, version: &Version, suspects: &mut Vec<Suspect<'_>>) {
        let explain = async |suspect: &mut Suspect<'_>| match &suspect.subject {
            _ if suspect.unexplained.is_empty() => {}
            Subject::Absence(addr) if !version.may_declare(addr) => suspect.unexplained.clear(),
            Subject::Absence(_) => {}
            Subject::Output(name) => {
                let absent = || output_as_object(Value::null());
                let reading = version.output(name).unwrap_or_else(|| Reading { value: absent(), pinned: absent() });
                let [then, stored] = [&reading.value, &suspect.stored].map(|it| argument(it, OUTPUT_ARGUMENT));
                if then.try_equals(&stored) != Some(false) && suspect.may_rest_on(since, &reading, OUTPUT_ARGUMENT)
                    || is_plan_time(&reading, OUTPUT_ARGUMENT)
                {
                    suspect.unexplained.clear();
                }
            }
            Subject::Object(addr, ..) => {
                let Some((declared, reading)) = version.declared(addr).zip(version.config(addr)) else { return };
                let kept = self.kept_arguments(suspect, declared).await;
                let is_explained = |name: &&Str| {
                    kept.contains(*name) && suspect.may_rest_on(since, &reading, name) || is_plan_time(&reading, name)
                };
                suspect.unexplained = suspect.unexplained.iter().filter(|name| !is_explained(name)).cloned().collect();
            }
        };
        all(suspects.iter_mut().map(&explain)).await;
        suspects.retain(|suspect| !suspect.unexplained.is_empty());
    }

    /// Nothing is lost where the branch sets what is stored, whoever stored it.
    async fn explain_by_head(&self, comparison: &Comparison<'_>, suspect: &mut Suspect<'_>) {
        let Subject::Object(addr, ..) = &suspect.subject else { return };
        let Some(declared) = comparison.selected.borrow().get(addr).cloned() else { return };
        let kept = self.kept_arguments(suspect, &declared).await;
        suspect.unexplained.retain(|name| !kept.contains(name) || !argument(&declared.config, name).is_wholly_known());
    }

    /// The unexplained arguments that a configuration could leave as they are stored. The provider is asked, since only
    /// it knows its defaults, and which values mean the same.
    async fn kept_arguments(&self, suspect: &Suspect<'_>, declared: &Declared) -> BTreeSet<Str> {
        let Subject::Object(addr, object, setup) = &suspect.subject else { return BTreeSet::new() };
        let names = suspect.unexplained.iter().cloned();
        if addr.resource.mode == Mode::Data {
            let [config, stored] = [&declared.config, &suspect.stored].map(Value::unmark_deep);
            return names.filter(|name| is_part_of(&argument(&config, name), &argument(&stored, name))).collect();
        }
        let block = &declared.schema.block;
        let planned = self.plan_against_stored(addr, object, setup, declared).await;
        let Some((before, proposal)) = planned.and_then(|planned| planned.refreshed.zip(planned.proposal)) else {
            let stored = &suspect.stored;
            return names
                .filter(|name| stored.is_known() && is_proposed(block, name, &declared.config, stored))
                .collect();
        };
        let is_kept = |name: &Str| match argument(&proposal.after, name) {
            _ if proposal.effect == Effect::NoOp => true,
            after if after.is_wholly_known() => could_equal(&after, &argument(&before.value, name)),
            _ => is_proposed(block, name, &declared.config, &before.value),
        };
        names.filter(is_kept).collect()
    }

    /// None if the provider refuses, as it may with the configuration of an earlier commit.
    async fn plan_against_stored(
        &self,
        addr: &InstanceAddr,
        object: &Object,
        current: &Arc<ProviderSetup>,
        declared: &Declared,
    ) -> Option<Planned> {
        // A provider's own arguments, such as default tags, may show in its objects.
        let config = declared.provider_config();
        let is_other = current.configured.as_ref().is_none_or(|configured| configured.config != config);
        let setup = if is_other && config.is_wholly_known() { &declared.setup } else { current };
        let origin = match declared.block.name.type_name == addr.resource.type_name {
            true => self.origin(addr, object),
            false => Origin::Stored(object.data.clone()),
        };
        let ignore = ignored_changes(&declared.block);
        let goal = Goal::Match(Desired { config: declared.config.clone(), ignore, replace: Replace::IfRequired });
        let call = InstanceCall {
            addr: InstanceAddr { resource: declared.block.name.clone(), ..addr.clone() },
            deposed: None,
            meta: declared.meta.clone(),
            work: Work::Plan(PlanWork { origin, refresh: false, goal }),
        };
        let _admission = self.job.port.admit(setup, 0).await;
        match self.job.port.call(setup, Call::Instance(Box::new(call)), 0).await.reply {
            Reply::Planned(planned) => Some(*planned),
            _ => None,
        }
    }

    /// An object that the branch never declared must keep its address, and the objects that it was made from.
    fn check_others_objects(&self, comparison: &Comparison) {
        let mut doomed = FxHashMap::<_, Vec<_>>::default();
        for change in self.changes.borrow().iter().filter(|it| it.action.destroys() && it.deposed.is_none()) {
            let id = change.before.unmark_deep().get("id").filter(|id| !id.is_null()).cloned();
            doomed.entry(change.addr.config()).or_default().push((change.addr.clone(), id));
        }
        let left_out = comparison.left_out.borrow();
        let others = left_out.iter().filter(|(addr, difference)| {
            **difference == Some(Difference::OnlyInState)
                && addr.resource.mode == Mode::Managed
                && !writes::has_created(comparison.since, addr)
        });
        for (addr, object) in others.filter_map(|(addr, _)| Some((addr, self.current(addr)?))) {
            if let Some(previous) = self.moves.previous(addr) {
                self.refuse(comparison, previous.to_string(), "The branch does not declare it, and would move it.");
            }
            for (target, id) in object.dependencies.iter().filter_map(|block| doomed.get(block)).flatten() {
                // The state names only the block. Of several instances, the one whose id the object holds is meant.
                let is_only = target.key == hectare_model::Key::None && !target.module.has_keys();
                let is_named = |id: &Value| object.data.untyped().is_none_or(|value| holds(&value, id));
                if is_only || id.as_ref().is_none_or(is_named) {
                    let detail = format!("The plan destroys it, and {addr}, which the branch lacks, depends on it.");
                    self.refuse(comparison, target.to_string(), &detail);
                }
            }
        }
    }

    /// The base's data sources are not read, so only git can tell that a stored result comes from other files.
    fn check_files_of_reads(&self, comparison: &Comparison) {
        for (addr, data) in comparison.selected.borrow().iter().filter(|(addr, _)| addr.resource.mode == Mode::Data) {
            if files::reads_refs_change(comparison.since, self.job.inputs, data) {
                let detail = format!("It reads a file that {} has changed.", comparison.since.branch.reference);
                self.refuse(comparison, addr.to_string(), &detail);
            }
        }
    }

    fn refuse(&self, comparison: &Comparison, address: String, why: &str) {
        let reference = &comparison.since.branch.reference;
        let detail = format!("{address} holds work that this branch lacks. {why}");
        let hint = format!("merge {reference}, or the branch that was applied, and plan again");
        self.job.reports.add(Diagnostic::error("The branch needs a merge", detail).address(address).hint(hint));
    }
}

impl Suspect<'_> {
    /// An unknown argument could be anything. That explains a stored one only if it comes from an impure function, if
    /// the branch puts no definite value in its place, or if the branch has made that value out of date.
    fn may_rest_on(&self, since: &Since, reading: &Reading, name: &str) -> bool {
        argument(&reading.pinned, name).is_wholly_known()
            || self.now.as_ref().is_none_or(|now| !argument(now, name).is_wholly_known())
            || writes::has_outdated(since, &argument(&self.stored, name))
    }

    fn describe(&self) -> String {
        let what = match &self.subject {
            Subject::Absence(_) => return "The merge base declares it, and the state does not have it.".into(),
            Subject::Output(_) => "value".into(),
            Subject::Object(..) => Vec::from_iter(self.unexplained.iter().map(|name| format!("{name:?}"))).join(", "),
        };
        format!("The plan would overwrite its stored {what}, which neither the merge base nor the branch has set.")
    }
}

impl Subject<'_> {
    fn address(&self) -> String {
        match self {
            Subject::Object(addr, ..) | Subject::Absence(addr) => addr.to_string(),
            Subject::Output(name) => output_address(name),
        }
    }
}

fn suspect_output<'a>(output: &OutputChange) -> Suspect<'a> {
    Suspect {
        subject: Subject::Output(output.name.clone()),
        stored: output_as_object(output.before.clone()),
        now: (output.action != Action::Delete).then(|| output_as_object(output.after.clone())),
        unexplained: BTreeSet::from([OUTPUT_ARGUMENT.into()]),
    }
}

/// Whether an argument comes from `plantimestamp`, so that no two plans agree on it.
fn is_plan_time(reading: &Reading, name: &str) -> bool {
    let [value, pinned] = [&reading.value, &reading.pinned].map(|it| argument(it, name));
    value.is_wholly_known() && pinned.is_wholly_known() && value != pinned
}

fn holds(value: &Value, part: &Value) -> bool {
    value == part || value.children().iter().any(|child| holds(child, part))
}
