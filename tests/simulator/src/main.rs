//! A deterministic simulator around the real run loop, takeover, journal and task log, with a fake cloud, store and network.
//!
//!     cargo run --release -p hectare-simulator -- 100000 [FIRST_SEED]
//!
//! Each seed takes a random estate through a create and a change, under delays, duplicates, crashes and partitions.

mod cloud;
mod environment;
mod estate;
mod store;
mod worker;
mod world;

use std::ops::Range;
use std::process::ExitCode;

use hectare_model::{Action, Plan};
use rand::SeedableRng;
use rand::rngs::StdRng;

use estate::Estate;
use world::{Faults, World};

/// An invariant that does not hold.
type Verdict<T = ()> = Result<T, String>;

fn main() -> ExitCode {
    let numbers: Vec<u64> = std::env::args().skip(1).map(|text| text.parse().expect("a number of seeds")).collect();
    let count = numbers.first().copied().unwrap_or(1000);
    let first = numbers.get(1).copied().unwrap_or(0);
    match simulate_each(first..first + count) {
        Ok(faults) => {
            println!("{count} seeds passed, with {faults} faults");
            ExitCode::SUCCESS
        }
        Err(broken) => {
            println!("{broken}");
            ExitCode::FAILURE
        }
    }
}

/// Stops at the first seed that breaks an invariant. Gives the number of faults that all of them injected.
fn simulate_each(seeds: Range<u64>) -> Verdict<u64> {
    seeds.map(|seed| simulate(seed).map_err(|broken| format!("seed {seed}: {broken}"))).sum()
}

/// Gives the number of faults that it injected.
fn simulate(seed: u64) -> Verdict<u64> {
    let mut chance = StdRng::seed_from_u64(seed);
    let mut estate = Estate::random(&mut chance);
    let mut world = World::new(seed);
    for _ in 0..2 {
        let config = estate.load();
        let plan = world.plan(&config, 3, Faults::Some)?;
        if outline(&plan) != outline(&world.plan(&config, 1, Faults::None)?) {
            return Err("the plan depends on the number of workers".into());
        }
        world.apply(&config, plan, Faults::Some)?;

        world.heal()?;
        let plan = world.plan(&config, 3, Faults::None)?;
        world.apply(&config, plan, Faults::None)?;
        if world.plan(&config, 2, Faults::None)?.has_changes() {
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

#[test]
fn no_seed_breaks_an_invariant() {
    let faults = simulate_each(0..300).unwrap();
    assert!(faults > 0);
}
