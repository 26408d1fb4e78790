//! States, watches and runs as rows.

use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use hectare_model::{Dependencies, InstanceAddr, Object, Provider, ResourceAddr, ResourceState, State};
use hectare_proto::cluster::{Catalog, RunInfo, Version, Watch};
use hectare_proto::stored::ObjectChanges;

use crate::masking::Masker;
use crate::{Cell, Edit, Row, Table};

/// A large state is never in memory twice.
const ROWS_AT_ONCE: usize = 4096;

/// Gives the edits that turn the rows of `earlier` into those of `state`. `earlier` was indexed with the same catalog.
pub fn of_state(
    state: &State,
    earlier: Option<&State>,
    version: Option<&Version>,
    catalog: &Catalog,
    give: &mut dyn FnMut(Edit),
) {
    let masker = Masker::new(catalog, state);
    let nothing = State::default();
    // A new secret may lie in objects that have not changed.
    let earlier = earlier.filter(|earlier| earlier.exposed_secrets() == state.exposed_secrets()).unwrap_or_else(|| {
        give(Edit::Clear(Table::Resources));
        give(Edit::Clear(Table::Dependencies));
        &nothing
    });
    let is_gone = |addr: &InstanceAddr| state.instance(addr).is_none_or(|instance| instance.current.is_none());
    let gone = differing(earlier, state).map(|(addr, ..)| addr).filter(is_gone);
    give(Edit::Delete(Table::Resources, gone.map(|addr| addr.to_string()).collect()));

    let mut sets = DependencySets::default();
    let mut new = differing(state, earlier).peekable();
    while new.peek().is_some() {
        let row = |(addr, resource, object): (InstanceAddr, &ResourceState, &Object)| {
            vec![
                addr.to_string().into(),
                addr.config().to_string().into(),
                addr.module.to_string().into(),
                addr.resource.mode.as_str().into(),
                addr.resource.type_name.as_str().into(),
                addr.resource.name.as_str().into(),
                resource.provider.provider.to_string().into(),
                object.tainted.into(),
                sets.name_of(&object.dependencies),
                masker.attributes(&addr.resource, &object.data).into(),
            ]
        };
        give(Edit::Insert(Table::Resources, new.by_ref().take(ROWS_AT_ONCE).map(row).collect()));
        give(Edit::Insert(Table::Dependencies, std::mem::take(&mut sets.new_rows)));
    }

    let outputs = state
        .outputs
        .iter()
        .map(|(name, it)| vec![name.as_str().into(), it.sensitive.into(), masker.output(it).into()]);
    replace(Table::Outputs, outputs.collect(), give);
    replace(Table::Providers, providers(state, catalog), give);
    replace(Table::States, vec![summary(state, version)], give);
}

pub fn of_watch(watch: Option<&Watch>, give: &mut dyn FnMut(Edit)) {
    let status = |watch: &Watch| vec![watch.status().word().into(), watch.oldest_reading.map(time).into()];
    replace(Table::Watches, watch.map(status).into_iter().collect(), give);
    let drift = watch.iter().flat_map(|watch| &watch.drift);
    let drift = drift.map(|it| {
        vec![it.address.as_str().into(), it.kind().into(), time(it.since).into(), it.difference.as_str().into()]
    });
    replace(Table::Drift, drift.collect(), give);
}

pub fn of_run(run: &RunInfo, changes: &ObjectChanges, give: &mut dyn FnMut(Edit)) {
    let provenance = run.provenance.clone().unwrap_or_default();
    let given = |text: String| Cell::from(Some(text).filter(|text| !text.is_empty()));
    let facts = [
        run.finished_at.map(time).into(),
        run.submitted_by.as_str().into(),
        run.approved_by.as_deref().into(),
        given(provenance.commit),
        given(provenance.branch),
    ];
    for changes in changes.changes.chunks(ROWS_AT_ONCE) {
        let rows = changes.iter().map(|it| {
            let own =
                [run.id.as_str().into(), it.address.as_str().into(), it.action.as_str().into(), it.has_failed.into()];
            own.into_iter().chain(facts.clone()).collect()
        });
        give(Edit::Insert(Table::Changes, rows.collect()));
    }
}

/// Names each set by its hash, which stays the same from one update to the next.
#[derive(Default)]
struct DependencySets {
    last: Option<(Dependencies, Cell)>,
    named: HashSet<u64>,
    new_rows: Vec<Row>,
}

impl DependencySets {
    fn name_of(&mut self, set: &Dependencies) -> Cell {
        if let Some((_, name)) = self.last.as_ref().filter(|(last, _)| std::sync::Arc::ptr_eq(last, set)) {
            return name.clone();
        }
        let mut hasher = DefaultHasher::new();
        set.hash(&mut hasher);
        let name = Cell::Integer(hasher.finish().cast_signed());
        if self.named.insert(hasher.finish()) {
            self.new_rows.extend(set.iter().map(|block| vec![name.clone(), block.to_string().into()]));
        }
        self.last.insert((set.clone(), name)).1.clone()
    }
}

/// The current objects of `state` that `other` does not have as they are.
fn differing<'a>(
    state: &'a State,
    other: &'a State,
) -> impl Iterator<Item = (InstanceAddr, &'a ResourceState, &'a Object)> {
    let of_resource = move |(addr, resource): (&'a ResourceAddr, &'a ResourceState)| {
        let theirs = other.resources.get(addr).filter(|theirs| theirs.provider == resource.provider);
        let is_shared = theirs.is_some_and(|theirs| theirs.instances.is_shared_with(&resource.instances));
        resource.instances.iter().take_while(move |_| !is_shared).filter_map(move |(key, instance)| {
            let object = instance.current.as_ref()?;
            let is_same = theirs
                .and_then(|it| it.instances.get(key)?.current.as_ref())
                .is_some_and(|it| std::sync::Arc::ptr_eq(it, object) || it == object);
            (!is_same).then(|| (addr.instance(key.clone()), resource, &**object))
        })
    };
    state.resources.iter().flat_map(of_resource)
}

fn providers(state: &State, catalog: &Catalog) -> Vec<Row> {
    let used = BTreeSet::from_iter(state.resources.values().map(|resource| &resource.provider.provider));
    let version = |provider: &Provider| {
        let known = catalog.providers.iter().find(|it| it.source.parse::<Provider>().is_ok_and(|it| it == *provider));
        known.map(|it| it.version.as_str()).filter(|version| !version.is_empty())
    };
    used.into_iter().map(|provider| vec![provider.to_string().into(), version(provider).into()]).collect()
}

fn summary(state: &State, version: Option<&Version>) -> Row {
    vec![
        state.revision.serial.into(),
        state.revision.lineage.as_str().into(),
        (state.size() as u64).into(),
        (state.doubts.keys().filter(|addr| !state.being_created.contains(addr)).count() as u64).into(),
        version.map(|it| it.bytes).into(),
        version.map(|it| time(it.written_at)).into(),
        version.map(|it| it.written_by.as_str()).into(),
        version.and_then(|it| it.run.as_deref()).into(),
    ]
}

fn replace(table: Table, rows: Vec<Row>, give: &mut dyn FnMut(Edit)) {
    give(Edit::Clear(table));
    give(Edit::Insert(table, rows));
}

/// SQLite's functions for dates read this form, and it sorts as text.
fn time(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string()
}
