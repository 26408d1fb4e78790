//! The end of a run: its result, its record, and the release of its workers and its lock.

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::State;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{self as wire, Closing, Finished, Listing, RunInfo, Status};
use hectare_proto::stored::Holdings;
use hectare_run::life::{Conclusion, Halt, Operation};
use hectare_run::{Applied, Saved};
use hectare_store::Store;

use super::{Execution, halting};
use crate::runs::changes;

impl Execution<'_> {
    /// Puts the conclusion into the run's result. Halts if it holds an error.
    pub(super) async fn conclude(&mut self, conclusion: Conclusion) -> Result<(), Halt> {
        match conclusion {
            Conclusion::Planned(plan, diagnostics) => self.publish_plan(&plan, diagnostics).await,
            Conclusion::Applied(applied) => self.conclude_apply(applied),
            Conclusion::Imported(diagnostics) => {
                if let Operation::Import(addr, _) = &self.spec.operation {
                    self.object_changes = changes::of_import(addr);
                }
                self.absorb(diagnostics)
            }
            Conclusion::Listed(listed, diagnostics) => {
                let absorbed = self.absorb(diagnostics);
                let listings: Result<_, _> = listed.into_iter().map(Listing::pack).collect();
                self.result.listings = listings.map_err(halting("Cannot encode the results"))?;
                absorbed
            }
        }
    }

    fn conclude_apply(&mut self, applied: Applied) -> Result<(), Halt> {
        let outputs = State {
            revision: applied.state.revision.clone(),
            outputs: applied.state.outputs.clone(),
            ..State::default()
        };
        let is_stored = applied.saved != Saved::Not;
        let shown = wire::State::pack(if is_stored { &outputs } else { &applied.state });
        self.result.tally = Some(applied.tally.into());
        self.result.unsaved = !is_stored;
        if !is_stored {
            let detail = "The workers keep the result of every create, and deliver it once etcd takes writes again. \
                          The next refresh finds what became of updates and destroys.";
            self.diagnostics.push(Diagnostic::warning("Results are waiting for etcd", detail));
        }
        self.is_settled = is_stored && applied.state.doubts.is_empty();
        let absorbed = self.absorb(applied.diagnostics);
        self.result.state = Some(shown.map_err(halting("Cannot encode the state"))?);
        if is_stored { absorbed } else { Err(Halt::silently()) }
    }

    fn absorb(&mut self, diagnostics: Diagnostics) -> Result<(), Halt> {
        self.diagnostics.extend(diagnostics);
        if self.diagnostics.has_errors() { Err(Halt::silently()) } else { Ok(()) }
    }

    /// The record comes first, so that no other leader resumes the run once its lock and receipts are gone.
    /// Followers learn of the end last, so that whatever they do next finds the lock free.
    pub(super) async fn end(mut self, performed: Result<(), Halt>) {
        self.lease = None;
        let has_succeeded = performed.is_ok();
        match performed {
            Ok(()) => {}
            Err(Halt::Failed(diagnostics)) => self.diagnostics.extend(diagnostics),
            Err(Halt::Unsaved(error, warnings)) => {
                self.diagnostics.extend(warnings);
                self.diagnostics.push(Diagnostic::error("Cannot save the state", error.to_string()));
            }
        }
        self.update_copy().await;
        self.update_watch(has_succeeded).await;
        let status = if has_succeeded { Status::Succeeded } else { self.status_of_halt() };
        let tally = self.result.tally;
        let info = RunInfo {
            status: status.into(),
            finished_at: Some(crate::now()),
            tally,
            holding: None,
            ..self.live.info()
        };
        let files = self.new_changes();
        let diagnostics = self.places.write(self.diagnostics);
        let finished = Kind::Finished(Finished { status: status.into(), diagnostics, files, ..self.result });
        let holdings =
            Holdings { submitted: self.spec.tree.entries.clone(), written: self.files.changes_since(0, None).0 };
        self.runs.record_end(&info, self.live.log_ending_with(finished.clone()), &holdings, self.object_changes).await;
        self.runs.close_sessions(&self.live.id, Closing { saved: self.is_settled });
        let _ = self.store.unlock().await;
        self.runs.note_released(&info);
        tracing::info!(target: "audit", run = self.live.id, status = status.word(), "run ended");
        self.live.end(info, finished);
    }

    fn status_of_halt(&self) -> Status {
        if self.live.is_cancelled() {
            Status::Cancelled
        } else if self.is_abandoned {
            Status::Abandoned
        } else {
            Status::Failed
        }
    }
}
