//! Each state's gate, which keeps the calls of its runs to a provider apart.
//!
//! A job that finds no other on its state keeps a gate in its own runner. When a second job needs the gate, the first is
//! asked to hand in the tasks that it has in flight, and from then on both use the leader's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hectare_proto::cluster::StateRef;
use hectare_run::{Gate, GateAccess, GateEntry, GateUser};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::lock;

/// After this long the job is told no, and asks again at its next tick.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Gates(Mutex<HashMap<StateRef, Weak<StateGate>>>);

/// It lives for as long as any job of the state does.
#[derive(Default)]
struct StateGate {
    gate: Arc<Gate>,
    is_wanted: CancellationToken,
    /// The first job has handed its tasks in, or has none left.
    is_shared: CancellationToken,
}

/// One job's use of a gate. It must be kept for as long as a task of that job may be running.
pub struct GateSeat {
    pub user: GateUser,
    shared: Arc<StateGate>,
    /// Only the first job has this.
    alone: Option<DropGuard>,
}

impl Gates {
    pub fn join(&self, state: &StateRef) -> GateSeat {
        let mut gates = lock(&self.0);
        gates.retain(|_, gate| gate.strong_count() > 0);
        let known = gates.get(state).and_then(Weak::upgrade);
        let is_alone = known.is_none();
        let shared = known.unwrap_or_default();
        gates.insert(state.clone(), Arc::downgrade(&shared));
        let alone = is_alone.then(|| shared.is_shared.clone().drop_guard());
        GateSeat { user: GateUser::new(shared.gate.clone()), shared, alone }
    }
}

impl GateSeat {
    pub fn is_alone(&self) -> bool {
        self.alone.is_some()
    }

    /// Returns when another job needs the gate.
    pub async fn wanted(&self) {
        self.shared.is_wanted.cancelled().await
    }

    pub fn hand_in(&self, entries: Vec<GateEntry>) {
        self.user.adopt(entries);
        self.shared.is_shared.cancel();
    }

    pub async fn enter(&self, entry: GateEntry, limit: usize) -> bool {
        self.shared.is_wanted.cancel();
        tokio::time::timeout(PATIENCE, self.shared.is_shared.cancelled()).await.is_ok() && self.user.enter(entry, limit)
    }
}
