//! A deterministic simulator around the real run loop, takeover, journal and task log, with a fake cloud, store and network.
//!
//!     simulate [team] [COUNT [FIRST_SEED]] [--omit=KIND]
//!
//! [`solo`] has one run at a time and [`team`] has overlapping ones, both under delays, duplicates, crashes and partitions.

mod cloud;
mod environment;
mod solo;
mod store;
mod team;
mod worker;
mod world;

use std::ops::{AddAssign, Range};
use std::process::ExitCode;

use team::Omission;

/// An invariant that does not hold.
type Verdict<T = ()> = Result<T, String>;
type RunId = usize;
type JobId = usize;

fn main() -> ExitCode {
    let (report, code) = match run(std::env::args().skip(1)) {
        Ok(report) => (report, ExitCode::SUCCESS),
        Err(broken) => (broken, ExitCode::FAILURE),
    };
    println!("{report}");
    code
}

fn run(arguments: impl Iterator<Item = String>) -> Verdict<String> {
    let mut is_team = false;
    let mut omission = None;
    let mut numbers = Vec::<u64>::new();
    for argument in arguments {
        match argument.strip_prefix("--omit=") {
            Some(kind) => omission = Some(Omission::named(kind)?),
            None if argument == "team" => is_team = true,
            None => numbers.push(argument.parse().map_err(|_| format!("{argument:?} is not a number"))?),
        }
    }
    let count = numbers.first().copied().unwrap_or(1000);
    let first = numbers.get(1).copied().unwrap_or(0);
    let seeds = first..first + count;
    Ok(if is_team || omission.is_some() {
        format!("{count} seeds passed, with {}", simulate_each(seeds, |seed| team::simulate(seed, omission))?)
    } else {
        format!("{count} seeds passed, with {} faults", simulate_each(seeds, solo::simulate)?)
    })
}

/// Stops at the first seed that breaks an invariant. Adds up what the seeds have counted.
fn simulate_each<T: Default + AddAssign>(seeds: Range<u64>, simulate: impl Fn(u64) -> Verdict<T>) -> Verdict<T> {
    let mut total = T::default();
    for seed in seeds {
        total += simulate(seed).map_err(|broken| format!("seed {seed}: {broken}"))?;
    }
    Ok(total)
}
