//! The steps of an apply that shares its state. Each looks at the state and writes to it with no other write between.

use hectare_lang::Diagnostic;
use hectare_model::{ApplyProgress, Author, Authorship, Closing, Footprint, InstanceAddr, Plan, Record, State};
use hectare_proto::cluster::Version;
use hectare_run::shared::{self, Start};
use hectare_store::successor;
use tokio::task::block_in_place;

use super::EtcdStore;
use super::lock::Held;
use super::owner::Contents;
use super::reading::has_snapshot;
use crate::storage::Stored;

impl EtcdStore {
    /// Why the plan cannot be applied to the state as it is now.
    pub async fn refusal(&self, plan: &Plan, footprint: &Footprint) -> Stored<Option<Diagnostic>> {
        let mut slot = self.owner.contents.lock().await;
        Ok(refusal(plan, footprint, self.states.current(&self.place, &mut slot).await?))
    }

    pub async fn authorship(&self, addresses: Vec<InstanceAddr>) -> Stored<Authorship> {
        let mut slot = self.owner.contents.lock().await;
        Ok(self.states.current(&self.place, &mut slot).await?.shared.authorship.of_instances(addresses))
    }

    /// The instances that runs have written since the plan read the state. None if that is not known.
    pub async fn written_since(&self, plan: &Plan) -> Stored<Option<Vec<InstanceAddr>>> {
        let mut slot = self.owner.contents.lock().await;
        let shared = &self.states.current(&self.place, &mut slot).await?.shared;
        Ok(match &plan.prior.revision {
            revision if *revision == shared.state.revision => Some(Vec::new()),
            revision => shared.authorship.written_since(revision).filter(|_| plan.footprint.is_some()),
        })
    }

    /// Looks at what the journal says of this run's apply, which has not ended yet.
    pub async fn with_progress<T>(&self, look: impl FnOnce(&ApplyProgress) -> T) -> Stored<T> {
        let is_shared = self.held().await?.is_shared;
        let mut slot = self.owner.contents.lock().await;
        let contents = self.states.take_contents(&self.place, &mut slot).await?;
        let shared = &slot.insert(contents).shared;
        let own = self.holder.run().and_then(|run| shared.applies.get(run));
        Ok(look(own.or((!is_shared).then_some(&shared.state.progress)).unwrap_or(&ApplyProgress::default())))
    }

    pub async fn open_apply(&self, plan: &Plan, footprint: &Footprint) -> Stored<Start> {
        let held = self.held().await?;
        let author = self.author(&held, plan, footprint);
        let mut slot = self.owner.contents.lock().await;
        let contents = self.states.current(&self.place, &mut slot).await?;
        if let Some(start) = shared::earlier_start(&author.run, plan, footprint, &contents.shared) {
            return Ok(start);
        }
        if let Some(refusal) = refusal(plan, footprint, contents) {
            return Ok(Start::Refused(Box::new(refusal)));
        }
        if shared::is_idle(plan, footprint) {
            return Ok(Start::Fresh);
        }
        let mut contents = self.states.take_contents(&self.place, &mut slot).await?;
        // The first snapshot gives the state its lineage.
        if !has_snapshot(&contents.manifest) {
            let mut first = std::mem::take(&mut contents.shared);
            first.state = successor(first.state);
            contents = self.writer(&held).snapshot(contents, first).await?;
        }
        let is_reserved = self.states.locks.reserved_by_others(&self.place, &self.holder);
        let records = block_in_place(|| shared::opening(author, plan, footprint, &contents.shared, is_reserved));
        *slot = Some(self.writer(&held).append(contents, records).await?);
        Ok(Start::Fresh)
    }

    /// Gives the state's revision and outputs.
    pub async fn commit_apply(&self, plan: &Plan, footprint: &Footprint, ended: &State) -> Stored<State> {
        let held = self.held().await?;
        let author = self.author(&held, plan, footprint);
        let mut slot = self.owner.contents.lock().await;
        let contents = self.states.current(&self.place, &mut slot).await?;
        let has_begun = contents.shared.authorship.number_of(&author.run).is_some();
        let mut records = block_in_place(|| shared::closing(plan, footprint, &contents.shared.state, ended));
        let changes_nothing = matches!(&records[..], [Record::Committed(commit)] if **commit == Closing::default());
        // What a run that was cut off has left in the journal gets a version, unless a running one will give it that.
        let has_version = has_snapshot(&contents.manifest)
            && (contents.is_at_version || self.states.locks.runs_holding(&self.place).len() > 1);
        let is_done =
            if has_begun { !contents.shared.applies.contains_key(&author.run) } else { changes_nothing && has_version };
        if is_done {
            return Ok(shared::summary(&contents.shared.state));
        }
        records.insert(0, Record::Opened(Box::new(author)));
        let mut contents = self.states.take_contents(&self.place, &mut slot).await?;
        let contents = if has_snapshot(&contents.manifest) {
            self.writer(&held).commit(contents, records).await?
        } else {
            let mut first = std::mem::take(&mut contents.shared);
            first.replay(records);
            first.state.revision.lineage = successor(State::default()).revision.lineage;
            self.writer(&held).snapshot(contents, first).await?
        };
        Ok(shared::summary(&slot.insert(contents).shared.state))
    }

    fn author(&self, held: &Held, plan: &Plan, footprint: &Footprint) -> Author {
        Author {
            run: self.holder.run().unwrap_or_default().into(),
            submitter: held.record.who.clone(),
            plan_id: footprint.plan_id,
            planned_at: plan.timestamp,
        }
    }
}

fn refusal(plan: &Plan, footprint: &Footprint, contents: &Contents) -> Option<Diagnostic> {
    let version = contents.manifest.version.as_ref().filter(|version| version.serial != plan.prior.revision.serial);
    block_in_place(|| shared::refusal(plan, footprint, &contents.shared, version.map(describe_writer).as_deref()))
}

pub fn describe_writer(version: &Version) -> String {
    match &version.run {
        Some(run) => format!("the run {run}, submitted by {}", version.written_by),
        None => format!("{}, run by {}", version.operation, version.written_by),
    }
}
