//! An estate is made and replaced, over and over, while a cluster's processes are killed, paused and cut off.
//!
//! `HECTARE_CHAOS=FAULTS,OBJECTS,SEED` makes the run longer, or repeats one. With `--nocapture` it prints each fault,
//! and how long the apply stood still.

mod machines;
mod operator;

use std::time::{Duration, Instant};

use hectare_tests::eventually;
use hectare_tests::network::in_private_network;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use machines::{Fault, Machines};
use operator::Operator;

#[test]
fn no_object_is_lost_or_made_twice() {
    let settings = std::env::var("HECTARE_CHAOS").unwrap_or("3,180,0".into());
    let [faults, objects, seed] = settings.split(',').map(|it| it.parse().unwrap()).collect::<Vec<usize>>()[..] else {
        panic!("HECTARE_CHAOS is FAULTS,OBJECTS,SEED");
    };
    in_private_network(|network| {
        let mut chance = StdRng::seed_from_u64(seed as u64);
        let mut machines = Machines::start(network);
        let mut operator = Operator::new(&machines, objects);
        operator.await_progress();
        let mut is_calm = true;
        for (number, fault) in series(&mut chance).take(faults).collect::<Vec<_>>().into_iter().enumerate() {
            std::thread::sleep(Duration::from_millis(chance.gen_range(0..1500)));
            let since = Instant::now();
            let failures = operator.failed_applies;
            machines.suffer(fault, &mut chance);
            // Some faults come while the cluster is still recovering from the last.
            let was_calm = std::mem::replace(&mut is_calm, chance.gen_bool(0.8));
            if is_calm {
                operator.await_progress();
            }
            let seconds = since.elapsed().as_secs_f32();
            let failed = operator.failed_applies - failures;
            let after = if was_calm && is_calm { format!("moving after {seconds:.1} s") } else { "overlaps".into() };
            eprintln!("fault {number}: {fault:?}, {after}, {failed} failed applies");
        }
        operator.finish();
        eventually("no lock is left", || machines.keys("locks/").is_some_and(|keys| keys.is_empty()));
        eprintln!("{faults} faults passed; {}", operator.summary());
    });
}

/// Every kind in turn, first in their own order and then shuffled.
fn series(chance: &mut StdRng) -> impl Iterator<Item = Fault> {
    let shuffled = move || {
        let mut faults = Fault::ALL;
        faults.shuffle(chance);
        faults
    };
    Fault::ALL.into_iter().chain(std::iter::repeat_with(shuffled).flatten())
}
