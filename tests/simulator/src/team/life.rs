//! The life of one run among others, in the order of the server's steps: plan, reserve, validate, apply, commit.

use std::rc::Rc;
use std::sync::Arc;

use futures::executor::block_on;
use hectare_config::Config;
use hectare_engine::{Applied, Port, Reached};
use hectare_lang::Diagnostics;
use hectare_model::{Footprint, Plan, State, Variables};
use hectare_run::journal::{DeltaWriter, Journal};
use hectare_run::queue::Claim;
use hectare_run::run_loop::Input;
use hectare_run::shared::{self, Start};
use hectare_run::takeover::is_session_of;
use hectare_scheduler::{GatePass, GateUser};
use rand::Rng;

use super::estate::Estate;
use super::store::{RunStore, fold};
use super::{JOB_TIME, Leader, MOST_DEATHS, Omission, Proposal, Team};
use crate::world::{Ended, Event, Faults, Job, JobSetup, run_name};
use crate::{RunId, Verdict, environment};

const STALE_PLANS_BEFORE_LOCKING: u32 = 2;
const MOST_STALE_PLANS: u32 = 5;

pub struct Run {
    manner: Manner,
    estate: Estate,
    /// The block that the run has edited.
    edited: Option<usize>,
    phase: Phase,
    /// Its number in the present leader's queue.
    ticket: Option<u64>,
    stale_plans: u32,
    /// The error that its apply has reported, which is stored before the commit.
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// It applies the first configuration, alone.
    Founder,
    /// It plans again if its plan is stale.
    AutoApproved,
    /// Its plan is submitted some time later, now and then twice.
    Saved,
}

enum Phase {
    Unborn,
    /// It has claimed the whole state, to plan once more.
    Locking,
    Planning(Job<(Plan, Diagnostics)>, Arc<Config>, Box<State>),
    Saved(Rc<Proposal>),
    Reserving(Rc<Proposal>),
    Applying(Job<Applied>, Accepted),
    /// It was applying under the previous leader, whose tasks may still be running.
    Inherited(Accepted),
    Resuming(Accepted),
    Over,
}

/// A plan that has passed its validation, in the form that it passed in.
#[derive(Clone)]
struct Accepted {
    proposal: Rc<Proposal>,
    plan: Arc<Plan>,
    footprint: Arc<Footprint>,
}

impl Run {
    pub fn new(manner: Manner, estate: Estate) -> Run {
        Run { manner, estate, edited: None, phase: Phase::Unborn, ticket: None, stale_plans: 0, error: None }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }
}

impl Team {
    pub(super) fn user_acts(&mut self, run: RunId) {
        if let Phase::Saved(proposal) = &self.runs[run].phase {
            self.runs[run].phase = self.reserve(run, proposal.clone());
            return;
        }
        if self.runs[run].manner != Manner::Founder {
            let mut estate = self.trunk.clone();
            self.runs[run].edited = Some(estate.edit(self.hot_block, &mut self.world.chance));
            self.runs[run].estate = estate;
        }
        // Some branches are merged before they are applied, so that other plans hold the same edit.
        if self.world.chance.gen_bool(0.15) {
            self.merge(run);
        }
        self.runs[run].phase = self.plan(run);
    }

    /// Takes the run's next step if it can, and says whether it did.
    pub(super) fn advance(&mut self, run: RunId) -> Verdict<bool> {
        let next = match &self.runs[run].phase {
            Phase::Unborn | Phase::Saved(_) | Phase::Over => return Ok(false),
            Phase::Planning(job, config, base) => {
                let Some(ended) = self.world.end_of(job)? else { return Ok(false) };
                self.conclude_plan(run, ended.result, config.clone(), State::clone(base))?
            }
            Phase::Applying(job, _) => {
                let Some(ended) = self.world.end_of(job)? else { return Ok(false) };
                return self.commit(run, ended).map(|()| true);
            }
            Phase::Inherited(accepted) => {
                if !self.world.finish_takeover(run, &mut self.leader.takeover)? {
                    return Ok(false);
                }
                let accepted = accepted.clone();
                self.claim(run, Claim::Part(accepted.footprint.clone()));
                Phase::Resuming(accepted)
            }
            _ if self.runs[run].ticket.is_some_and(|ticket| self.leader.queue.grant(ticket).is_some()) => {
                return Ok(false);
            }
            Phase::Locking => {
                self.take_key(run);
                self.plan(run)
            }
            Phase::Reserving(proposal) => self.validate(run, proposal.clone())?,
            Phase::Resuming(accepted) => self.resume(run, accepted.clone())?,
        };
        self.runs[run].phase = next;
        Ok(true)
    }

    /// The runs that were applying keep their reservations. All others line up behind them, and plans start again.
    pub(super) fn change_leader(&mut self) -> Verdict {
        self.counts.deaths += 1;
        self.world.kill_leader();
        let mut applying = Vec::new();
        for (id, run) in self.runs.iter_mut().enumerate() {
            run.ticket = None;
            run.stale_plans = 0;
            if let Phase::Applying(_, accepted) | Phase::Inherited(accepted) | Phase::Resuming(accepted) = &run.phase {
                run.phase = Phase::Inherited(accepted.clone());
                applying.push(id);
            }
        }
        self.leader = Leader::new(self.world.begin_takeover(&applying));
        for run in applying {
            let ticket = self.claim(run, Claim::Inherited);
            if self.leader.queue.grant(ticket).is_some() {
                return Err(format!("run {run} has lost its reservation to a change of leader"));
            }
            self.take_key(run);
        }
        for run in 0..self.runs.len() {
            self.runs[run].phase = match &self.runs[run].phase {
                Phase::Reserving(proposal) if self.runs[run].manner == Manner::Saved => {
                    self.reserve(run, proposal.clone())
                }
                Phase::Reserving(_) | Phase::Planning(..) | Phase::Locking => self.plan(run),
                _ => continue,
            };
        }
        Ok(())
    }

    fn plan(&mut self, run: RunId) -> Phase {
        if self.runs[run].manner != Manner::Saved {
            self.ticket(run);
        }
        let config = self.runs[run].estate.load();
        let base = self.read_state();
        let mut inputs = environment::inputs();
        inputs.options.shares_state = true;
        let work = {
            let config = config.clone();
            let base = base.clone();
            async move |port: Rc<Port>| hectare_engine::plan(&port, config, inputs, base).await
        };
        let setup = self.job_setup(run);
        Phase::Planning(self.world.start_job(setup, work), config, Box::new(base))
    }

    fn conclude_plan(
        &mut self,
        run: RunId,
        (plan, diagnostics): (Plan, Diagnostics),
        config: Arc<Config>,
        base: State,
    ) -> Verdict<Phase> {
        match plan.errored {
            // A count cannot be computed from an object in doubt.
            true if !base.doubts.is_empty() => return Ok(self.leave(run)),
            true => return Err(format!("the plan of run {run} failed: {diagnostics}")),
            false => {}
        }
        let estate = self.runs[run].estate.clone();
        let alive = self.world.cloud.things.keys().cloned().collect();
        let proposal = Rc::new(Proposal { estate, config, base, plan: Arc::new(plan), alive });
        if self.runs[run].manner != Manner::Saved {
            return Ok(self.reserve(run, proposal));
        }
        let delay = self.world.chance.gen_range(0..4 * JOB_TIME);
        // Plans that are submitted at the same moment have their writes in flight together.
        let until_round = 4 * JOB_TIME - self.world.clock().as_millis() as u64 % (4 * JOB_TIME);
        let delay = if self.world.chance.r#gen() { delay } else { until_round };
        self.world.after(delay, Event::UserActs(run));
        if self.runs.len() <= 8 && self.world.chance.gen_bool(0.3) {
            let delay = self.world.chance.gen_range(0..16 * JOB_TIME);
            let again = self.add_run(Manner::Saved, delay);
            self.runs[again].phase = Phase::Saved(proposal.clone());
        }
        Ok(Phase::Saved(proposal))
    }

    fn reserve(&mut self, run: RunId, proposal: Rc<Proposal>) -> Phase {
        self.claim(run, Claim::Part(self.footprint(run, &proposal)));
        Phase::Reserving(proposal)
    }

    /// The run has been granted its footprint.
    fn validate(&mut self, run: RunId, proposal: Rc<Proposal>) -> Verdict<Phase> {
        self.take_key(run);
        let footprint = self.footprint(run, &proposal);
        let plan = self.plan_to_apply(&proposal);
        if let Some(refusal) = self.world.store.with_shared(|shared| shared::refusal(&plan, &footprint, shared, None)) {
            return self.after_stale_plan(run, &proposal, &refusal.detail);
        }
        self.counts.applied += 1;
        self.counts.side_by_side += u64::from(self.history.turns.iter().any(|turn| !turn.is_over));
        self.merge(run);
        self.world.cloud.begin_apply(run, &plan);
        self.world.run(run).dependencies = proposal.estate.dependencies();
        self.world.run(run).is_disturbed = false;
        let phase = self.resume(run, Accepted { proposal: proposal.clone(), plan, footprint })?;
        self.history.begin(run, proposal, &mut self.world).map(|()| phase)
    }

    fn after_stale_plan(&mut self, run: RunId, proposal: &Proposal, reason: &str) -> Verdict<Phase> {
        self.counts.stale += 1;
        self.runs[run].stale_plans += 1;
        // Once a run narrows its claim, a disjoint one may start and come to depend on a block that it destroys in.
        let destroys = proposal.changes().any(|change| change.action.destroys());
        Ok(match self.runs[run].stale_plans {
            _ if self.runs[run].manner == Manner::Saved => self.leave(run),
            ..STALE_PLANS_BEFORE_LOCKING => self.plan(run),
            stale if stale == STALE_PLANS_BEFORE_LOCKING || destroys && stale < MOST_STALE_PLANS => {
                self.claim(run, Claim::Whole);
                Phase::Locking
            }
            _ => {
                return Err(format!(
                    "run {run} is starved: its plan is stale although it had the whole state. {reason}"
                ));
            }
        })
    }

    /// Starts the apply from where the journal says that it stands.
    fn resume(&mut self, run: RunId, accepted: Accepted) -> Verdict<Phase> {
        let store = RunStore {
            store: self.world.store.clone(),
            run: run_name(run),
            is_reserved_by_another: Box::new(self.leader.queue.parts_of_others(&|holder| *holder == run)),
        };
        let writer =
            DeltaWriter::new(Arc::new(store), accepted.plan.clone(), accepted.footprint.clone(), Default::default());
        let reached = match block_on(writer.open()).map_err(|error| error.to_string())? {
            Start::Fresh => None,
            Start::From(state) => {
                Some(Reached { state: *state, side_effects: self.world.run(run).side_effects.clone() })
            }
            Start::Finished(_) => return self.end(run),
            // A plan with nothing to do has no journal, and so is validated again.
            Start::Refused(_) if shared::is_idle(&accepted.plan, &accepted.footprint) => return self.end(run),
            Start::Refused(refusal) => return Err(format!("run {run} is refused half way: {}", refusal.detail)),
        };
        let config = accepted.proposal.config.clone();
        let plan = accepted.plan.clone();
        let work =
            async move |port: Rc<Port>| hectare_engine::apply(&port, config, &plan, Variables::new(), reached).await;
        let mut setup = JobSetup { journal: Some(Journal::Delta(Box::new(writer))), ..self.job_setup(run) };
        setup.first_inputs.push(Input::Footprint(accepted.footprint.clone()));
        Ok(Phase::Applying(self.world.start_job(setup, work), accepted))
    }

    /// The leader may die just before the commit, or just after it.
    fn commit(&mut self, run: RunId, ended: Ended<Applied>) -> Verdict {
        let Applied { state, diagnostics, .. } = ended.result;
        self.runs[run].error = diagnostics.has_errors().then(|| diagnostics.to_string());
        let dies = self.faults == Faults::Some && self.counts.deaths < MOST_DEATHS && self.world.chance.gen_bool(0.05);
        self.world.store.fence_after(dies.then(|| self.world.chance.gen_range(0..2)));
        let serial = self.world.store.look(|state| state.revision.serial);
        block_on(ended.journal.ok_or("an apply has no journal")?.finish(state, ended.unwritten));
        // The server folds only as a part of a commit.
        if self.world.store.look(|state| state.revision.serial != serial) && self.world.chance.r#gen() {
            let holders = Vec::from_iter(self.leader.queue.holders().copied().map(run_name));
            self.world.store.with_shared(|shared| fold(shared, &holders));
        }
        if dies {
            self.world.run(run).is_disturbed = true;
            return self.change_leader();
        }
        self.runs[run].phase = self.end(run)?;
        Ok(())
    }

    fn end(&mut self, run: RunId) -> Verdict<Phase> {
        self.history.end(run, self.runs[run].error.take(), &mut self.world)?;
        Ok(self.leave(run))
    }

    fn leave(&mut self, run: RunId) -> Phase {
        self.runs[run].ticket.take().into_iter().for_each(|ticket| self.leader.queue.leave(ticket));
        Phase::Over
    }

    fn merge(&mut self, run: RunId) {
        if let Some(index) = self.runs[run].edited.take() {
            self.trunk.0[index] = self.runs[run].estate.0[index].clone();
        }
    }

    fn footprint(&self, run: RunId, proposal: &Proposal) -> Arc<Footprint> {
        let mut footprint = proposal.plan.footprint.clone().expect("a plan that shares its state has a footprint");
        if let Some(omission) = self.omission {
            self.world.store.look(|current| omission.apply(Arc::make_mut(&mut footprint), run, proposal, current));
        }
        footprint
    }

    fn plan_to_apply(&self, proposal: &Proposal) -> Arc<Plan> {
        let mut plan = proposal.plan.clone();
        if self.omission.is_some_and(Omission::takes_revision) {
            Arc::make_mut(&mut plan).prior.revision = self.world.store.look(|state| state.revision.clone());
        }
        plan
    }

    fn read_state(&self) -> State {
        let mut state = self.world.store.state();
        let holders = Vec::from_iter(self.leader.queue.holders().copied().map(run_name));
        state.note_running_creates(|ticket| holders.iter().any(|run| is_session_of(&ticket.worker, run)));
        state
    }

    fn job_setup(&self, run: RunId) -> JobSetup {
        let first_inputs =
            vec![Input::ShareProviders(GatePass::new(Arc::new(GateUser::new(self.leader.gate.clone()))))];
        JobSetup { run, workers: 2, journal: None, first_inputs }
    }

    fn ticket(&mut self, run: RunId) -> u64 {
        *self.runs[run].ticket.get_or_insert_with(|| self.leader.queue.join(run))
    }

    fn claim(&mut self, run: RunId, claim: Claim) -> u64 {
        let ticket = self.ticket(run);
        self.leader.queue.claim(ticket, claim);
        ticket
    }

    fn take_key(&mut self, run: RunId) {
        let ticket = self.ticket(run);
        self.leader.queue.note_key(ticket, run);
    }
}
