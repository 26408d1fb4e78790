//! Keeps the digests of what each branch has applied from this working directory, so that a later plan does not take
//! uncommitted work for someone else's. Losing them can only make a plan refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use hectare_model::{Branch, Plan, Tally, WriteDigest};
use hectare_run::Applied;
use serde::{Deserialize, Serialize};

use crate::workdir::Workdir;

/// This file of the data folder has an entry for each workspace and branch.
const RECORD_FILE: &str = "branch-writes.json";

type Record = BTreeMap<String, Entry>;

/// It holds for one merge base, so that it ends when the branch is merged.
#[derive(Serialize, Deserialize)]
struct Entry {
    merge_base: String,
    digests: BTreeSet<WriteDigest>,
}

pub fn written(workdir: &Workdir, branch: &Branch) -> BTreeSet<WriteDigest> {
    take(&mut read(workdir), workdir, branch)
}

/// An apply that failed with nothing done may have been refused as stale, so it counts as none.
pub fn note_apply(workdir: &Workdir, plan: &Plan, applied: &Applied) {
    let has_failed = applied.diagnostics.has_errors();
    let Some(summary) = plan.since.as_ref().filter(|_| !has_failed || applied.tally != Tally::default()) else {
        return;
    };
    let mut record = read(workdir);
    let mut digests = take(&mut record, workdir, &summary.branch);
    digests.extend(summary.writes.iter().chain(summary.writes_on_failure.iter().filter(|_| has_failed)));
    record.insert(key(workdir, &summary.branch), Entry { merge_base: summary.branch.merge_base.clone(), digests });
    // A checkout may be read-only.
    let _ = serde_json::to_vec(&record).map(|bytes| workdir.save(RECORD_FILE, &bytes));
}

fn take(record: &mut Record, workdir: &Workdir, branch: &Branch) -> BTreeSet<WriteDigest> {
    let entry = record.remove(&key(workdir, branch)).filter(|entry| entry.merge_base == branch.merge_base);
    entry.map(|entry| entry.digests).unwrap_or_default()
}

fn read(workdir: &Workdir) -> Record {
    serde_json::from_slice(&fs::read(workdir.data.join(RECORD_FILE)).unwrap_or_default()).unwrap_or_default()
}

fn key(workdir: &Workdir, branch: &Branch) -> String {
    format!("{} {}", workdir.workspace, branch.name)
}
