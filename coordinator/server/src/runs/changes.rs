//! What a run has done to each object, which is kept with its record for the inventory.

use std::collections::BTreeMap;

use bytes::Bytes;
use hectare_model::{ApplyProgress, End, EndOf, InstanceAddr, Plan, Record};
use hectare_proto::stored::ObjectChanges;
use hectare_proto::stored::object_changes::Change;
use prost::Message;

/// Compressed, and empty if it has done nothing. The journal has `progress`, and is still to get `unwritten`.
pub(super) fn of_apply(plan: Option<&Plan>, progress: &ApplyProgress, unwritten: &[Record]) -> Bytes {
    let mut later: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for record in unwritten {
        if let Record::Ended { addr, end, .. } = record {
            later.entry(addr).or_default().push(end);
        }
    }
    let mut changes = Vec::new();
    for (addr, ends) in &progress.ends {
        changes.extend(of_ends(addr, ends.iter().chain(later.remove(addr).into_iter().flatten())));
    }
    changes.extend(later.into_iter().filter_map(|(addr, ends)| of_ends(addr, ends.into_iter())));
    for change in plan.iter().flat_map(|plan| &plan.changes) {
        let actions = [("move", change.previous_addr.is_some()), ("import", change.import.is_some())];
        changes.extend(actions.into_iter().filter(|it| it.1).map(|(action, _)| done(&change.addr, action)));
        changes.extend(change.action.forgets().then(|| done(&change.addr, "forget")));
    }
    packed(changes)
}

pub(super) fn of_import(addr: &InstanceAddr) -> Bytes {
    packed(vec![done(addr, "import")])
}

pub(super) fn unpacked(packed: &[u8]) -> anyhow::Result<ObjectChanges> {
    Ok(ObjectChanges::decode(&zstd::decode_all(packed)?[..])?)
}

fn of_ends<'a>(addr: &InstanceAddr, ends: impl Iterator<Item = &'a End>) -> Option<Change> {
    let mut has_failed = false;
    let action = |end: &End| {
        has_failed |= end.error.is_some();
        match end.operation {
            EndOf::Create { .. } => "create",
            EndOf::Update => "update",
            EndOf::Destroy { .. } => "destroy",
        }
    };
    let action = ends.map(action).reduce(|one, other| match (one, other) {
        ("create" | "replace", "destroy") | ("destroy" | "replace", "create") => "replace",
        // The other is the destroy of a deposed object.
        ("update", _) => one,
        _ => other,
    })?;
    Some(Change { has_failed, ..done(addr, action) })
}

fn done(addr: &InstanceAddr, action: &str) -> Change {
    Change { address: addr.to_string(), action: action.into(), has_failed: false }
}

fn packed(changes: Vec<Change>) -> Bytes {
    if changes.is_empty() {
        return Bytes::new();
    }
    zstd::bulk::compress(&ObjectChanges { changes }.encode_to_vec(), 1).unwrap_or_default().into()
}
