//! Who may write one state now, and who waits for whom. It does no I/O: the server keeps the keys in etcd.
//!
//! A writer goes on once it clashes with nobody who is writing, and with nobody who came before it. So disjoint applies
//! pass each other, overlapping ones keep their order, and a large one is not starved by small ones that came later.

use std::collections::HashMap;
use std::sync::Arc;

use hectare_model::{Footprint, InstanceAddr, Overlap};

#[derive(Clone)]
pub enum Claim {
    /// The run is still planning. Later runs wait for it to say what it needs, so that they cannot overtake it.
    Undecided,
    Part(Arc<Footprint>),
    Whole,
    /// A part that was reserved under the previous leader, whose tasks may still be running.
    Inherited,
}

/// A `Record` says who a writer is.
#[derive(Default)]
pub struct Queue<Record> {
    entries: Vec<Entry<Record>>,
    issued: u64,
    /// What two parts have in common, under the lower and then the higher number.
    overlaps: HashMap<(u64, u64), Overlap>,
}

struct Entry<Record> {
    number: u64,
    record: Record,
    claim: Claim,
    is_granted: bool,
    /// It has been granted before, and may be writing.
    has_key: bool,
}

/// Whom a writer waits for.
#[derive(Clone, PartialEq)]
pub struct Blocker<Record> {
    pub record: Record,
    /// There is none unless both have claimed a part.
    pub overlap: Option<Overlap>,
}

impl<Record: Clone> Queue<Record> {
    /// Gives the newcomer's number.
    pub fn join(&mut self, record: Record) -> u64 {
        self.issued += 1;
        self.entries.push(Entry {
            number: self.issued,
            record,
            claim: Claim::Undecided,
            is_granted: false,
            has_key: false,
        });
        self.issued
    }

    pub fn leave(&mut self, number: u64) {
        self.entries.retain(|entry| entry.number != number);
        self.overlaps.retain(|pair, _| pair.0 != number && pair.1 != number);
    }

    /// The writer keeps its place, and gives up what it was granted. Two that each kept theirs could wait for each other.
    pub fn claim(&mut self, number: u64, claim: Claim) {
        self.overlaps.retain(|pair, _| pair.0 != number && pair.1 != number);
        for other in self.entries.iter().filter(|other| other.number != number) {
            if let (Claim::Part(own), Claim::Part(theirs)) = (&claim, &other.claim) {
                self.overlaps.extend(own.overlap(theirs).map(|overlap| (pair(number, other.number), overlap)));
            }
        }
        if let Some(entry) = self.entry(number) {
            entry.claim = claim;
            entry.is_granted = false;
        }
    }

    /// Grants the claim, unless there is someone to wait for.
    pub fn grant(&mut self, number: u64) -> Option<Blocker<Record>> {
        let own = self.entries.iter().find(|entry| entry.number == number).filter(|entry| !entry.is_granted)?;
        let writing = self.entries.iter().filter(|other| other.is_granted);
        let earlier = self.entries.iter().filter(|other| other.number < number);
        if let Some(blocker) = writing.chain(earlier).find_map(|other| self.clash(own, other)) {
            return Some(blocker);
        }
        self.entry(number).into_iter().for_each(|entry| entry.is_granted = true);
        None
    }

    pub fn note_key(&mut self, number: u64, record: Record) {
        if let Some(entry) = self.entry(number) {
            entry.record = record;
            entry.has_key = true;
        }
    }

    pub fn holders(&self) -> impl Iterator<Item = &Record> {
        self.entries.iter().filter(|entry| entry.has_key).map(|entry| &entry.record)
    }

    /// What each writer that may be writing has claimed.
    pub fn claims(&self) -> Vec<(Record, Claim)> {
        let holding = self.entries.iter().filter(|entry| entry.has_key);
        holding.map(|entry| (entry.record.clone(), entry.claim.clone())).collect()
    }

    /// Tells whether a writer other than the caller has reserved an instance, to write it or because it has read it.
    pub fn parts_of_others(&self, is_own: &dyn Fn(&Record) -> bool) -> impl Fn(&InstanceAddr) -> bool + use<Record> {
        let others = self.entries.iter().filter(|entry| entry.has_key && !is_own(&entry.record));
        let claims: Vec<_> = others.map(|entry| entry.claim.clone()).collect();
        move |addr| claims.iter().any(|claim| matches!(claim, Claim::Part(part) if part.instances.contains_key(addr)))
    }

    fn clash(&self, own: &Entry<Record>, other: &Entry<Record>) -> Option<Blocker<Record>> {
        let overlap = match (&own.claim, &other.claim) {
            (Claim::Inherited, Claim::Inherited) => return None,
            (Claim::Part(_), Claim::Part(_)) => Some(self.overlaps.get(&pair(own.number, other.number))?.clone()),
            _ => None,
        };
        Some(Blocker { record: other.record.clone(), overlap })
    }

    fn entry(&mut self, number: u64) -> Option<&mut Entry<Record>> {
        self.entries.iter_mut().find(|entry| entry.number == number)
    }
}

fn pair(one: u64, other: u64) -> (u64, u64) {
    (one.min(other), one.max(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(names: &[&str]) -> Claim {
        Claim::Part(Arc::new(Footprint::of_writes(names.iter().map(|name| format!("a_b.{name}").parse().unwrap()))))
    }

    fn join(queue: &mut Queue<String>, id: &str, claim: Claim) -> u64 {
        let number = queue.join(id.into());
        queue.claim(number, claim);
        number
    }

    fn waits_for(queue: &mut Queue<String>, number: u64) -> Option<String> {
        queue.grant(number).map(|blocker| blocker.record)
    }

    #[test]
    fn a_disjoint_part_passes_and_a_later_one_does_not_starve_a_large_one() {
        let mut queue = Queue::default();
        let first = join(&mut queue, "first", part(&["a"]));
        let large = join(&mut queue, "large", part(&["a", "b"]));
        let small = join(&mut queue, "small", part(&["b"]));
        let apart = join(&mut queue, "apart", part(&["c"]));
        let waits = [first, large, small, apart].map(|number| waits_for(&mut queue, number));
        assert_eq!(waits, [None, Some("first".into()), Some("large".into()), None]);
        queue.leave(first);
        assert_eq!([large, small].map(|number| waits_for(&mut queue, number)), [None, Some("large".into())]);
    }

    #[test]
    fn two_that_each_come_to_need_the_others_part_do_not_wait_for_each_other() {
        let mut queue = Queue::default();
        let both = [join(&mut queue, "one", part(&["a"])), join(&mut queue, "two", part(&["b"]))];
        assert_eq!(both.map(|number| waits_for(&mut queue, number)), [None, None]);
        both.into_iter().for_each(|number| queue.claim(number, part(&["a", "b"])));
        assert_eq!(both.map(|number| waits_for(&mut queue, number)), [None, Some("one".into())]);
    }

    #[test]
    fn a_resumed_run_waits_until_no_task_of_the_previous_leader_can_be_running() {
        let mut queue = Queue::default();
        let both = [join(&mut queue, "one", Claim::Inherited), join(&mut queue, "two", Claim::Inherited)];
        assert_eq!(both.map(|number| waits_for(&mut queue, number)), [None, None]);
        queue.claim(both[0], part(&["a"]));
        assert_eq!(waits_for(&mut queue, both[0]), Some("two".into()));
        queue.claim(both[1], part(&["b"]));
        assert_eq!(both.map(|number| waits_for(&mut queue, number)), [None, None]);
    }
}
