//! Metrics for Prometheus. Durations are gathered as they happen, and all else is measured at each scrape.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub static PROVIDER_CALLS: Durations<2> =
    Durations::new("provider_call_seconds", "How long providers took to answer", ["provider", "call"]);
pub static JOURNAL_APPENDS: Durations<0> =
    Durations::new("journal_append_seconds", "How long a batch of records took to become durable", []);
pub static RUNS: Durations<2> =
    Durations::new("run_seconds", "How long runs took, from submission to end", ["operation", "status"]);

/// In seconds, from a local call to the making of a database.
const BUCKETS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

pub(crate) static ARE_SERVED: AtomicBool = AtomicBool::new(false);

type Labels<const N: usize> = [(&'static str, String); N];

/// A histogram with `N` labels.
pub struct Durations<const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    family: OnceLock<Family<Labels<N>, Histogram>>,
}

/// The answer to one scrape.
pub struct Scrape(Registry);

impl<const N: usize> Durations<N> {
    const fn new(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Durations<N> {
        Durations { name, help, labels, family: OnceLock::new() }
    }

    pub fn observe(&self, values: [&str; N], duration: Duration) {
        if are_served() {
            self.family().get_or_create(&labelled(self.labels, values)).observe(duration.as_secs_f64());
        }
    }

    fn family(&self) -> &Family<Labels<N>, Histogram> {
        self.family.get_or_init(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)))
    }
}

impl Scrape {
    pub(crate) fn new() -> Scrape {
        Scrape(Registry::with_prefix("hectare"))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: u64) {
        let gauge = Gauge::<i64>::default();
        gauge.set(value as i64);
        self.0.register(name, help, gauge);
    }

    /// Values with equal labels add up.
    pub fn gauges<const N: usize, S: AsRef<str>>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([S; N], u64)>,
    ) {
        let family = Family::<Labels<N>, Gauge>::default();
        for (values, value) in values {
            family.get_or_create(&labelled(labels, values)).inc_by(value as i64);
        }
        self.0.register(name, help, family);
    }

    pub fn durations<const N: usize>(&mut self, durations: &Durations<N>) {
        self.0.register(durations.name, durations.help, durations.family().clone());
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string takes any text");
        text
    }
}

#[inline]
pub(crate) fn are_served() -> bool {
    ARE_SERVED.load(Ordering::Relaxed)
}

fn labelled<const N: usize>(names: [&'static str; N], values: [impl AsRef<str>; N]) -> Labels<N> {
    std::array::from_fn(|at| (names[at], values[at].as_ref().to_owned()))
}
