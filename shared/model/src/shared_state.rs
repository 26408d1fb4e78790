//! A state that several applies write at once: the journal's records, kept apart by the run that wrote them.

use std::collections::BTreeMap;

use hectare_value::Str;

use crate::{ApplyProgress, Authorship, Record, State};

#[derive(Clone, Debug, Default)]
pub struct SharedState {
    pub state: State,
    /// The applies that have begun and have not committed, by run.
    pub applies: BTreeMap<Str, ApplyProgress>,
    pub authorship: Authorship,
}

impl SharedState {
    /// Replays the records of one append. Those after a `By` or an `Opened` are that run's.
    pub fn replay(&mut self, records: Vec<Record>) {
        let mut writer: Option<(Str, u64)> = None;
        for record in records {
            self.state.revision.journal_position += u64::from(!matches!(record, Record::Authorship(_)));
            match record {
                Record::Opened(author) => {
                    let run = author.run.clone();
                    self.applies.entry(run.clone()).or_default();
                    writer = Some((run, self.authorship.add(*author)));
                }
                Record::By(run) => writer = self.authorship.number_of(&run).map(|number| (run, number)),
                Record::Authorship(authorship) => self.authorship = *authorship,
                record => match &writer {
                    Some((run, number)) => self.replay_own(run, *number, record),
                    None => self.state.replay(record),
                },
            }
        }
    }

    /// What a new journal must start with, once this state is the snapshot.
    pub fn opening_records(&self) -> Vec<Record> {
        let mut records = Vec::from_iter(self.state.opening_records());
        if !self.authorship.is_empty() {
            records.push(Record::Authorship(Box::new(self.authorship.clone())));
        }
        for (run, progress) in &self.applies {
            records.extend([Record::By(run.clone()), Record::Begun].into_iter().chain(progress.records()));
        }
        records
    }

    fn replay_own(&mut self, run: &Str, number: u64, record: Record) {
        match &record {
            Record::Begun => drop(self.applies.entry(run.clone()).or_default()),
            Record::Committed(commit) => {
                self.applies.remove(run);
                commit.outputs.keys().for_each(|name| self.authorship.note_output(number, name.clone()));
            }
            // An end without objects also opens each journal, where it is no new write.
            Record::Ended { objects: None, .. } => {}
            record => record.addr().into_iter().for_each(|addr| self.authorship.note_write(number, addr, &self.state)),
        }
        if let Some(progress) = self.applies.get_mut(run) {
            progress.note(&record);
        }
        self.state.replay_objects(record);
    }
}
