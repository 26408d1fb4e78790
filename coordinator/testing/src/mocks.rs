//! Answers the tasks of mocked providers and overridden resources, which never reach a worker.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hectare_lang::schema::Block;
use hectare_model::contract::{map_members, map_nested};
use hectare_model::{
    Address, Call, Decoded, Effect, Finding, Goal, InstanceAddr, Mode, Origin, Outcome, PlanWork, Planned, Proposal,
    ProviderConfig, Replace, Reply, Report, ResourceSchema, Task, Work,
};
use hectare_value::{Marks, Str, Type, Value, convert};

/// Stands between a run and its workers: it is offered each task first, and is shown each report.
#[derive(Default)]
pub struct Mocks(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// What the current `run` block mocks.
    mocked: Arc<Mocked>,
    /// The schemas that the real providers have reported.
    schemas: ByType<Arc<ResourceSchema>>,
}

#[derive(Default)]
pub struct Mocked {
    /// The mocked provider configurations, each with the values that it gives for a type.
    pub providers: BTreeMap<ProviderConfig, ByType<Value>>,
    /// The overrides of resources. The last one that fits an instance wins.
    pub overrides: Vec<(Address, Value)>,
}

type ByType<T> = BTreeMap<(Mode, Str), T>;

/// One mocked instance.
struct MockInstance<'a> {
    addr: &'a InstanceAddr,
    schema: &'a ResourceSchema,
    values: &'a Value,
}

impl Mocks {
    pub(crate) fn set(&self, mocked: Arc<Mocked>) {
        self.lock().mocked = mocked;
    }

    /// Learns the schemas that mocked values are made from.
    pub fn observe(&self, report: &Report) {
        let Report::Outcomes(outcomes) = report else { return };
        for outcome in outcomes {
            if let Reply::Schema(schema) = &outcome.reply {
                self.lock().schemas.extend(schema.types.clone());
            }
        }
    }

    /// Gives the task's outcome, or none if the task is for a worker.
    pub fn answer(&self, task: &Task) -> Option<Outcome> {
        let Known { mocked, schemas } = &*self.lock();
        let defaults = task.setup.configured.as_ref().and_then(|configured| mocked.providers.get(&configured.addr));
        let done = |reply| Some(Outcome { id: task.id, reply, findings: Vec::new() });
        let call = match &task.call {
            Call::Configure if defaults.is_some() => return done(Reply::Done),
            Call::Instance(call) if !matches!(call.work, Work::Provision { .. }) => call,
            _ => return None,
        };
        let kind = (call.addr.resource.mode, call.addr.resource.type_name.clone());
        let none = Value::null();
        let overridden = mocked
            .overrides
            .iter()
            .rev()
            .find(|(target, _)| target.is_override_of(&call.addr))
            .map(|(_, values)| values);
        let values = overridden.or(defaults.map(|defaults| defaults.get(&kind).unwrap_or(&none)))?;
        match (MockInstance { addr: &call.addr, schema: schemas.get(&kind)?, values }).answer(&call.work) {
            Ok(reply) => done(reply),
            Err(cause) => Some(Outcome {
                id: task.id,
                reply: Reply::Failed,
                findings: vec![Finding::error("Cannot mock this", cause)],
            }),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MockInstance<'_> {
    fn answer(&self, work: &Work) -> Result<Reply, String> {
        Ok(match work {
            Work::Plan(work) => Reply::Planned(Box::new(self.plan(work)?)),
            Work::Write(work) => Reply::Applied(Some(self.stored(&work.config)?)),
            Work::Destroy { .. } => Reply::Applied(None),
            Work::Read { config } => Reply::Read(self.stored(config)?),
            Work::Open { config, .. } => Reply::Value(self.value(config)?),
            Work::List { .. } => Reply::Listed(Vec::new()),
            Work::PlanAction { .. } | Work::Invoke { .. } | Work::Provision { .. } => Reply::Done,
        })
    }

    fn plan(&self, work: &PlanWork) -> Result<Planned, String> {
        let refreshed = match &work.origin {
            Origin::Absent => None,
            Origin::Stored(data) => Some(Decoded { value: data.decode(self.schema)?, data: data.clone() }),
            Origin::Moved { .. } | Origin::Import(_) => {
                return Err("a mock can neither import an object nor change its type".into());
            }
        };
        let propose = |effect, after| {
            Some(Proposal { effect, after, identity: None, replace_paths: Vec::new(), private: Default::default() })
        };
        let proposal = match (&work.goal, &refreshed) {
            (Goal::Destroy, Some(_)) => propose(Effect::Delete, Value::null()),
            (Goal::Match(desired), prior) => {
                let after = self.value(&desired.config)?;
                let effect = match prior {
                    None => Effect::Create,
                    Some(_) if desired.replace != Replace::IfRequired => Effect::Replace,
                    Some(prior) if prior.value == after => Effect::NoOp,
                    Some(_) => Effect::Update,
                };
                propose(effect, after)
            }
            _ => None,
        };
        Ok(Planned { refreshed, proposal, ..Planned::default() })
    }

    fn value(&self, config: &Value) -> Result<Value, String> {
        let mistake = std::cell::OnceCell::new();
        let value = self.filled(&self.schema.block, config, self.values, &mistake);
        let secrets = self.schema.block.sensitive_paths(&value);
        mistake.into_inner().map_or_else(|| Ok(value.mark_paths(&secrets, Marks::SENSITIVE)), Err)
    }

    /// The configuration, with a value for each computed attribute that it leaves open.
    fn filled(&self, block: &Block, config: &Value, given: &Value, mistake: &std::cell::OnceCell<String>) -> Value {
        map_members(config, |name, member| match (block.attributes.get(name), block.nested(name)) {
            (Some(attribute), _) if attribute.write_only => Value::Null(attribute.ty.clone()),
            (Some(attribute), _) if attribute.computed && member.is_null() => match given.get(name) {
                Some(value) => convert(value, &attribute.ty).unwrap_or_else(|error| {
                    mistake.get_or_init(|| format!("the value given for {name:?} is unsuitable: {error}"));
                    member.clone()
                }),
                None => self.placeholder(name, &attribute.ty),
            },
            (_, Some((nesting, inner))) => map_nested(nesting, member, |object| {
                self.filled(inner, object, given.get(name).unwrap_or(&Value::null()), mistake)
            }),
            _ => member.clone(),
        })
    }

    /// A value for a computed attribute. It is the same each time, so that a second plan is empty.
    fn placeholder(&self, name: &str, ty: &Type) -> Value {
        match ty {
            Type::String => {
                let hash = std::hash::BuildHasher::hash_one(
                    &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(),
                    (self.addr, name),
                );
                Value::string(format!("m{:07x}", hash >> 36))
            }
            Type::Number => Value::int(0),
            Type::Bool => Value::Bool(false),
            Type::List(element) => Value::list(Type::clone(element), Vec::new()),
            Type::Set(element) => Value::set(Type::clone(element), Vec::new()),
            Type::Map(element) => Value::map(Type::clone(element), []),
            Type::Object(attributes) => {
                Value::object(attributes.iter().map(|(name, ty)| (name.clone(), self.placeholder(name, ty))))
            }
            Type::Tuple(_) | Type::Dynamic => Value::Null(ty.clone()),
        }
    }

    fn stored(&self, config: &Value) -> Result<Box<Decoded>, String> {
        Decoded::from_value(self.value(config)?, self.schema).map(Box::new)
    }
}
