//! What a mock answers for one instance.

use hectare_model::contract::{config_ignoring, marked, proposed};
use hectare_model::{
    Decoded, Desired, Effect, Goal, IgnoreChanges, InstanceAddr, Mode, Origin, PlanWork, Planned, Proposal, Replace,
    Reply, ResourceSchema, Work,
};
use hectare_value::{Marks, Value};

use super::values::{Filler, Open};
use super::{Divergence, Given};
use crate::file::{Dialect, Timing};

pub struct MockInstance<'a> {
    pub addr: &'a InstanceAddr,
    pub schema: &'a ResourceSchema,
    pub given: Given,
    pub is_overridden: bool,
    pub dialect: Dialect,
    /// The run's position in its file.
    pub run: usize,
}

impl MockInstance<'_> {
    pub fn answer(&self, work: &Work) -> Result<Reply, String> {
        let stored = |value| Decoded::from_value(value, self.schema).map(Box::new);
        Ok(match work {
            Work::Plan(work) => Reply::Planned(Box::new(self.plan(work)?)),
            Work::Write(work) => Reply::Applied(Some(stored(match &work.prior {
                Some(prior) => self.updated(&prior.value, &work.config, &work.ignore)?,
                None => self.made(&work.config, Open::Invent)?,
            })?)),
            Work::Destroy { .. } => Reply::Applied(None),
            Work::Read { config } => Reply::Read(stored(self.made(config, Open::Invent)?)?),
            Work::Open { config, .. } => Reply::Value(self.made(config, Open::Invent)?),
            Work::List { .. } => Reply::Listed(Vec::new()),
            Work::PlanAction { .. } | Work::Invoke { .. } | Work::Provision { .. } => Reply::Done,
        })
    }

    /// `other` is the same instance in OpenTofu's dialect.
    pub fn divergence_from(&self, other: &MockInstance, work: &Work) -> Divergence {
        if self.dialect == other.dialect {
            return Divergence::None;
        }
        if self.given.values != other.given.values {
            return Divergence::InState;
        }
        let Work::Plan(work) = work else { return Divergence::None };
        let after = |instance: &MockInstance| Some(instance.plan(work).ok()?.proposal?.after);
        match (after(self), after(other), &work.origin) {
            (own, others, _) if own == others => Divergence::None,
            (_, _, Origin::Absent) => Divergence::InPlan,
            _ => Divergence::InState,
        }
    }

    fn plan(&self, work: &PlanWork) -> Result<Planned, String> {
        let refreshed = match (&work.origin, &work.goal) {
            (Origin::Absent, _) => None,
            (Origin::Stored(data), _) => Some(Decoded { value: data.decode(self.schema)?, data: data.clone() }),
            (Origin::Import(_), Goal::Match(desired)) if self.is_overridden => {
                let found = self.made(&desired.config, Open::Invent)?.unknown_as_null();
                Some(Decoded::from_value(found, self.schema)?)
            }
            (Origin::Import(_), _) => return Err("a mock imports only what an override_resource block names".into()),
            (Origin::Moved { .. }, _) => return Err("a mock cannot change the type of an object".into()),
        };
        let change = match (&work.goal, &refreshed) {
            (Goal::Destroy, Some(_)) => Some((Effect::Delete, Value::null())),
            (Goal::Match(desired), prior) => Some(self.change(prior.as_ref().map(|prior| &prior.value), desired)?),
            _ => None,
        };
        let proposal = change.map(|(effect, after)| Proposal {
            effect,
            after,
            identity: None,
            replace_paths: Vec::new(),
            private: Default::default(),
        });
        Ok(Planned { refreshed, proposal, ..Planned::default() })
    }

    /// No argument of a mock forces a replacement.
    fn change(&self, prior: Option<&Value>, desired: &Desired) -> Result<(Effect, Value), String> {
        if let Some(prior) = prior.filter(|_| desired.replace == Replace::IfRequired) {
            let after = self.updated(prior, &desired.config, &desired.ignore)?;
            return Ok((if *prior == after { Effect::NoOp } else { Effect::Update }, after));
        }
        let is_known = self.dialect == Dialect::OpenTofu || self.given.timing == Timing::Plan;
        let after = self.made(&desired.config, if is_known { Open::Invent } else { Open::Unknown })?;
        Ok((if prior.is_some() { Effect::Replace } else { Effect::Create }, after))
    }

    fn made(&self, config: &Value, open: Open) -> Result<Value, String> {
        let value = self.fill(&config.unmark_deep(), open)?;
        Ok(marked(&self.schema.block, &value, &config.marked_paths(Marks::SENSITIVE)))
    }

    /// An object keeps what was computed for it. In OpenTofu's dialect the values that are given now come first.
    fn updated(&self, prior: &Value, config: &Value, ignore: &IgnoreChanges) -> Result<Value, String> {
        let block = &self.schema.block;
        let config = config_ignoring(block, prior, config, ignore);
        let keep = |config: &Value| proposed(block, &prior.unmark_deep(), &config.unmark_deep());
        let value = match self.dialect {
            Dialect::Terraform => keep(&config),
            Dialect::OpenTofu => self.fill(&keep(&self.fill(&config.unmark_deep(), Open::Leave)?), Open::Invent)?,
        };
        // A secret that was given stays one.
        let mut secrets = self.fill(&config.unmark_deep(), Open::Leave)?.marked_paths(Marks::SENSITIVE);
        secrets.extend(config.marked_paths(Marks::SENSITIVE));
        Ok(marked(block, &value, &secrets))
    }

    fn fill(&self, config: &Value, open: Open) -> Result<Value, String> {
        // An object that is made again gets new values, and a data source the same ones at each read.
        let run = (self.addr.resource.mode == Mode::Managed).then_some(self.run);
        Filler::new((self.addr, run), open).fill(&self.schema.block, config, &self.given.values)
    }
}
