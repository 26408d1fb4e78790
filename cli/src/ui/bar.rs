//! The last lines of a terminal during a large run: one bar, the rate, the time left and the slowest running objects.

use std::collections::VecDeque;
use std::io::Write;
use std::time::{Duration, Instant};

use hectare_model::{Headway, Stage, Step};

use crate::render::numbers::{Count, Lapse, Seconds};
use crate::render::progress::doing;
use crate::render::{BOLD, Colour, GREEN, GREY};

/// From this many objects on, a line for each would only scroll past.
const LARGE: u64 = 200;
const SLOWEST: usize = 5;
/// The rate is that of about this much of the recent past.
const RECENT: Duration = Duration::from_secs(15);
const CELLS: u64 = 20;

/// With wrapping off, the terminal cuts long lines itself, so each takes exactly one row.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub struct Bar {
    colour: Colour,
    /// The recent reports of progress, oldest first. There are none between stages.
    recent: VecDeque<Headway>,
    heard_at: Instant,
    drawn_rows: usize,
}

impl Bar {
    pub fn new(colour: Colour) -> Bar {
        Bar { colour, recent: VecDeque::new(), heard_at: Instant::now(), drawn_rows: 0 }
    }

    pub fn is_shown(&self) -> bool {
        self.recent.back().is_some_and(is_large)
    }

    pub fn advance(&mut self, headway: Headway, now: Instant) {
        if headway.is_over || self.recent.back().is_some_and(|last| last.started_at != headway.started_at) {
            self.recent.clear();
        }
        while self.recent.get(1).is_some_and(|next| next.elapsed + RECENT < headway.elapsed) {
            self.recent.pop_front();
        }
        self.recent.extend((!headway.is_over).then_some(headway));
        self.heard_at = now;
    }

    /// What to print to take the bar off the screen.
    pub fn erase(&mut self) -> String {
        match std::mem::take(&mut self.drawn_rows) {
            0 => String::new(),
            rows => format!("\r\x1b[{rows}A\x1b[J"),
        }
    }

    /// `running` gives each step with its age.
    pub fn draw<'a>(&mut self, running: impl Iterator<Item = (Duration, &'a Step)>, now: Instant, out: &mut Vec<u8>) {
        let Some(headline) = self.headline(now) else { return };
        let mut running: Vec<_> = running.filter(|(age, _)| age.as_secs() > 0).collect();
        running.sort_by_key(|(age, _)| std::cmp::Reverse(*age));
        running.truncate(SLOWEST.min(rows().saturating_sub(2)));
        let _ = writeln!(out, "{WRAP_OFF}{headline}");
        for (age, step) in &running {
            let age = Seconds(*age).to_string();
            let doing = doing(&step.activity);
            let _ = writeln!(out, "{} {}", self.colour.paint(GREY, format_args!("{age:>8} {doing}")), step.addr);
        }
        let _ = write!(out, "{WRAP_ON}");
        self.drawn_rows = 1 + running.len();
    }

    fn headline(&self, now: Instant) -> Option<String> {
        let first = self.recent.front()?;
        let last = self.recent.back().filter(|last| is_large(last))?;
        let elapsed = last.elapsed + (now - self.heard_at);
        let advanced = last.done.saturating_sub(first.done);
        let during = elapsed.saturating_sub(first.elapsed);
        let name = self.colour.paint(BOLD, if last.stage == Stage::Plan { "Planning" } else { "Applying" });
        let done = Count(last.done);
        let rate = rate(advanced, during);
        let Some(total) = last.total else {
            return Some(format!("{name} {done} objects  {rate}  {} so far", Seconds(elapsed)));
        };
        let full_cells = (last.done * CELLS / total.max(1)).min(CELLS) as usize;
        let full = "█".repeat(full_cells);
        let empty = "░".repeat(CELLS as usize - full_cells);
        let left = during.as_secs_f64() * total.saturating_sub(last.done) as f64 / advanced as f64;
        let left = Duration::try_from_secs_f64(left.ceil()).map(|left| format!("  {} left", Seconds(left)));
        let full = self.colour.paint(GREEN, full);
        let total = Count(total);
        let left = left.unwrap_or_default();
        Some(format!("{name} {full}{empty} {done}/{total}  {rate}{left}"))
    }
}

pub fn is_large(headway: &Headway) -> bool {
    headway.total.unwrap_or(headway.done) >= LARGE
}

/// What takes the bar's place when its stage is over.
pub fn stage_summary(Headway { stage, done, elapsed, .. }: Headway) -> String {
    let (verb, noun) = if stage == Stage::Plan { ("Planned", "objects") } else { ("Ran", "changes") };
    format!("{verb} {} {noun} in {} ({}).\n", Count(done), Lapse(elapsed), rate(done, elapsed))
}

fn rate(done: u64, during: Duration) -> String {
    match done as f64 / during.as_secs_f64().max(0.001) {
        slow @ ..10.0 => format!("{slow:.1}/s"),
        fast => format!("{}/s", Count(fast as u64)),
    }
}

fn rows() -> usize {
    rustix::termios::tcgetwinsize(std::io::stdout())
        .ok()
        .filter(|size| size.ws_row > 0)
        .map_or(24, |it| it.ws_row.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_recent_rate() {
        let mut bar = Bar::new(Colour::Off);
        let now = Instant::now();
        for (seconds, done) in [(0, 0), (100, 1000), (110, 3000), (120, 5000)] {
            let started_at = Duration::ZERO;
            let elapsed = Duration::from_secs(seconds);
            let total = Some(20_000);
            bar.advance(Headway { stage: Stage::Apply, started_at, elapsed, done, total, is_over: false }, now);
        }
        assert_eq!(bar.headline(now).unwrap(), "Applying █████░░░░░░░░░░░░░░░ 5,000/20,000  200/s  1m15s left");
    }
}
