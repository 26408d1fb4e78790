//! A run's plan as text or JSON, and its log for those who may see no secret.

use bytes::Bytes;
use futures::StreamExt;
use hectare_model::State;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Finished, FollowRequest, Planned, RunInfo, Update};
use hectare_runner::protocol::{Product, Work};
use hectare_runner::showing::Format;
use tonic::Status;

use super::Runs;
use super::submission::Inspection;
use crate::status::status;

impl Runs {
    /// Compressed with zstd. It has the unchanged objects if the state that the plan was made from is kept.
    pub async fn show(&self, run: &RunInfo, file: &Bytes, format: Format) -> Result<Bytes, Status> {
        let base = match self.archive.base(&run.id).filter(|_| format.needs_base()) {
            Some(base) => self.states.read_base(&base).await.map_err(status)?,
            None => None::<State>,
        };
        let work = Work::Show { format, has_base: base.is_some() };
        let inspection =
            Inspection { work, file, secret_variables: &Bytes::new(), base: base.as_ref(), holds_plan: false };
        match inspection.carry_out(self, &run.state.clone().unwrap_or_default()).await {
            Ok(Ok(Product::Shown(text))) => Ok(text),
            Ok(other) => Err(Status::data_loss(format!("cannot show the plan: {}", other.err().unwrap_or_default()))),
            Err(status) => Err(status),
        }
    }

    /// Gives none if the run has no plan, or none yet.
    pub async fn plan_file(&self, id: &str) -> Result<Option<Bytes>, Status> {
        let mut log = self.follow(FollowRequest { id: id.into(), until_now: true, ..FollowRequest::default() }).await?;
        while let Some(update) = log.next().await {
            if let Some(Kind::Planned(planned)) = update.kind {
                return Ok(Some(planned.plan).filter(|file| !file.is_empty()));
            }
        }
        Ok(None)
    }
}

/// Keeps what a terminal would have shown of the update.
pub fn masked(update: Update) -> Update {
    let kind = update.kind.map(|kind| match kind {
        Kind::Planned(Planned { plan, diagnostics, .. }) => {
            Kind::Planned(Planned { diagnostics, is_masked: !plan.is_empty(), ..Planned::default() })
        }
        Kind::Finished(Finished { status, diagnostics, tally, .. }) => {
            Kind::Finished(Finished { status, diagnostics, tally, ..Finished::default() })
        }
        Kind::Events(_) | Kind::Root(_) => kind,
    });
    Update { kind, ..update }
}
