//! What a runner gives a state's watch for drift: the part of a plan to keep, and the readings of a round.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use hectare_config::Config;
use hectare_model::{Action, Coverage, Inputs, InstanceAddr, Plan, PlanMode, PlanOptions, Refresh, WatchSettings};
use hectare_proto::planfile;
use hectare_run::Readings;
use serde::{Deserialize, Serialize};

const LONGEST_DIFFERENCE: usize = 8 << 10;
const LONGEST_CAUSE: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    pub settings: Option<WatchSettings>,
    /// The plan speaks for the whole state, so without settings it ends the watch.
    pub is_whole: bool,
    /// A plan file with only the configuration and its inputs.
    pub request: Bytes,
    pub coverage: Coverage,
    /// In seconds since 1970: all that it covers has been read then or later.
    pub read_at: Option<u64>,
    /// The objects whose drift the apply stores, and does not undo.
    pub suspects: Vec<InstanceAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub addr: InstanceAddr,
    /// In milliseconds since 1970.
    pub at: i64,
    pub verdict: Verdict,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Sound,
    Drifted { is_deleted: bool, difference: String },
    Failed(String),
}

impl Enrolment {
    pub(crate) fn of(plan: &Plan, config: &Config) -> anyhow::Result<Enrolment> {
        let options = &plan.inputs.options;
        let request = Plan {
            inputs: Inputs { options: PlanOptions::default(), ..plan.inputs.clone() },
            apply_time_variables: plan.apply_time_variables.clone(),
            config: plan.config.clone(),
            timestamp: plan.timestamp,
            ..Plan::default()
        };
        let stored_drift =
            plan.drift.iter().filter(|it| options.mode == PlanMode::RefreshOnly && it.action == Action::Update);
        Ok(Enrolment {
            settings: config.settings.watch(),
            is_whole: plan.is_complete() && options.mode == PlanMode::Normal && options.invoke.is_none(),
            request: planfile::write(&request)?.into(),
            coverage: Coverage::of(plan),
            read_at: match options.refresh {
                Refresh::Changed if plan.trusted > 0 => plan.oldest_trusted_reading,
                Refresh::All | Refresh::Changed => Some(plan.timestamp),
                Refresh::Skip | Refresh::Minimal => None,
            },
            suspects: stored_drift.map(|change| change.addr.clone()).collect(),
        })
    }
}

/// No value leaves the runner but in the masked text of a difference.
pub(crate) fn described(Readings { readings, plan }: Readings) -> Vec<Reading> {
    let texts = hectare_render::plan::drift_texts(&plan);
    let verdict = |result: Result<Option<usize>, String>| match result {
        Ok(None) => Verdict::Sound,
        Ok(Some(position)) => Verdict::Drifted {
            is_deleted: plan.drift[position].action == Action::Delete,
            difference: shortened(&texts[position], LONGEST_DIFFERENCE),
        },
        Err(cause) => Verdict::Failed(shortened(&cause, LONGEST_CAUSE)),
    };
    let milliseconds = |at: std::time::SystemTime| at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    readings
        .into_iter()
        .map(|it| Reading { addr: it.addr, at: milliseconds(it.at), verdict: verdict(it.result) })
        .collect()
}

/// A cloud's text must not steer a terminal either.
fn shortened(text: &str, most: usize) -> String {
    let start = text[..text.floor_char_boundary(most)].trim_end();
    let start: String = start.chars().filter(|c| !c.is_control() || *c == '\n').collect();
    if text.len() > most { format!("{start} … (the rest is left out)") } else { start }
}
