//! Which task goes where, and when.

use std::sync::Arc;

use hectare_model::{Call, Configured, Key, Provider, ProviderConfig, ProviderRelease, ProviderSetup};
use hectare_value::Value;

use super::*;

#[test]
fn the_longest_remaining_path_goes_first_and_then_the_oldest() {
    let mut scheduler = with_workers(1, 1);
    [(0, 1), (1, 5), (2, 0), (3, 5)]
        .into_iter()
        .for_each(|(id, urgency)| scheduler.submit(read("aws", id), urgency, None));
    let mut order = Vec::new();
    while let Some(task) = scheduler.dispatch().tasks.into_values().flatten().next() {
        order.push(task.id.0);
        scheduler.finished(WorkerId(0), &not_started(task.id));
    }
    assert_eq!(order, [1, 3, 0, 2]);
}

#[test]
fn reads_fill_a_thousand_workers_evenly_and_a_freed_place_is_filled_again() {
    for provider in ["aws", "null"] {
        let mut scheduler = with_workers(1000, 64);
        (0..20_000).for_each(|id| scheduler.submit(read(provider, id), 0, None));
        let sent = scheduler.dispatch().tasks;
        assert!(sent.len() == 1000 && sent.values().all(|tasks| tasks.len() == DEFAULT_LIMIT), "{provider}");

        scheduler.worker_draining(WorkerId(7));
        for worker in [WorkerId(7), WorkerId(8)] {
            scheduler.finished(worker, &not_started(sent[&worker][0].id));
        }
        let sent: Vec<_> =
            scheduler.dispatch().tasks.into_iter().map(|(worker, tasks)| (worker, tasks.len())).collect();
        assert_eq!(sent, [(WorkerId(8), 1)], "{provider}");
    }
}

#[test]
fn the_reads_of_a_lost_worker_go_to_one_with_a_free_slot() {
    let mut scheduler = with_workers(2, 3);
    (0..4).for_each(|id| scheduler.submit(read("null", id), 0, None));
    assert_eq!(scheduler.dispatch().tasks[&WorkerId(0)].len(), 2);
    scheduler.worker_lost(WorkerId(0));
    assert_eq!(scheduler.dispatch().tasks[&WorkerId(1)].len(), 1);
}

fn with_workers(count: u32, slots: usize) -> Scheduler {
    let mut scheduler = Scheduler::new(None, "default".into());
    for id in (0..count).map(WorkerId) {
        scheduler.worker_joined(WorkerInfo {
            id,
            name: Default::default(),
            incarnation: Default::default(),
            serves: Serves::Pool("default".into()),
            slots,
        });
    }
    scheduler
}

fn read(provider: &str, id: u64) -> Task {
    let provider = Provider::implied(provider);
    let configured = Configured {
        addr: ProviderConfig { module: Default::default(), provider: provider.clone(), alias: None },
        key: Key::None,
        label: String::new(),
        config: Value::null(),
        allow_deferral: false,
        placement: Default::default(),
    };
    let setup = ProviderSetup {
        id: SetupId(0),
        release: ProviderRelease { provider, ..ProviderRelease::builtin() },
        configured: Some(configured),
    };
    Task { id: TaskId(id), setup: Arc::new(setup), call: Call::Configure }
}
