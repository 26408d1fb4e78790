//! Counts and times that are read at a glance.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

/// `1,234,567`.
pub struct Count(pub u64);

/// `7s`, `1m5s`, `1h0m0s`, as the peers write it.
pub struct Seconds(pub Duration);

/// The same, but finer below a minute: `40ms`, `7.2s`.
pub struct Lapse(pub Duration);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.0 {
            ..1000 => self.0.fmt(f),
            large => f.pad(&format!("{},{:03}", Count(large / 1000), large % 1000)),
        }
    }
}

impl Display for Seconds {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let total = self.0.as_secs();
        match (total / 3600, total / 60 % 60, total % 60) {
            (0, 0, seconds) => write!(f, "{seconds}s"),
            (0, minutes, seconds) => write!(f, "{minutes}m{seconds}s"),
            (hours, minutes, seconds) => write!(f, "{hours}h{minutes}m{seconds}s"),
        }
    }
}

impl Display for Lapse {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.pad(&match self.0.as_secs() {
            0 => format!("{}ms", self.0.as_millis()),
            1..60 => format!("{:.1}s", self.0.as_secs_f64()),
            _ => Seconds(self.0).to_string(),
        })
    }
}
