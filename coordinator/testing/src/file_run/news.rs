//! What a file at work has to report. It is told at once, unless the file may have to be run again.

use hectare_lang::Diagnostics;
use hectare_value::Str;

use super::FileRun;
use crate::host::Result;
use crate::report::{RunDetails, RunReport};

pub(super) enum News {
    RunBegins(Str),
    RunEnds(RunReport, Option<RunDetails>, Diagnostics),
    TeardownBegins,
    FileErrors(Diagnostics),
}

impl FileRun<'_> {
    pub(super) fn tell(&mut self, news: News) -> Result {
        let reporter = self.reporter;
        if let Some(held) = &mut self.held_news {
            held.push((news, reporter.output.quotable()));
            return Ok(());
        }
        match news {
            News::RunBegins(name) => reporter.run_begins(self.path, &name),
            News::RunEnds(run, details, diagnostics) => reporter.run_ends(&mut self.report, run, details, diagnostics),
            News::TeardownBegins => reporter.teardown_begins(self.path),
            News::FileErrors(errors) => reporter.add_file_errors(&mut self.report, errors),
        }
    }

    pub(super) fn tell_held_news(&mut self) -> Result {
        let mut told = Ok(());
        // Even if the report cannot be written, the last news may have to say where objects were left.
        for (news, quotable) in self.held_news.take().into_iter().flatten() {
            self.reporter.output.quote_from(quotable);
            told = told.and(self.tell(news));
        }
        told
    }
}
