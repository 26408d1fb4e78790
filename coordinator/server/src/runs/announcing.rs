//! What webhooks are told of runs.

use hectare_json::cluster as json;
use hectare_proto::cluster::{RunInfo, Status};
use hectare_run::takeover::is_session_of;
use serde_json::{Value, json};

use super::Runs;
use crate::policy::Event;
use crate::states::Place;
use crate::webhooks::MOST_LISTED;

impl Runs {
    pub(super) async fn announce_wait_for_approval(&self, run: &RunInfo) {
        let occasion = format!("{} {}", run.id, run.plan_digest);
        self.webhooks
            .tell(Event::Approval, &Vec::from_iter(run.states()), &occasion, || json!({"run": brief(run)}))
            .await;
    }

    /// Comes before the run's end is on record, so that no change of leader loses the message.
    pub(super) async fn announce_end(&self, run: &RunInfo) {
        if matches!(run.status(), Status::Failed | Status::Abandoned) {
            self.webhooks
                .tell(Event::Failure, &Vec::from_iter(run.states()), &run.id, || json!({"run": brief(run)}))
                .await;
        }
        let may_have_doubts = run.may_write() && run.status() != Status::Succeeded;
        let Some(state) = run.state.as_ref().filter(|it| may_have_doubts && self.webhooks.wants(Event::Doubt, it))
        else {
            return;
        };
        let read = async { self.states.peek(&Place::new(state.clone())?).await };
        let Ok(Some((stored, _))) = read.await else { return };
        let own = stored.doubts.iter().filter(|(_, intent)| is_session_of(&intent.ticket.worker, &run.id));
        let addresses = Vec::from_iter(own.map(|(addr, _)| addr.to_string()));
        let data = || json!({"run": brief(run), "count": addresses.len(), "addresses": addresses[..addresses.len().min(MOST_LISTED)]});
        if !addresses.is_empty() {
            self.webhooks.tell(Event::Doubt, &[state], &run.id, data).await;
        }
    }
}

/// A check's words may quote the plan, and a list of roots has no bound.
fn brief(run: &RunInfo) -> Value {
    json::run(&RunInfo { verdicts: Vec::new(), graph: None, tasks: Default::default(), ..run.clone() })
}
