//! Decides which objects a watch reads next. It does no I/O, and its times are milliseconds since 1970.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hectare_model::{Coverage, InstanceAddr, Key, Mode, ProviderConfig, State, WatchSettings};

use super::Configuration;

/// A round reads for about this long, so that what it finds is soon known and a provider's start is worth its cost.
pub const ROUND: Duration = Duration::from_secs(60);
const LARGEST_BATCH: usize = 10_000;
/// An object that could not be read is tried again after its period, or after this.
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// An object that a run is writing is looked at again after this.
const BUSY_RETRY: i64 = 5000;

#[derive(Default)]
pub struct Schedule {
    /// It also orders objects that are equally old. Each leader has another, so that none is always last.
    hasher: RandomState,
    times: HashMap<u64, Times>,
    /// By number: until when a configuration under which nothing could be read is left alone.
    rests: HashMap<u64, i64>,
}

/// 0 stands for never.
#[derive(Clone, Copy, Default)]
struct Times {
    read: i64,
    failed: i64,
    is_urgent: bool,
}

/// Says which configuration judges an object.
pub struct Configurations {
    /// The oldest comes first.
    pub all: Vec<(Arc<Configuration>, Arc<Coverage>)>,
    /// The position of the newest that lists each, and those of the ones that cover all but some.
    listed: HashMap<InstanceAddr, usize>,
    broad: Vec<usize>,
}

pub struct Survey {
    pub batch: Option<Batch>,
    pub next_due: i64,
    pub oldest_reading: Option<i64>,
    pub has_unread: bool,
    /// Objects that no configuration covers.
    pub uncovered: Vec<InstanceAddr>,
    /// Configurations that judge no object.
    pub unused: Vec<Arc<Configuration>>,
}

/// What one round reads.
pub struct Batch {
    pub configuration: Arc<Configuration>,
    /// The longest unchecked comes first.
    pub objects: Vec<InstanceAddr>,
}

struct Candidate<'a> {
    rank: (i64, u64),
    is_due: bool,
    addr: InstanceAddr,
    provider: (&'a ProviderConfig, &'a Key),
}

impl Configurations {
    pub fn new(all: Vec<(Arc<Configuration>, Arc<Coverage>)>) -> Configurations {
        let mut listed = HashMap::new();
        let mut broad = Vec::new();
        for (position, (_, coverage)) in all.iter().enumerate() {
            match &**coverage {
                Coverage::Only(addresses) => listed.extend(addresses.iter().map(|addr| (addr.clone(), position))),
                Coverage::AllBut(_) => broad.push(position),
            }
        }
        Configurations { all, listed, broad }
    }

    pub fn judge_of(&self, addr: &InstanceAddr) -> Option<&Arc<Configuration>> {
        self.position_of(addr).map(|position| &self.all[position].0)
    }

    fn position_of(&self, addr: &InstanceAddr) -> Option<usize> {
        let broad = self.broad.iter().copied().rfind(|position| self.all[*position].1.includes(addr));
        self.listed.get(addr).copied().max(broad)
    }
}

impl Schedule {
    pub fn note_reading(&mut self, addr: &InstanceAddr, at: i64) {
        *self.times_of(addr) = Times { read: at, ..Times::default() };
    }

    pub fn note_failure(&mut self, addr: &InstanceAddr, at: i64) {
        let times = self.times_of(addr);
        *times = Times { failed: at, is_urgent: false, ..*times };
    }

    pub fn note_urgent(&mut self, addr: &InstanceAddr) {
        self.times_of(addr).is_urgent = true;
    }

    /// Otherwise lost credentials would start one provider after another, for each batch of a large state.
    pub fn rest(&mut self, configuration: &Configuration, settings: WatchSettings, now: i64) {
        self.rests.retain(|_, until| *until > now);
        self.rests.insert(configuration.number, now + milliseconds(settings.every.min(ROUND)));
    }

    pub fn survey(
        &mut self,
        state: &State,
        configurations: &Configurations,
        settings: WatchSettings,
        is_being_written: &dyn Fn(&InstanceAddr) -> bool,
        now: i64,
    ) -> Survey {
        let every = milliseconds(settings.every);
        let mut survey = Survey {
            batch: None,
            next_due: now + every,
            oldest_reading: None,
            has_unread: false,
            uncovered: Vec::new(),
            unused: Vec::new(),
        };
        let mut candidates = Vec::from_iter(configurations.all.iter().map(|_| None::<Vec<Candidate>>));
        let mut kept = HashMap::with_capacity(self.times.len());
        let objects =
            state.instances().filter(|(addr, _, it)| addr.resource.mode == Mode::Managed && it.current.is_some());
        for (addr, resource, instance) in objects {
            let hash = self.hasher.hash_one(&addr);
            let times = self.times.get(&hash).map(|times| *kept.entry(hash).or_insert(*times)).unwrap_or_default();
            let Some(position) = configurations.position_of(&addr) else {
                survey.has_unread = true;
                survey.uncovered.extend((!is_being_written(&addr)).then_some(addr));
                continue;
            };
            let configuration = &configurations.all[position].0;
            let read = times.read.max(configuration.record.read_at.map_or(0, |seconds| seconds.saturating_mul(1000)));
            survey.has_unread |= read == 0;
            survey.oldest_reading = survey.oldest_reading.into_iter().chain((read > 0).then_some(read)).min();
            let (tried, pause) = match times {
                Times { is_urgent: true, .. } => (0, 0),
                Times { failed, .. } if failed > read => (failed, every.min(milliseconds(LONGEST_RETRY))),
                _ => (read, every),
            };
            let due = (tried + pause).max(self.rests.get(&configuration.number).copied().unwrap_or(0));
            let own = candidates[position].get_or_insert_default();
            if is_being_written(&addr) {
                survey.next_due = survey.next_due.min(due.max(now + BUSY_RETRY));
                continue;
            }
            survey.next_due = survey.next_due.min(due);
            // What falls due during the round joins it.
            if due <= now + milliseconds(ROUND) {
                let provider = (&resource.provider, &instance.provider_key);
                own.push(Candidate { rank: (tried, hash), is_due: due <= now, addr, provider });
            }
        }
        self.times = kept;
        let configurations = configurations.all.iter().map(|(configuration, _)| configuration.clone());
        survey.unused = configurations.clone().zip(&candidates).filter(|it| it.1.is_none()).map(|it| it.0).collect();
        let with_oldest = |(configuration, own): (_, Option<Vec<_>>)| {
            let oldest = own.iter().flatten().filter(|it: &&Candidate| it.is_due).map(|it| it.rank).min()?;
            Some((oldest, configuration, own?))
        };
        let chosen = configurations.zip(candidates).filter_map(with_oldest).min_by_key(|(oldest, ..)| *oldest);
        survey.batch = chosen.map(|(_, configuration, own)| Batch { configuration, objects: oldest_of(own, settings) });
        survey
    }

    fn times_of(&mut self, addr: &InstanceAddr) -> &mut Times {
        self.times.entry(self.hasher.hash_one(addr)).or_default()
    }
}

/// As many of each provider configuration as one round has time for.
fn oldest_of(mut candidates: Vec<Candidate>, settings: WatchSettings) -> Vec<InstanceAddr> {
    let paced = (settings.reads_per_second * ROUND.as_secs_f64()).clamp(1.0, LARGEST_BATCH as f64) as usize;
    candidates.sort_unstable_by_key(|candidate| (!candidate.is_due, candidate.rank));
    let mut counts = BTreeMap::new();
    candidates.retain(|Candidate { provider, .. }| {
        let count: &mut usize = counts.entry(*provider).or_default();
        *count += 1;
        *count <= if provider.0.provider.is_effect_free() { LARGEST_BATCH } else { paced }
    });
    candidates.into_iter().map(|candidate| candidate.addr).collect()
}

fn milliseconds(time: Duration) -> i64 {
    time.as_millis() as i64
}

#[cfg(test)]
mod tests {
    use hectare_model::statefile;
    use hectare_proto::stored::WatchedConfiguration;
    use serde_json::json;

    use super::*;

    const HOUR: i64 = 3_600_000;
    const NOW: i64 = 1000 * HOUR;

    fn addr(name: &str) -> InstanceAddr {
        format!("a_b.{name}").parse().unwrap()
    }

    /// Each was applied two hours ago.
    fn configurations(coverages: Vec<Coverage>) -> Configurations {
        let record = WatchedConfiguration { read_at: Some((NOW - 2 * HOUR) / 1000), ..Default::default() };
        let new = |number| Arc::new(Configuration { number, record: record.clone(), coverage: Default::default() });
        Configurations::new((0..).map(new).zip(coverages.into_iter().map(Arc::new)).collect())
    }

    /// Of the objects a, b and c, two of which fit a round. A run is writing `busy`.
    fn survey(schedule: &mut Schedule, configurations: &Configurations, busy: &str) -> Survey {
        let provider = "provider[\"example.com/x/a\"]";
        let resource = |name| json!({"mode": "managed", "type": "a_b", "name": name, "provider": provider, "instances": [{"attributes": {}}]});
        let file = json!({"version": 4, "serial": 1, "lineage": "l", "resources": (["a", "b", "c"].map(resource))});
        let state = statefile::read(file.to_string().as_bytes()).unwrap();
        let settings = WatchSettings { every: Duration::from_secs(3600), reads_per_second: 0.04 };
        schedule.survey(&state, configurations, settings, &|it| *it == addr(busy), NOW)
    }

    #[test]
    fn the_longest_unchecked_come_first_and_none_before_its_time_or_while_it_is_written() {
        let all = configurations(vec![Coverage::AllBut([].into())]);
        let mut schedule = Schedule::default();
        [("a", 10), ("c", 20)].into_iter().for_each(|(name, age)| schedule.note_reading(&addr(name), NOW - HOUR - age));
        assert_eq!(survey(&mut schedule, &all, "none").batch.unwrap().objects, ["b", "c"].map(addr));
        assert_eq!(survey(&mut schedule, &all, "b").batch.unwrap().objects, ["c", "a"].map(addr));
        ["a", "b", "c"].into_iter().for_each(|name| schedule.note_reading(&addr(name), NOW - 7));
        let Survey { batch, next_due, oldest_reading, .. } = survey(&mut schedule, &all, "none");
        assert_eq!((batch.is_none(), next_due, oldest_reading), (true, NOW - 7 + HOUR, Some(NOW - 7)));
    }

    #[test]
    fn the_newest_configuration_that_covers_an_object_judges_it() {
        let only = |name| Coverage::Only([addr(name)].into());
        let all = configurations(vec![only("a"), only("b"), Coverage::AllBut(["b", "c"].map(addr).into())]);
        assert_eq!(["a", "b", "c"].map(|name| all.judge_of(&addr(name)).map(|it| it.number)), [Some(2), Some(1), None]);
        let Survey { unused, uncovered, has_unread, .. } = survey(&mut Schedule::default(), &all, "none");
        assert_eq!(
            (Vec::from_iter(unused.iter().map(|it| it.number)), uncovered, has_unread),
            (vec![0], vec![addr("c")], true)
        );
    }
}
