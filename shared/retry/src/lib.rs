//! How long to pause before another attempt. Pauses vary at random, so that callers which failed together do not all
//! come back together.
//!
//! This crate gives durations only, and so serves blocking and async code alike. The caller sleeps, and decides which
//! failures are worth another attempt and when to give up.

use std::time::Duration;

use rand::Rng;

/// The ratio of the longest to the shortest value that one pause can take.
const SPREAD: f64 = 1.25;

/// Pauses that grow with each failure. None is longer than `longest`, and short of that none is shorter than `first`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    factor: u32,
}

impl Backoff {
    pub const fn doubling(first: Duration, longest: Duration) -> Backoff {
        Backoff::growing_by(2, first, longest)
    }

    pub const fn growing_by(factor: u32, first: Duration, longest: Duration) -> Backoff {
        Backoff { first, longest, factor }
    }

    /// The pauses in their order, without end.
    pub fn pauses(self) -> impl Iterator<Item = Duration> {
        (0..=u32::MAX).chain(std::iter::repeat(u32::MAX)).map(move |earlier| self.pause(earlier))
    }

    /// The pause that follows `earlier` other pauses. Jitter lengthens it where there is room, so that a fixed number of
    /// attempts does not give up sooner.
    pub fn pause(self, earlier: u32) -> Duration {
        let grown = self.first.saturating_mul(self.factor.saturating_pow(earlier));
        let most = scaled(grown, SPREAD).min(self.longest);
        jittered(most).max(self.first).min(self.longest)
    }
}

/// A pause of `longest` or a little less, for a loop that must notice within a known time that its peer is back.
pub fn jittered(longest: Duration) -> Duration {
    scaled(longest, rand::thread_rng().gen_range(1.0 / SPREAD..1.0)).min(longest)
}

/// Unlike `Duration::mul_f64`, this does not panic on the huge durations that a backend's settings can ask for.
fn scaled(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[track_caller]
    fn assert_varies_within(milliseconds: std::ops::RangeInclusive<u128>, pause: impl Fn() -> Duration) {
        let seen: BTreeSet<_> = (0..200).map(|_| pause().as_millis()).collect();
        assert!(seen.len() > 1 && seen.iter().all(|pause| milliseconds.contains(pause)), "{seen:?}");
    }

    #[test]
    fn pauses_grow_from_the_first_to_the_longest_and_all_vary() {
        let backoff = Backoff::doubling(SECOND, 5 * SECOND);
        for (earlier, range) in [(0, 1000..=1250), (1, 2000..=2500), (2, 4000..=5000), (100, 4000..=5000)] {
            assert_varies_within(range, || backoff.pauses().nth(earlier).unwrap());
        }
    }

    #[test]
    fn jitter_never_lengthens_a_steady_pause() {
        assert_varies_within(800..=1000, || jittered(SECOND));
    }

    #[test]
    fn extreme_bounds_hold() {
        assert_eq!(Backoff::doubling(Duration::ZERO, SECOND).pause(9), Duration::ZERO);
        assert_eq!(Backoff::doubling(SECOND, SECOND).pause(9), SECOND);
        assert_eq!(Backoff::doubling(9 * SECOND, SECOND).pause(0), SECOND);
        assert_eq!(Backoff::doubling(Duration::MAX, Duration::MAX).pause(u32::MAX), Duration::MAX);
    }
}
