//! Digests of what an apply of a branch writes. The submitter keeps them, so that a later plan knows that work for the
//! branch's own even if it was never committed.

use std::collections::BTreeSet;

use hectare_lang::schema::Block;
use hectare_model::{Action, Change, InstanceAddr, Mode, OutputChange, Since, WriteDigest};
use hectare_value::{Value, json};
use sha2::{Digest, Sha256};

use super::compare::{OUTPUT_ARGUMENT, argument, argument_names};
use super::{Comparison, Planner, output_address};

/// These stand where an argument's name does, and no argument has them.
pub const ABSENCE: &str = "(absent)";
const CREATION: &str = "(created)";
const OUTDATED: &str = "(outdated)";

/// Whether an earlier apply of the branch has written this value, or one that could not be noted.
pub fn has(since: &Since, address: &str, name: &str, stored: &Value) -> bool {
    !since.written.is_empty()
        && [stored, &Value::dynamic()].into_iter().any(|value| since.written.contains(&digest(address, name, value)))
}

pub fn has_created(since: &Since, addr: &InstanceAddr) -> bool {
    has(since, &addr.to_string(), CREATION, &Value::null())
}

/// Whether a computed attribute, such as an id, had this value until an earlier apply of the branch changed its object.
pub fn has_outdated(since: &Since, value: &Value) -> bool {
    since.written.contains(&digest("", OUTDATED, value))
}

impl Planner<'_> {
    /// Has the values that are replaced too, since an apply may fail before it comes to them.
    pub(super) fn writes(&self, comparison: &Comparison, outputs: &[OutputChange]) -> BTreeSet<WriteDigest> {
        let mut digests = BTreeSet::new();
        for change in self.changes.borrow().iter().filter(|change| is_managed_change(change)) {
            let address = change.addr.to_string();
            let schema = self.job.graph.schemas.resource(&change.provider.provider, &change.addr.resource);
            let Some(schema) = schema.filter(|_| change.action.writes()) else {
                digests.insert(digest(&address, ABSENCE, &Value::null()));
                continue;
            };
            let is_new = self.current(&change.addr).is_none();
            digests.extend(is_new.then(|| digest(&address, CREATION, &Value::null())));
            let stored = self.current(&change.addr).and_then(|object| object.data.decode(schema).ok());
            digests.extend(stored.iter().flat_map(|stored| of_outdated(&schema.block, stored, &change.after)));
            for name in argument_names(&schema.block) {
                let before = stored.as_ref().map(|stored| argument(stored, name));
                digests.extend(of_write(&address, name, before, argument(&change.after, name)));
            }
        }
        for (addr, read) in comparison.selected.borrow().iter().filter(|(addr, _)| addr.resource.mode == Mode::Data) {
            let address = addr.to_string();
            let prior = self.prior.borrow();
            let object = prior.instance(addr).and_then(|instance| instance.current.as_ref());
            let value = object.and_then(|it| it.data.decode(&read.schema).ok()).unwrap_or_else(|| read.config.clone());
            digests
                .extend(argument_names(&read.schema.block).map(|name| digest(&address, name, &argument(&value, name))));
        }
        for OutputChange { name, before, after, .. } in outputs.iter().filter(|output| output.action != Action::NoOp) {
            digests.extend(of_write(&output_address(name), OUTPUT_ARGUMENT, Some(before.clone()), after.clone()));
        }
        digests
    }

    /// A replacement that fails may leave no object.
    pub(super) fn writes_on_failure(&self) -> BTreeSet<WriteDigest> {
        let changes = self.changes.borrow();
        let replaced = changes.iter().filter(|change| change.action == Action::DeleteThenCreate);
        replaced.map(|change| digest(&change.addr.to_string(), ABSENCE, &Value::null())).collect()
    }
}

fn is_managed_change(change: &Change) -> bool {
    change.addr.resource.mode == Mode::Managed && change.action != Action::NoOp && change.deposed.is_none()
}

fn of_write(address: &str, name: &str, before: Option<Value>, after: Value) -> Vec<WriteDigest> {
    if before.as_ref() == Some(&after) {
        return Vec::new();
    }
    before.iter().chain([&after]).map(|value| digest(address, name, value)).collect()
}

/// Dependents hold these values until an apply comes to them.
fn of_outdated(block: &Block, stored: &Value, after: &Value) -> Vec<WriteDigest> {
    let computed = block.attributes.keys().filter(|name| block.is_computed(name));
    let outdated = computed.filter_map(|name| Some(argument(stored, name)).filter(|it| *it != argument(after, name)));
    outdated.filter(|value| !value.contains_marks() && !value.is_null()).map(|it| digest("", OUTDATED, &it)).collect()
}

/// All values that are unknown or sensitive have one digest, since a digest would let a guess be checked.
fn digest(address: &str, name: &str, value: &Value) -> WriteDigest {
    let text = match value.unmark().0.is_null() {
        true => "null".into(),
        false if value.contains_marks() => String::new(),
        false => json::encode(value, &value.ty()).unwrap_or_default(),
    };
    let hash = Sha256::digest(format!("{address}\0{name}\0{text}"));
    hash.first_chunk().copied().map_or(0, WriteDigest::from_be_bytes)
}
