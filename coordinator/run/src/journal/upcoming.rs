//! When to write a snapshot whose journal only this machine has, and which creates it must name.
//!
//! If this machine is thrown away, the snapshot is all that is left. So no create is sent until a snapshot names it as
//! in doubt. A write for each create would cost the square of the state's size, so once writes come often, each names
//! twice as many creates ahead as the last. Those that were never sent are needless doubts, until the next period.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hectare_model::{Action, Change, InstanceAddr, Intent, Plan, Record, Ticket};

/// This leaves time to write within the peers' 20 seconds.
const PERIOD: Duration = Duration::from_secs(15);
/// So many writes of each period name no create but those that are about to be sent.
const EXACT_WRITES: u32 = 4;
const FEWEST_AHEAD: usize = 16;
/// While the run is stopping, a write that failed is tried again after this long.
const RETRY: Duration = Duration::from_secs(1);

pub struct Upcoming {
    plan: Arc<Plan>,
    /// The creates that have not been sent and that no snapshot names, with their places in the plan.
    unnamed: BTreeMap<InstanceAddr, usize>,
    /// Those that the stored snapshot names ahead.
    named: BTreeMap<InstanceAddr, usize>,
    period_start: Option<Duration>,
    writes_in_period: u32,
    /// The journal has records that the snapshot lacks.
    is_behind: bool,
    has_failed: bool,
}

impl Upcoming {
    pub fn of(plan: Arc<Plan>) -> Upcoming {
        let creates = |change: &Change| change.action.writes() && change.action != Action::Update;
        let changes =
            plan.changes.iter().zip(0..).filter(|(it, _)| creates(it) && !it.provider.provider.is_effect_free());
        Upcoming {
            unnamed: changes.map(|(change, index)| (change.addr.clone(), index)).collect(),
            named: BTreeMap::new(),
            period_start: None,
            writes_in_period: 0,
            is_behind: false,
            has_failed: false,
            plan,
        }
    }

    /// If a snapshot must be written before these records count as durable, gives the creates for it to name ahead.
    pub fn note(&mut self, records: &[Record], now: Duration) -> Option<Vec<(InstanceAddr, Intent)>> {
        self.period_start.get_or_insert(now);
        self.is_behind = true;
        let sent =
            records.iter().filter_map(|record| if let Record::Intent(addr, _) = record { Some(addr) } else { None });
        let mut unforeseen = BTreeSet::new();
        for addr in sent {
            self.unnamed.remove(addr);
            // After a write that failed, nobody knows what the stored snapshot names.
            if self.named.remove(addr).is_none() || self.has_failed {
                unforeseen.insert(addr);
            }
        }
        // The other instances of the same block are the likeliest to come next.
        let first = *unforeseen.first()?;
        self.writes_in_period += 1;
        let doublings = self.writes_in_period.checked_sub(EXACT_WRITES + 1);
        let ahead = doublings.map_or(0, |doublings| FEWEST_AHEAD.saturating_mul(2usize.saturating_pow(doublings)));
        let next = self.unnamed.range(first.clone()..).chain(self.unnamed.range(..first.clone()));
        for addr in Vec::from_iter(next.take(ahead).map(|(addr, _)| addr.clone())) {
            self.named.extend(self.unnamed.remove_entry(&addr));
        }
        self.is_behind = false;
        self.has_failed = false;
        Some(self.named.iter().map(|(addr, index)| (addr.clone(), intent_of(&self.plan.changes[*index]))).collect())
    }

    pub fn is_write_due(&self, now: Duration, is_stopping: bool) -> bool {
        let wait = match is_stopping {
            false => PERIOD,
            true if self.has_failed => RETRY,
            true => Duration::ZERO,
        };
        let is_inexact = self.is_behind || !self.named.is_empty();
        is_inexact && self.period_start.is_some_and(|start| now.saturating_sub(start) >= wait)
    }

    /// A snapshot that names nothing ahead is about to be written. It counts as failed until `note_written`.
    pub fn start_period(&mut self, now: Duration) {
        self.period_start = Some(now);
        self.writes_in_period = 0;
        self.has_failed = true;
    }

    pub fn note_written(&mut self) {
        self.unnamed.append(&mut self.named);
        self.is_behind = false;
        self.has_failed = false;
    }
}

fn intent_of(change: &Change) -> Intent {
    let ticket = Ticket {
        token: RandomState::new().hash_one(&change.addr),
        create_before_destroy: matches!(change.action, Action::CreateThenDelete | Action::ForgetThenCreate),
        ..Ticket::default()
    };
    Intent {
        provider: change.provider.clone(),
        provider_key: change.provider_key.clone(),
        sent: Intent::without_secrets(&change.after),
        ticket,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_of(creates: usize) -> Arc<Plan> {
        let change = |index| {
            let (addr, provider) = (format!("a_b.c[{index}]").parse().unwrap(), "provider[\"x/a\"]".parse().unwrap());
            Change { action: Action::Create, ..Change::without_values(addr, provider, Default::default()) }
        };
        Arc::new(Plan { changes: (0..creates).map(change).collect(), ..Plan::default() })
    }

    fn send(upcoming: &mut Upcoming, index: usize, now: Duration) -> Option<BTreeSet<InstanceAddr>> {
        let change = upcoming.plan.changes[index].clone();
        let named = upcoming.note(&[Record::Intent(change.addr.clone(), intent_of(&change))], now)?;
        Some(named.into_iter().map(|(addr, _)| addr).collect())
    }

    #[test]
    fn every_create_is_named_before_it_is_sent_with_few_writes_in_any_order() {
        for stride in [1, 7919] {
            let mut upcoming = Upcoming::of(plan_of(10_000));
            let mut stored = BTreeSet::new();
            let mut writes = 0;
            for index in (0..10_000).map(|step| step * stride % 10_000) {
                match send(&mut upcoming, index, Duration::ZERO) {
                    Some(named) => (stored, writes) = (named, writes + 1),
                    None => assert!(stored.contains(&upcoming.plan.changes[index].addr)),
                }
            }
            assert!(writes <= 14, "{writes}");
        }
    }

    #[test]
    fn a_slow_apply_names_nothing_ahead_and_is_written_each_period() {
        let mut upcoming = Upcoming::of(plan_of(100));
        for index in 0..20 {
            let start = PERIOD * index as u32;
            assert_eq!(send(&mut upcoming, index, start), Some(BTreeSet::new()));
            assert!(upcoming.note(&[Record::Begun], start).is_none());
            assert!(!upcoming.is_write_due(start, false) && upcoming.is_write_due(start, true));
            assert!(upcoming.is_write_due(start + PERIOD, false));
            upcoming.start_period(start + PERIOD);
            upcoming.note_written();
        }
    }
}
