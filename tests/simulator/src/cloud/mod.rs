//! The fake cloud, and the provider that answers tasks from it.

mod judge;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hectare_lang::schema::{Attribute, Block};
use hectare_model::{
    Attributes, Call, Decoded, Effect, Goal, InstanceAddr, Mode, ObjectData, Origin, Plan, PlanWork, Planned, Proposal,
    ProviderSchema, Replace, Reply, ResourceSchema, State, Task, Work, WriteWork,
};
use hectare_value::{Type, Value, json};

use self::judge::ApplyLog;
pub use self::judge::CallEffect;
use crate::{RunId, Verdict};

const SETTABLE: [&str; 4] = ["input", "parents", "trigger", "value"];
pub const TYPES: [&str; 2] = ["sim_thing", "sim_other"];

/// How a call that changes something fails. Each comes with an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Nothing has changed, and no object comes back.
    Refused,
    /// The object comes back with only a part of the change.
    HalfWay,
    AfterEffect,
}

pub struct Cloud {
    schema: Arc<ResourceSchema>,
    pub things: BTreeMap<String, Thing>,
    made: u64,
    /// The provisioners that have run, each of which names its object.
    provisioned: BTreeSet<String>,
    /// Each run's latest apply.
    logs: BTreeMap<RunId, ApplyLog>,
    /// The objects whose last change was lost to a fault. A saved plan may still take them for what the state says.
    pub unrecorded: BTreeSet<String>,
}

pub struct Thing {
    pub addr: InstanceAddr,
    /// Of the intent that it was made under.
    pub token: Option<u64>,
    pub object: Decoded,
}

impl Cloud {
    pub fn new() -> Cloud {
        let settable = SETTABLE.map(|name| (name.into(), Attribute::optional(Type::String)));
        let computed = ["id", "note"].map(|name| (name.into(), Attribute::computed(Type::String)));
        let block = Block::new(settable.into_iter().chain(computed), []);
        Cloud {
            schema: Arc::new(ResourceSchema { version: 0, block: Arc::new(block), identity: None }),
            things: BTreeMap::new(),
            made: 0,
            provisioned: BTreeSet::new(),
            logs: BTreeMap::new(),
            unrecorded: BTreeSet::new(),
        }
    }

    pub fn begin_apply(&mut self, run: RunId, plan: &Plan) {
        self.logs.insert(run, ApplyLog::of(plan));
    }

    pub fn effects_of(&self, run: RunId) -> &[CallEffect] {
        &self.logs[&run].effects
    }

    /// Changes an object outside any run, in an attribute that only a refresh looks at.
    pub fn drift(&mut self, id: &str, note: &str) {
        let drifted = self.stored(with(&self.things[id].object.value, "note", Value::string(note)));
        self.things.entry(id.into()).and_modify(|thing| thing.object = drifted);
    }

    /// `durable` is what the store holds at this moment.
    pub fn answer(&mut self, run: RunId, task: &Task, durable: &State, fault: Option<Fault>) -> Verdict<Reply> {
        let reply = self.reply(run, task, durable, fault)?;
        if let (Some(call), Reply::Applied(left)) = (task.instance(), &reply) {
            let id = match &call.work {
                Work::Destroy { prior, .. } => id_of(&prior.data),
                _ => left.as_ref().map_or("", |left| id_of(&left.data)),
            };
            let provider = task.setup.configured.as_ref().map(|configured| configured.config.clone());
            let effect = CallEffect {
                addr: call.addr.clone(),
                id: id.into(),
                asked: call.work.config().cloned().zip(provider),
                left: self.things.get(id).map(|thing| thing.object.value.clone()),
            };
            self.log(run).effects.push(effect);
        }
        Ok(reply)
    }

    fn reply(&mut self, run: RunId, task: &Task, durable: &State, fault: Option<Fault>) -> Verdict<Reply> {
        let Some(call) = task.instance() else {
            return Ok(if let Call::Schema(_) = task.call {
                Reply::Schema(Box::new(self.provider_schema()))
            } else {
                Reply::Done
            });
        };
        Ok(match &call.work {
            Work::Plan(work) => Reply::Planned(Box::new(self.plan(work))),
            Work::Write(work) => self.write(run, &call.addr, work, durable, fault)?,
            Work::Destroy { prior, .. } => match fault {
                Some(Fault::Refused) => Reply::Failed,
                Some(Fault::HalfWay) => {
                    let left = self.stored(with(&prior.value, "value", Value::string("half destroyed")));
                    self.things.entry(text(&prior.value, "id").into()).and_modify(|thing| thing.object = left.clone());
                    Reply::Applied(Some(Box::new(left)))
                }
                Some(Fault::AfterEffect) | None => {
                    self.things.remove(text(&prior.value, "id"));
                    Reply::Applied(None)
                }
            },
            Work::Provision { config, .. } => {
                let command = text(config, "command");
                if !self.provisioned.insert(command.into()) {
                    return Err(format!("a provisioner of {} was run twice", call.addr));
                }
                match fault.zip(command.split_once(' ')) {
                    Some((_, (_, id))) => {
                        self.log(run).note_failed_provisioner(id);
                        Reply::Failed
                    }
                    None => Reply::Done,
                }
            }
            _ => Reply::Failed,
        })
    }

    pub fn decode(&self, data: &ObjectData) -> Value {
        data.decode(&self.schema).expect("an object of this cloud")
    }

    pub fn is_stored(&self, state: &State, id: &str) -> bool {
        let stored = self.things.get(id).and_then(|thing| state.instance(&thing.addr));
        stored.is_some_and(|instance| instance.objects().any(|(_, object)| id_of(&object.data) == id))
    }

    /// In the end, no object may be left with only one of its two provisioners.
    pub fn check_provisioning(&self) -> Verdict {
        let has_run = |step, id| self.provisioned.contains(&format!("{step} {id}"));
        match self.things.iter().find(|(id, _)| has_run(1, *id) != has_run(2, *id)) {
            Some((_, thing)) => Err(format!("{} has had only one of its provisioners", thing.addr)),
            None => Ok(()),
        }
    }

    fn log(&mut self, run: RunId) -> &mut ApplyLog {
        self.logs.entry(run).or_default()
    }

    fn write(
        &mut self,
        run: RunId,
        addr: &InstanceAddr,
        work: &WriteWork,
        durable: &State,
        fault: Option<Fault>,
    ) -> Verdict<Reply> {
        let is_missing = |id: &&str| !self.is_stored(durable, id) && !self.unrecorded.contains(*id);
        if let Some(parent) = text(&work.config, "parents").split_whitespace().find(is_missing) {
            return Err(format!("{addr} was written before {parent}, which it needs, was durable"));
        }
        self.check_footing(run, addr, text(&work.config, "parents"))?;
        let is_gone = work.prior.as_ref().is_some_and(|prior| !self.things.contains_key(id_of(&prior.data)));
        if fault == Some(Fault::Refused) || is_gone {
            self.log(run).note_write(addr, work.prior.as_ref().map(|prior| text(&prior.value, "id")), false);
            return Ok(Reply::Failed);
        }
        let id = match &work.prior {
            Some(prior) => text(&prior.value, "id").to_owned(),
            None => self.admit_create(addr, work, durable)?,
        };
        self.log(run).note_write(addr, Some(&id), fault.is_none());
        let mut value = with_id(&work.config, Value::string(&id));
        if fault == Some(Fault::HalfWay) {
            value = with(&value, "value", Value::string("half written"));
        }
        let object = self.stored(value);
        self.things
            .entry(id)
            .or_insert(Thing { addr: addr.clone(), token: work.token, object: object.clone() })
            .object = object.clone();
        Ok(Reply::Applied(Some(Box::new(object))))
    }

    fn admit_create(&mut self, addr: &InstanceAddr, work: &WriteWork, durable: &State) -> Verdict<String> {
        let is_same = |thing: &Thing| {
            thing.addr == *addr && text(&thing.object.value, "trigger") == text(&work.config, "trigger")
        };
        // A tainted or deposed object may be replaced before it is destroyed.
        let stored = durable.instance(addr).into_iter().flat_map(|instance| instance.objects());
        let doomed: Vec<_> =
            stored.filter(|(deposed, it)| it.tainted || deposed.is_some()).map(|(_, it)| id_of(&it.data)).collect();
        if self.things.iter().any(|(id, thing)| is_same(thing) && !doomed.contains(&id.as_str())) {
            return Err(format!("the create of {addr} was sent twice"));
        }
        if durable.doubts.get(addr).is_none_or(|intent| Some(intent.ticket.token) != work.token) {
            return Err(format!("the create of {addr} was sent before its intent was durable"));
        }
        self.made += 1;
        Ok(format!("thing{}", self.made))
    }

    fn plan(&self, work: &PlanWork) -> Planned {
        let stored = if let Origin::Stored(data) = &work.origin { Some(data) } else { None };
        let refreshed = stored.and_then(|data| self.things.get(id_of(data))).map(|thing| thing.object.clone());
        let propose = |effect, after| Proposal {
            effect,
            after,
            identity: None,
            replace_paths: Vec::new(),
            private: Default::default(),
        };
        let proposal = match (&work.goal, &refreshed) {
            (Goal::Destroy, Some(_)) => Some(propose(Effect::Delete, Value::null())),
            (Goal::Match(desired), now) => {
                let fresh = with_id(&desired.config, Value::unknown(Type::String));
                Some(match now.as_ref().map(|now| (&now.value, with_computed(&desired.config, &now.value))) {
                    None => propose(Effect::Create, fresh),
                    Some((now, kept))
                        if desired.replace != Replace::IfRequired || now.get("trigger") != kept.get("trigger") =>
                    {
                        propose(Effect::Replace, fresh)
                    }
                    Some((now, kept)) => propose(if *now == kept { Effect::NoOp } else { Effect::Update }, kept),
                })
            }
            _ => None,
        };
        let drifted = stored.filter(|data| refreshed.as_ref().is_none_or(|now| now.data != **data));
        Planned { drifted_from: drifted.map(|data| self.decode(data)), refreshed, proposal, ..Planned::default() }
    }

    fn stored(&self, value: Value) -> Decoded {
        let attributes =
            Attributes::Json(json::encode(&value, &self.schema.block.implied_type()).expect("a known value").into());
        Decoded {
            value,
            data: ObjectData {
                schema_version: 0,
                attributes,
                sensitive_paths: Vec::new(),
                private: Default::default(),
                identity: None,
            },
        }
    }

    fn provider_schema(&self) -> ProviderSchema {
        let types = TYPES.map(|name| ((Mode::Managed, name.into()), self.schema.clone())).into();
        ProviderSchema {
            config: Arc::new(Block::new([("endpoint".into(), Attribute::optional(Type::String))], [])),
            meta: None,
            types,
            functions: BTreeMap::new(),
            known_types: Vec::new(),
        }
    }
}

/// This reads the text, since the checks ask too often to decode it.
pub fn id_of(data: &ObjectData) -> &str {
    let Attributes::Json(json) = &data.attributes else { return "" };
    json.split_once("\"id\":\"").and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default()
}

/// Whether the two are one object with the same arguments. They may differ by drift.
pub fn is_alike(one: &Value, other: &Value) -> bool {
    SETTABLE.iter().chain(&["id"]).all(|name| text(one, name) == text(other, name))
}

pub fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object.get(name).and_then(Value::as_str).unwrap_or_default()
}

fn with_computed(config: &Value, now: &Value) -> Value {
    let keep = |kept: Value, name| with(&kept, name, now.get(name).cloned().unwrap_or_else(Value::null));
    ["id", "note"].into_iter().fold(config.clone(), keep)
}

fn with_id(config: &Value, id: Value) -> Value {
    with(config, "id", id)
}

fn with(object: &Value, attribute: &str, new: Value) -> Value {
    let attributes = object.as_entries().into_iter().flatten();
    Value::object(
        attributes.map(|(name, value)| (name.clone(), if name == attribute { new.clone() } else { value.clone() })),
    )
}
