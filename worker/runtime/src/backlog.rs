//! Back pressure for provisioners: one that prints faster than its lines are passed on has to wait.

use hectare_model::Event;
use tokio::sync::watch;

const MAX_BYTES: usize = 4 << 20;
/// About what a line takes in a queue, beside its text.
const BYTES_AROUND_LINE: usize = 128;

/// The lines that a session has reported and that are still on their way. Whoever takes the reports must
/// [`remove`](OutputBacklog::remove) each line in the end, or provisioners stand still.
#[derive(Clone, Default)]
pub struct OutputBacklog(watch::Sender<usize>);

/// One line, which counts in its backlog until this is dropped.
pub struct PendingLine {
    backlog: OutputBacklog,
    bytes: usize,
}

impl OutputBacklog {
    /// Removes a reported line once the result is dropped.
    pub fn remove(&self, line: &str) -> PendingLine {
        PendingLine { backlog: self.clone(), bytes: weight(line) }
    }

    /// For a run in the same process: removes each line once `sink` has taken its event.
    pub fn drained_by(&self, mut sink: impl FnMut(Vec<Event>) + Send + 'static) -> Box<dyn FnMut(Vec<Event>) + Send> {
        let backlog = self.clone();
        Box::new(move |events| {
            let pending = |event: &Event| match event {
                Event::Output { line, .. } => Some(backlog.remove(line)),
                _ => None,
            };
            let _lines: Vec<PendingLine> = events.iter().filter_map(pending).collect();
            sink(events);
        })
    }

    pub(crate) fn add(&self, line: &str) {
        self.0.send_modify(|bytes| *bytes += weight(line));
    }

    /// A full backlog must shrink by half, so that a provisioner is not woken for each line.
    pub(crate) async fn until_it_has_room(&self) {
        if *self.0.borrow() >= MAX_BYTES {
            let _ = self.0.subscribe().wait_for(|bytes| *bytes <= MAX_BYTES / 2).await;
        }
    }
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        self.backlog.0.send_if_modified(|bytes| {
            *bytes = bytes.saturating_sub(self.bytes);
            *bytes <= MAX_BYTES / 2
        });
    }
}

fn weight(line: &str) -> usize {
    line.len() + BYTES_AROUND_LINE
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use hectare_model::TaskId;

    use super::*;

    #[test]
    fn a_full_backlog_has_room_again_once_half_is_taken() {
        let backlog = OutputBacklog::default();
        let line = "x".repeat(MAX_BYTES / 4 - BYTES_AROUND_LINE);
        for _ in 0..4 {
            assert!(backlog.until_it_has_room().now_or_never().is_some());
            backlog.add(&line);
        }
        let mut waiting = Box::pin(backlog.until_it_has_room());
        let mut sink = backlog.drained_by(drop);
        for _ in 0..2 {
            assert!((&mut waiting).now_or_never().is_none());
            sink(vec![Event::Output { task: TaskId(0), line: line.clone() }]);
        }
        assert!(waiting.now_or_never().is_some());
    }
}
