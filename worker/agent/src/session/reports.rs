//! A report's way to the coordinator. Receipts reach the disk first, and the files that its tasks wrote go ahead of it.

use hectare_lang::functions::Withheld;
use hectare_model::{Finding, Outcome, Report, TaskId, codec};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, Changes};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Message;
use super::orders::{Running, SessionLoop};

impl SessionLoop {
    /// Takes all reports that are waiting at once, so that they share one look at the files.
    pub(super) async fn report(&self, mut reported: UnboundedReceiver<Report>) {
        let mut batch = Vec::new();
        while reported.recv_many(&mut batch, 1024).await > 0 {
            self.blame_withheld_reads(&mut batch).await;
            self.keep_receipts(&batch).await;
            if batch.iter().any(|report| self.may_follow_writes(report))
                && let Err(error) = self.return_files().await
            {
                let finding = Finding::error("The worker cannot return the run's files", format!("{error:#}"));
                batch.iter_mut().for_each(|report| self.add_to_writers(report, &finding));
            }
            batch.drain(..).for_each(|report| self.send_report(report));
        }
    }

    /// The kernel does not tell which process tried to open a withheld path, so it counts against all that were running.
    async fn blame_withheld_reads(&self, reports: &mut [Report]) {
        let outcomes =
            reports.iter_mut().flat_map(|it| if let Report::Outcomes(all) = it { all.as_mut_slice() } else { &mut [] });
        let running_task =
            |outcome: &Outcome, test: fn(&Running) -> bool| self.running.borrow().get(&outcome.id).is_some_and(test);
        let is_suspect = |outcome: &Outcome| {
            running_task(outcome, |task| task.may_skip_files)
                || outcome.has_errors() && running_task(outcome, |task| task.may_read_files)
        };
        let suspects: Vec<_> = outcomes.filter(|outcome| is_suspect(outcome)).collect();
        let (Ok(environment), false) = (&self.environment, suspects.is_empty()) else { return };
        if let Some(refusal) = environment.withheld_read().await {
            self.running.borrow_mut().values_mut().for_each(|task| task.withheld_read = Some(refusal.clone()));
        }
        for outcome in suspects {
            let refusal = self.running.borrow_mut().get_mut(&outcome.id).and_then(|task| task.withheld_read.take());
            outcome.findings.extend(refusal.map(|refusal| {
                let detail = format!(
                    "This program, or one that ran beside it, tried to open a file that it was not given: {refusal}."
                );
                Finding::error(Withheld::SUMMARY, detail)
            }));
        }
    }

    async fn keep_receipts(&self, reports: &[Report]) {
        let outcomes = reports.iter().flat_map(|it| if let Report::Outcomes(all) = it { all.as_slice() } else { &[] });
        let noted = self.receipts.end(outcomes);
        let receipts = self.receipts.clone();
        // With a full disk, sending the outcome is the best way left to keep it.
        if !noted.is_empty()
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || receipts.save(&noted)).await
        {
            tracing::warn!(%error, run = self.run, "cannot write receipts");
        }
    }

    fn may_follow_writes(&self, report: &Report) -> bool {
        match report {
            // The link has ended, and the files go with the handover.
            _ if self.messages.is_closed() => false,
            Report::Outcomes(outcomes) => outcomes.iter().any(|outcome| self.may_have_written(outcome.id)),
            Report::Released(_) => !self.closed.is_cancelled(),
            Report::Progress(..) => false,
        }
    }

    fn may_have_written(&self, task: TaskId) -> bool {
        self.running.borrow().get(&task).is_some_and(|running| running.may_write_files)
    }

    async fn return_files(&self) -> anyhow::Result<()> {
        let Ok(environment) = &self.environment else { return Ok(()) };
        let entries = tokio::select! {
            entries = environment.collect() => entries?,
            () = self.messages.closed() => return Ok(()),
        };
        if !entries.is_empty() {
            self.receipts.note_changes(Changes { entries: entries.clone() });
            let body = Body::Files(Changes { entries });
            let _ = self.messages.send(Message { run: self.run.clone(), body, line: None, _busy: Vec::new() });
        }
        Ok(())
    }

    fn add_to_writers(&self, report: &mut Report, finding: &Finding) {
        match report {
            Report::Outcomes(outcomes) => {
                let writers = outcomes.iter_mut().filter(|outcome| self.may_have_written(outcome.id));
                writers.for_each(|outcome| outcome.findings.push(finding.clone()));
            }
            Report::Released(findings) => findings.push(finding.clone()),
            Report::Progress(..) => {}
        }
    }

    fn send_report(&self, report: Report) {
        let mut running = self.running.borrow_mut();
        let busy = match &report {
            Report::Outcomes(outcomes) => {
                outcomes.iter().filter_map(|outcome| Some(running.remove(&outcome.id)?.busy)).collect()
            }
            Report::Released(_) if self.closed.is_cancelled() => return self.settled.notify_one(),
            Report::Released(_) => self.holding.take().into_iter().collect(),
            Report::Progress(..) => Vec::new(),
        };
        let body = Body::Report(codec::encode(&report).expect("a report holds nothing that cannot be encoded").into());
        let line = match (&report, &self.environment) {
            (Report::Progress(_, line), Ok(environment)) => Some(environment.output_backlog.remove(line)),
            _ => None,
        };
        let _ = self.messages.send(Message { run: self.run.clone(), body, line, _busy: busy });
        if matches!(report, Report::Released(_))
            && let Some(busy) = self.recalled.take()
        {
            let body = Body::Recalled(Box::new(Bundle { changes: Vec::new(), ..self.receipts.bundle() }));
            let _ = self.messages.send(Message { run: self.run.clone(), body, line: None, _busy: vec![busy] });
        }
        self.settled.notify_waiters();
    }
}
