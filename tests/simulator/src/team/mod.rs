//! Two to eight overlapping runs on one state, each with its own edit of a configuration that a first run has applied.
//!
//! `life` takes each run through the server's steps, `history` watches the state, and `serial` judges the result.

mod estate;
mod history;
mod life;
mod omission;
mod serial;
mod store;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::ops::AddAssign;
use std::sync::Arc;

use hectare_config::Config;
use hectare_model::{Action, Change, ConfigResource, Plan, State};
use hectare_run::queue::Queue;
use hectare_run::takeover::Takeover;
use hectare_scheduler::Gate;
use rand::Rng;
use rand::seq::IteratorRandom;

use self::estate::Estate;
use self::history::History;
use self::life::{Manner, Run};
pub use self::omission::Omission;
use crate::world::{Event, Faults, MOST_EVENTS, World};
use crate::{RunId, Verdict};

/// Plans start again under each new leader, so with no limit they might never end.
const MOST_DEATHS: u64 = 3;
/// A plan or an apply takes about this many milliseconds.
const JOB_TIME: u64 = 600;

struct Team {
    world: World,
    /// The main branch. Each run starts from it as it then is.
    trunk: Estate,
    /// Many edits change this block or refer to it, so that plans meet often.
    hot_block: usize,
    runs: Vec<Run>,
    leader: Leader,
    history: History,
    omission: Option<Omission>,
    faults: Faults,
    counts: Counts,
}

/// What dies with a leader.
struct Leader {
    queue: Queue<RunId>,
    gate: Arc<Gate>,
    takeover: Takeover<()>,
}

/// A plan, with what it was made from.
pub struct Proposal {
    estate: Estate,
    config: Arc<Config>,
    base: State,
    plan: Arc<Plan>,
    /// The ids of the objects that were in the cloud when the plan was done.
    alive: BTreeSet<String>,
}

/// What the seeds have exercised.
#[derive(Default)]
pub struct Counts {
    applied: u64,
    /// The applies that began while another was under way.
    side_by_side: u64,
    stale: u64,
    deaths: u64,
    faults: u64,
}

pub fn simulate(seed: u64, omission: Option<Omission>) -> Verdict<Counts> {
    let mut team = Team::new(seed, omission);
    team.play().map_err(|broken| format!("{broken}\n{}", team.history.describe(&team.world.cloud)))?;
    Ok(Counts { faults: team.world.faults, ..team.counts })
}

impl Team {
    fn new(seed: u64, omission: Option<Omission>) -> Team {
        let mut world = World::new(seed);
        world.store.with_shared(|shared| shared.state.revision.lineage = "team".into());
        let hot_block = world.chance.gen_range(0..2);
        Team {
            trunk: Estate::random(hot_block, &mut world.chance),
            hot_block,
            world,
            runs: Vec::new(),
            leader: Leader::new(Takeover::new([])),
            history: History::default(),
            omission,
            faults: Faults::None,
            counts: Counts::default(),
        }
    }

    fn play(&mut self) -> Verdict {
        self.add_run(Manner::Founder, 0);
        self.run_all()?;

        self.faults = Faults::Some;
        self.counts = Counts::default();
        let runs = self.world.chance.gen_range(2..=8);
        let period = self.world.chance.gen_range(1..runs * JOB_TIME);
        for _ in 0..runs {
            let chance = &mut self.world.chance;
            let manner = if chance.gen_bool(0.4) { Manner::AutoApproved } else { Manner::Saved };
            let delay = chance.gen_range(0..period);
            self.add_run(manner, delay);
        }
        self.run_all()?;

        self.world.heal()?;
        serial::check(&self.history.turns, &self.world.cloud, &self.world.store.state())
    }

    fn add_run(&mut self, manner: Manner, delay: u64) -> RunId {
        self.runs.push(Run::new(manner, self.trunk.clone()));
        let run = self.runs.len() - 1;
        self.world.after(delay, Event::UserActs(run));
        run
    }

    fn run_all(&mut self) -> Verdict {
        for _ in 0..MOST_EVENTS {
            if self.runs.iter().all(Run::is_over) {
                return Ok(());
            }
            if self.faults == Faults::Some {
                self.disturb()?;
            }
            match self.world.step(self.faults)? {
                Some(Event::UserActs(run)) => self.user_acts(run),
                Some(Event::HandsOver(worker)) => self.world.hand_over(worker, &mut self.leader.takeover),
                _ => {}
            }
            // One run's step can let another go on.
            while (0..self.runs.len()).try_fold(false, |moved, run| self.advance(run).map(|it| it || moved))? {}
        }
        Err("a run is starved, or never ends".into())
    }

    fn disturb(&mut self) -> Verdict {
        let World { chance, cloud, .. } = &mut self.world;
        match chance.gen_range(0..1000) {
            0 if self.counts.deaths < MOST_DEATHS => self.change_leader()?,
            1..=3 => self.world.disturb_a_worker(),
            4..=6 => {
                let id = cloud.things.keys().choose(chance).cloned();
                id.into_iter().for_each(|id| cloud.drift(&id, &chance.r#gen::<u32>().to_string()));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Leader {
    fn new(takeover: Takeover<()>) -> Leader {
        Leader { queue: Queue::default(), gate: Arc::default(), takeover }
    }
}

impl Proposal {
    /// The changes that do something.
    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.plan.changes.iter().filter(|change| change.action != Action::NoOp || change.previous_addr.is_some())
    }

    /// The same, and those that the plan leaves for a later one.
    fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes().chain(self.plan.deferred.iter().map(|deferred| &deferred.change))
    }

    /// The blocks that the state named as the dependencies of the object which the change destroys.
    fn dependencies_of_destroyed(&self, change: &Change) -> &[ConfigResource] {
        let instance = self.base.instance(&change.addr).filter(|_| change.action.destroys());
        instance.and_then(|it| it.object(change.deposed.as_ref())).map_or(&[], |object| &object.dependencies)
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.applied += other.applied;
        self.side_by_side += other.side_by_side;
        self.stale += other.stale;
        self.deaths += other.deaths;
        self.faults += other.faults;
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Counts { applied, side_by_side, stale, deaths, faults } = self;
        write!(f, "{applied} applies ({side_by_side} beside another), {stale} stale plans ")?;
        write!(f, "and {faults} faults ({deaths} deaths of the leader)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate_each;

    #[test]
    fn overlapping_runs_come_to_what_a_serial_order_does() {
        let counts = simulate_each(0..100, |seed| simulate(seed, None)).unwrap();
        assert!(counts.side_by_side > 0 && counts.stale > 0 && counts.deaths > 0, "{counts}");
    }

    /// Each search starts at a seed that has noticed before, and takes longer only if the product's timing has changed.
    #[test]
    fn each_kind_of_entry_is_missed_when_it_is_dropped() {
        let first_seeds: [u64; Omission::ALL.len()] = [115, 50, 124, 14, 435, 6, 0, 14, 166, 205, 99, 1, 0, 41, 90];
        for ((name, omission), first) in Omission::ALL.into_iter().zip(first_seeds) {
            let control = Some(Omission::Revision).filter(|it| *it != omission && omission.takes_revision());
            let notices = |seed| simulate(seed, Some(omission)).is_err() && simulate(seed, control).is_ok();
            assert!((first..first + 3000).any(notices), "no seed notices --omit={name}");
        }
    }
}
