//! One run at a time, with the whole state to itself. Each seed takes a random estate through a create and a change.

mod estate;

use std::rc::Rc;
use std::sync::Arc;

use futures::executor::block_on;
use hectare_config::Config;
use hectare_engine::{Port, Reached};
use hectare_lang::Diagnostics;
use hectare_model::{Action, Plan, SideEffects, Variables};
use hectare_run::journal::{Journal, JournalWriter, Resumed};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::estate::Estate;
use crate::world::{Ended, Event, Faults, Job, JobSetup, MOST_EVENTS, World};
use crate::{RunId, Verdict, environment};

const RUN: RunId = 0;

/// Gives the number of faults that it injected.
pub fn simulate(seed: u64) -> Verdict<u64> {
    let mut chance = StdRng::seed_from_u64(seed);
    let mut estate = Estate::random(&mut chance);
    let mut world = World::new(seed);
    for _ in 0..2 {
        let config = estate.load();
        let plan = make_plan(&mut world, &config, 3, Faults::Some)?;
        if outline(&plan) != outline(&make_plan(&mut world, &config, 1, Faults::None)?) {
            return Err("the plan depends on the number of workers".into());
        }
        apply(&mut world, &config, plan, Faults::Some)?;

        world.heal()?;
        let plan = make_plan(&mut world, &config, 3, Faults::None)?;
        apply(&mut world, &config, plan, Faults::None)?;
        if make_plan(&mut world, &config, 2, Faults::None)?.has_changes() {
            return Err("once the faults have stopped, an apply leaves a plan that is not empty".into());
        }
        world.check_state_is_the_cloud()?;
        estate.edit(&mut chance);
    }
    Ok(world.faults)
}

fn outline(plan: &Plan) -> Vec<(String, Action, String)> {
    plan.changes.iter().map(|change| (change.addr.to_string(), change.action, format!("{:?}", change.after))).collect()
}

fn make_plan(world: &mut World, config: &Arc<Config>, workers: usize, faults: Faults) -> Verdict<Plan> {
    loop {
        let config = config.clone();
        let state = world.store.state();
        let work = async move |port: Rc<Port>| hectare_engine::plan(&port, config, environment::inputs(), state).await;
        let job = world.start_job(JobSetup { run: RUN, workers, ..JobSetup::default() }, work);
        let planned = await_end(world, &job, faults)?;
        world.let_workers_finish()?;
        match planned.map(|ended| ended.result) {
            Some((plan, _)) if !plan.errored => return Ok(plan),
            Some((_, diagnostics)) => return Err(format!("a plan failed: {diagnostics}")),
            None => {}
        }
    }
}

/// Each coordinator that dies is followed by one that resumes the apply. The apply is judged as soon as it ends.
fn apply(world: &mut World, config: &Arc<Config>, plan: Plan, faults: Faults) -> Verdict {
    let plan = Arc::new(plan);
    world.cloud.begin_apply(RUN, &plan);
    world.run(RUN).side_effects = SideEffects::default();
    let mut journal = JournalWriter::begin(world.store.clone(), plan.clone(), world.store.state());
    let mut reached = None;
    let mut noted_verdict = None;
    let diagnostics = loop {
        journal.fold_after(world.chance.gen_range(0..30));
        if let Some((diagnostics, is_recorded)) = attempt(world, config, &plan, (journal, reached), faults)? {
            if is_recorded {
                break diagnostics;
            }
            noted_verdict = Some(diagnostics);
        }
        take_over(world)?;
        match JournalWriter::resume(world.store.clone(), plan.clone(), world.store.state()) {
            Resumed::From(resumed) => {
                let state;
                (journal, state) = *resumed;
                reached = Some(Reached { state, side_effects: world.run(RUN).side_effects.clone() });
            }
            Resumed::Finished => break noted_verdict.ok_or("an apply seems finished that was not")?,
        }
    };
    match diagnostics.has_errors() {
        true if faults == Faults::None => return Err(format!("an apply failed with no fault: {diagnostics}")),
        true => {}
        false => world.cloud.check_plan_is_done(RUN, &plan)?,
    }
    world.check_nothing_is_lost()
}

/// One coordinator's part of an apply. If its work came to an end, gives the diagnostics, and whether the coordinator
/// lived to record that end.
fn attempt(
    world: &mut World,
    config: &Arc<Config>,
    plan: &Arc<Plan>,
    (journal, reached): (JournalWriter, Option<Reached>),
    faults: Faults,
) -> Verdict<Option<(Diagnostics, bool)>> {
    let config = config.clone();
    let plan = plan.clone();
    let work = async move |port: Rc<Port>| hectare_engine::apply(&port, config, &plan, Variables::new(), reached).await;
    let journal = Some(Journal::Whole(Box::new(journal)));
    let job = world.start_job(JobSetup { run: RUN, workers: 3, journal, ..JobSetup::default() }, work);
    let Some(Ended { result, journal, unwritten }) = await_end(world, &job, faults)? else { return Ok(None) };
    let dies = faults == Faults::Some && world.chance.gen_bool(0.1);
    world.store.fence_after(dies.then(|| world.chance.gen_range(0..2)));
    block_on(journal.ok_or("an apply has no journal")?.finish(result.state, unwritten));
    if dies {
        world.kill_leader();
    } else {
        world.let_workers_finish()?;
    }
    Ok(Some((result.diagnostics, !dies)))
}

/// Gives none if the coordinator died.
fn await_end<T>(world: &mut World, job: &Job<T>, faults: Faults) -> Verdict<Option<Ended<T>>> {
    for _ in 0..MOST_EVENTS {
        if let Some(ended) = world.end_of(job)? {
            return Ok(Some(ended));
        }
        if faults == Faults::Some && world.chance.gen_bool(0.02) {
            if world.chance.gen_bool(0.25) {
                world.kill_leader();
                return Ok(None);
            }
            world.disturb_a_worker();
        }
        world.step(faults)?;
    }
    Err("the run never ends".into())
}

fn take_over(world: &mut World) -> Verdict {
    let mut takeover = world.begin_takeover(&[RUN]);
    for _ in 0..MOST_EVENTS {
        if world.finish_takeover(RUN, &mut takeover)? {
            return Ok(());
        }
        if let Some(Event::HandsOver(id)) = world.step(Faults::None)? {
            world.hand_over(id, &mut takeover);
        }
    }
    Err("the takeover never ends".into())
}

#[test]
fn no_seed_breaks_an_invariant() {
    let faults: u64 = crate::simulate_each(0..150, simulate).unwrap();
    assert!(faults > 0);
}
