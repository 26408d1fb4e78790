//! One round of the watch for drift: reads some objects, and judges each by its block.
//!
//! First a walk evaluates their arguments. It sees every other object as the state has it, so one object's drift never
//! spreads to those that rest on it, and what others have added to the state does not disturb it. Then they are read.

mod difference;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::paths::Recipient;
use hectare_model::{
    Action, Call, Change, Desired, Effect, Exposed, Finding, Goal, InstanceAddr, Mode, ObjectData, Origin, Plan,
    PlanWork, Planned, ProviderSetup, Replace, Reply, Round, State, Work,
};
use hectare_value::Value;
use rustc_hash::{FxHashMap, FxHashSet};

use self::difference::without_drift;
use crate::Port;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Graph, Name, NodeId, ResourceNode, Selection, Via};
use crate::schemas::{Providers, fetch};
use crate::signal::all;
use crate::walk::{
    Conditions, Configure, Deferrable, Instance, Job, Pass, Repeat, Rules, Sealed, Sealing, Site, UnknownKeys, Walk,
    ignored_changes, stored_value,
};

const UNDECLARED: &str = "The configuration that last covered it does not declare it. The next apply that does will.";
const ALL_ABSENT: &str = "Its provider finds none of the objects. The apply had forwarded environment variables, which \
                          the watch lacks, so the pool's credentials may be for another account.";

#[derive(Default)]
pub struct Readings {
    /// An object that the round had no time for has none.
    pub readings: Vec<Reading>,
    /// Holds only what it takes to show the drift.
    pub plan: Plan,
}

pub struct Reading {
    pub addr: InstanceAddr,
    pub at: SystemTime,
    /// The position of its drift in the plan, if it has any; or else why it could not be judged.
    pub result: Result<Option<usize>, String>,
}

/// An object whose arguments are evaluated.
struct Prepared {
    setup: Arc<ProviderSetup>,
    /// Reads it, and plans towards its block.
    call: Call,
}

struct Evaluator<'a> {
    state: &'a State,
    wanted: FxHashSet<&'a InstanceAddr>,
    /// By node: whether another one in the walk reads its value, and whether a provider configuration rests on it.
    is_read: Vec<bool>,
    feeds_provider: Vec<bool>,
    prepared: RefCell<FxHashMap<InstanceAddr, Prepared>>,
}

/// `request` has the inputs that `config` was applied with. It fails as a whole only if no object can be judged.
pub async fn read_for_drift(
    port: &Port,
    config: Arc<Config>,
    request: &Plan,
    state: &State,
    round: &Round,
) -> (Readings, Diagnostics) {
    let started = port.environment.now();
    let reports = Reports::default();
    // The state may hold objects of providers that this configuration has never had.
    let providers = Providers::new(port, &request.inputs.providers, Some(&config), state);
    let schemas = fetch(port, &providers, Some(&config), &State::default(), &reports).await;
    let built = schemas.and_then(|schemas| Graph::build(config, schemas, state, &reports));
    let Some((graph, _)) = reports.conclude(built).filter(|_| !reports.has_errors()) else {
        return (Readings::default(), reports.take());
    };
    let job = Job { port, graph: &graph, inputs: &request.inputs, providers: &providers, reports: &reports };
    let prepared = evaluate(job, request, state, round).await;
    let exposed_secrets = state.exposed_secrets();
    let exposed = Exposed::new(exposed_secrets.clone());
    let unprepared = exposed.hide_in_diagnostics(reports.take()).iter().find(|it| it.is_error()).map(in_words);

    let reader = Reader { port, round, deadline: started + round.time_limit, exposed, found_some: RefCell::default() };
    let read = async |addr: &InstanceAddr| match prepared.get(addr) {
        Some(prepared) => reader.read(addr, prepared).await,
        None => Some((started, Err(unprepared.clone().unwrap_or(UNDECLARED.into())))),
    };
    let results = all(round.objects.iter().map(read)).await;
    let mut plan = Plan { schemas: graph.schemas.clone(), exposed_secrets, ..Plan::default() };
    let mut readings = Vec::new();
    for (addr, (at, result)) in round.objects.iter().zip(results).filter_map(|(addr, it)| Some((addr, it?))) {
        let result = result.and_then(|drift| match drift {
            Some(change) if reader.mistrusts(&change, &prepared[addr]) => Err(ALL_ABSENT.into()),
            Some(change) => {
                plan.drift.push(change);
                Ok(Some(plan.drift.len() - 1))
            }
            None => Ok(None),
        });
        readings.push(Reading { addr: addr.clone(), at, result });
    }
    (Readings { readings, plan }, Diagnostics::default())
}

async fn evaluate(job: Job<'_>, request: &Plan, state: &State, round: &Round) -> FxHashMap<InstanceAddr, Prepared> {
    let graph = job.graph;
    let blocks = BTreeSet::from_iter(round.objects.iter().map(InstanceAddr::config));
    let selection = Selection::needed_by(graph, blocks.iter().filter_map(|block| graph.find_resource(block)));
    let mut is_read = vec![false; graph.nodes.len()];
    let needs = graph.nodes.iter().zip(&selection.nodes).filter(|it| *it.1).flat_map(|(node, _)| &node.needs);
    needs.filter(|need| need.via != Via::Inside).for_each(|need| is_read[need.node] = true);
    let evaluator = Evaluator {
        state,
        wanted: round.objects.iter().collect(),
        is_read,
        feeds_provider: Selection::needed_by(graph, graph.providers.values().copied()).nodes,
        prepared: RefCell::default(),
    };
    let rules = Rules {
        phase: Phase::Plan { timestamp: UNIX_EPOCH + std::time::Duration::from_secs(request.timestamp) },
        unknown_keys: UnknownKeys::Refuse,
        conditions: Conditions::Skip,
        configure: Configure::AtOnce,
    };
    let mut walk = Walk::new(job, &selection, rules);
    walk.broken.extend(lost_variables(job, request, &selection));
    walk.run(&evaluator).await;
    drop(walk);
    evaluator.prepared.into_inner()
}

/// The ephemeral variables that the apply was given, and that the round would need.
fn lost_variables(job: Job, request: &Plan, selection: &Selection) -> Vec<NodeId> {
    let lost = |name: &hectare_value::Str| {
        let id = job.graph.find(0, &Name::Variable(name.clone())).filter(|id| selection.nodes[*id])?;
        let detail = format!("It rests on the ephemeral variable {name:?}, whose value is never stored.");
        job.reports.add(Diagnostic::error("It cannot be watched", detail));
        Some(id)
    };
    request.apply_time_variables.iter().filter_map(lost).collect()
}

impl Pass for Evaluator<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            let expansion = site.expand(&resource.block.repetition, 1).await?;
            if resource.block.name.mode != Mode::Managed {
                let values = all(expansion.instances.iter().map(|repeat| self.read(site, resource, repeat))).await;
                return Ok(Sealed::of(expansion.assemble(values.into_iter().collect::<Attempt<_>>()?)));
            }
            let addr = |repeat: &Repeat| site.addr(&resource.block.name, &repeat.key);
            for repeat in expansion.instances.iter().filter(|repeat| self.wanted.contains(&addr(repeat))) {
                site.walk.job.reports.conclude(Box::pin(self.prepare(site, resource, repeat)).await);
            }
            if !site.id().is_some_and(|id| self.is_read[id]) {
                return Ok(Sealed::of(Value::dynamic()));
            }
            let values = expansion.instances.iter().map(|repeat| stored_value(self.state, resource, &addr(repeat)));
            Ok(Sealed::of(expansion.assemble(values.collect())))
        }
        .boxed_local()
    }
}

impl Evaluator<'_> {
    async fn prepare(&self, site: &Site<'_>, resource: &ResourceNode, repeat: &Repeat) -> Attempt<()> {
        let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
        let stored = self.state.instance(&instance.addr).and_then(|it| it.current.as_ref()).ok_or(Failed)?;
        if instance.setup.configured.as_ref().is_some_and(|it| !it.config.is_wholly_known()) {
            let detail = "Its provider's configuration rests on an object that the state no longer has.";
            return Err(instance.fail(Diagnostic::error("It cannot be watched", detail)));
        }
        let ignore = ignored_changes(&resource.block);
        let goal = Goal::Match(Desired { config: instance.config().await?, ignore, replace: Replace::IfRequired });
        let origin = Origin::Stored(ObjectData::clone(&stored.data));
        let call = instance.call(Work::Plan(PlanWork { origin, refresh: true, goal })).await?;
        self.prepared.borrow_mut().insert(instance.addr.clone(), Prepared { setup: instance.setup.clone(), call });
        Ok(())
    }

    /// A data source is as the apply found it, unless a provider needs it: a stored token may have run out.
    async fn read(&self, site: &Site<'_>, resource: &ResourceNode, repeat: &Repeat) -> Attempt<Value> {
        let mode = resource.block.name.mode;
        let stored = stored_value(self.state, resource, &site.addr(&resource.block.name, &repeat.key));
        let is_needed_anew = !stored.is_known() || site.id().is_some_and(|id| self.feeds_provider[id]);
        if !(mode == Mode::Ephemeral || mode == Mode::Data && is_needed_anew) {
            return Ok(stored);
        }
        let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
        if mode == Mode::Ephemeral {
            return Ok(if let Deferrable::Now(value) = instance.open().await? { value } else { Value::dynamic() });
        }
        let config = instance.config().await?;
        if !config.is_wholly_known() {
            return Ok(stored);
        }
        Ok(if let Deferrable::Now(object) = instance.read(config).await? { object.value } else { stored })
    }
}

struct Reader<'a> {
    port: &'a Port,
    round: &'a Round,
    deadline: SystemTime,
    exposed: Exposed,
    /// The provider configurations that have found an object.
    found_some: RefCell<FxHashSet<hectare_model::SetupId>>,
}

impl Reader<'_> {
    async fn read(
        &self,
        addr: &InstanceAddr,
        prepared: &Prepared,
    ) -> Option<(SystemTime, Result<Option<Change>, String>)> {
        let _admission = self.port.admit(&prepared.setup, 0).await;
        // The read comes later than this, so its age is never understated.
        let at = Some(self.port.environment.now()).filter(|now| *now < self.deadline)?;
        Some((at, Box::pin(self.judge(addr, prepared)).await))
    }

    async fn judge(&self, addr: &InstanceAddr, prepared: &Prepared) -> Result<Option<Change>, String> {
        let setup = &prepared.setup;
        let configured = setup.configured.as_ref().ok_or("Its provider is not configured.")?;
        let drift = |action, before, after| {
            let unchanged = Change::without_values(addr.clone(), configured.addr.clone(), configured.key.clone());
            Some(Change { action, before, after, ..unchanged })
        };
        let Planned { drifted_from, refreshed, proposal, .. } = self.ask(setup, prepared.call.clone()).await?;
        // A file that the provider cannot see would pass for one that is gone.
        let hidden = drifted_from.as_ref().filter(|_| setup.release.provider.is_host_bound());
        if let Some(refusal) = hidden.and_then(|stored| self.port.check_paths(Recipient::Object(setup), stored)) {
            return Err(self.describe(refusal));
        }
        let Some(found) = refreshed.map(|object| object.value) else {
            return Ok(drift(Action::Delete, drifted_from.unwrap_or_else(Value::null), Value::null()));
        };
        self.found_some.borrow_mut().insert(setup.id);
        let Some(planned) = proposal.filter(|it| it.effect != Effect::NoOp).map(|it| it.after) else { return Ok(None) };
        let is_suspect = self.round.suspects.contains(addr);
        let measures = drifted_from.iter().chain(is_suspect.then_some(&planned));
        let mut expected = measures.map(|measure| without_drift(measure, &found, &planned));
        if let Some(expected) = expected.find(|expected| expected.unmark_deep() != found.unmark_deep()) {
            return Ok(drift(Action::Update, expected, found));
        }
        // The plan changes nothing that has drifted. Still, drift is its cause if the stored object needs no change.
        let Some(stored) = drifted_from else { return Ok(None) };
        let unrefreshed = self.ask(setup, without_refresh(prepared.call.clone())).await?;
        let is_cause = unrefreshed.proposal.is_some_and(|proposal| proposal.effect == Effect::NoOp);
        Ok(drift(Action::Update, stored, found).filter(|_| is_cause))
    }

    async fn ask(&self, setup: &Arc<ProviderSetup>, call: Call) -> Result<Planned, String> {
        let outcome = self.port.call(setup, call, 0).await;
        match (outcome.findings.into_iter().find(Finding::is_error), outcome.reply) {
            (Some(error), _) => Err(self.describe(error)),
            (None, Reply::Planned(planned)) if planned.deferred.is_none() => Ok(*planned),
            (None, _) => Err("Its provider gave no result.".into()),
        }
    }

    fn mistrusts(&self, drift: &Change, prepared: &Prepared) -> bool {
        self.round.lacks_environment
            && drift.action == Action::Delete
            && !self.found_some.borrow().contains(&prepared.setup.id)
    }

    fn describe(&self, error: Finding) -> String {
        in_words(&self.exposed.hide_in_diagnostics(crate::failure::diagnose(error).into())[0])
    }
}

fn without_refresh(mut call: Call) -> Call {
    if let Call::Instance(call) = &mut call
        && let Work::Plan(work) = &mut call.work
    {
        work.refresh = false;
    }
    call
}

fn in_words(error: &Diagnostic) -> String {
    format!("{}. {}", error.summary.trim_end_matches('.'), error.detail).trim_end().into()
}
