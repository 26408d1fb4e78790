//! A deterministic simulator around the real engine, scheduler and workers' task log, with a fake cloud, store and network.
//!
//!     cargo run --release -p hectare-tests --bin simulate -- 100000 [FIRST_SEED]
//!
//! Each seed takes a random estate through a create and a change, under delays, duplicates, crashes and partitions.

mod cloud;
mod estate;
mod world;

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
    let (count, first) = (numbers.first().copied().unwrap_or(1000), numbers.get(1).copied().unwrap_or(0));
    let mut faults = 0;
    for seed in first..first + count {
        match simulate(seed) {
            Ok(injected) => faults += injected,
            Err(broken) => {
                println!("seed {seed}: {broken}");
                return ExitCode::FAILURE;
            }
        }
    }
    println!("{count} seeds passed, with {faults} faults");
    ExitCode::SUCCESS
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
