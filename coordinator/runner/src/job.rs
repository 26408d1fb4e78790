//! One job, from its files to its product.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::executor::block_on;
use hectare_config::{Config, LoadOptions, Purpose, SnapshotReader, VariableSource};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Sources};
use hectare_model::{
    Action, Authorship, ConfigSnapshot, Inputs, Plan, Report, State, StatePatch, TaskId, Variables, codec,
};
use hectare_proto::cluster::{Catalog, PlanFiles, SideEffects, Tree, diagnostics_to_wire};
use hectare_proto::planfile;
use hectare_run::life::mark_interrupted;
use hectare_run::roots::{PlannedOutputs, check_outputs_read};
use hectare_run::{
    EarlyHost, FingerprintTable, GatePass, GateUser, Pace, PlanCache, Reached, Run, RunSetup, Serves, WorkerId,
};
use hectare_tree::Listing;
use hectare_value::Str;
use prost::Message;

use crate::files::JobFiles;
use crate::gate::StateGate;
use crate::journalled::Journalled;
use crate::leader::Leader;
use crate::lock;
use crate::other_states::OtherStates;
use crate::outline::Outline;
use crate::protocol::{Answer, Call, Done, FromRunner, Job, Opening, Product, Work, WorkerNews, encode};
use crate::restrictions::Restrictions;
use crate::showing::show;
use crate::stores::Fingerprints;
use crate::watching::{Enrolment, described};

/// What one job leaves for the next.
#[derive(Default)]
pub struct Kept {
    plan_cache: Arc<Mutex<Arc<PlanCache>>>,
    plan: Mutex<Option<Arc<Plan>>>,
}

/// A job that has files, workers and an engine, as all but an inspection do.
pub struct OpenJob {
    pub leader: Arc<Leader>,
    pub files: Arc<JobFiles>,
    pub gate: Arc<StateGate>,
    other_states: Arc<OtherStates>,
    restrictions: Restrictions,
    run: Run,
    is_interrupted: AtomicBool,
}

/// The job's input, and what it has found so far.
struct Evaluation {
    given: Arc<Plan>,
    secret_variables: Variables,
    /// The plan that the next job may want.
    held: Option<Arc<Plan>>,
    config: Option<Arc<Config>>,
    diagnostics: Diagnostics,
}

type Step<T> = Result<T, Diagnostics>;

/// `state` is the runner's copy. What the job has built is freed only after the leader has its product.
pub fn perform(job: Job, leader: &Leader, open: Option<&OpenJob>, state: State, kept: &Kept) {
    let held = lock(&kept.plan).take();
    let mut evaluation = match Evaluation::of(&job, held) {
        Ok(evaluation) => evaluation,
        Err(errors) => return finish(leader, open, Product::Nothing, errors, &Sources::default()),
    };
    let product = match (job.work, open) {
        (Work::Show { format, has_base }, _) => show(&evaluation.given, has_base.then_some(state), format)
            .map(Product::Shown)
            .map_err(failing("Cannot show the plan")),
        (work, Some(open)) => evaluation.carry_out(work, open, state),
        (_, None) => Ok(Product::Inspected(Outline::of(&evaluation.given, &State::default()))),
    };
    let product = product.unwrap_or_else(|errors| {
        evaluation.diagnostics.extend(errors);
        Product::Nothing
    });
    *lock(&kept.plan) = evaluation.held.clone().filter(|_| job.holds_plan);
    let sources = evaluation.config.as_ref().map(|config| config.sources.clone()).unwrap_or_default();
    finish(leader, open, product, std::mem::take(&mut evaluation.diagnostics), &sources);
}

fn finish(leader: &Leader, open: Option<&OpenJob>, product: Product, diagnostics: Diagnostics, sources: &Sources) {
    let diagnostics = diagnostics_to_wire(diagnostics, sources).iter().map(|it| it.encode_to_vec().into()).collect();
    let homes = open.map(|open| block_on(open.run.homes())).unwrap_or_default();
    leader.send(FromRunner::Done(Box::new(Done { diagnostics, homes, product })));
}

impl OpenJob {
    pub fn new(
        opening: Opening,
        listing: Listing,
        leader: Arc<Leader>,
        table: FingerprintTable,
        kept: Arc<Kept>,
    ) -> OpenJob {
        let root = opening.has_parent.then(|| Tree::decode(opening.tree.clone()).unwrap_or_default().root);
        let files = Arc::new(JobFiles::new(leader.clone(), listing, opening.pool.clone()));
        let other_states = Arc::new(OtherStates { leader: leader.clone(), files: files.clone(), root });
        let gate = Arc::new(StateGate::new(leader.clone(), opening.is_alone.then(|| GateUser::new(Arc::default()))));
        let log = leader.clone();
        let gauge = leader.clone();
        let run = Run::start(RunSetup {
            files: files.clone(),
            remote_states: other_states.clone(),
            events: Box::new(move |events| log.publish(events)),
            loads: Box::new(move |loads| gauge.send(FromRunner::Loads(loads))),
            parallelism: opening.parallelism,
            pool: opening.pool,
        });
        run.take_up(TaskId(opening.first_task), opening.homes);
        run.share_providers(GatePass::new(gate.clone()));
        let fingerprints = Fingerprints { leader: leader.clone(), table, plan_cache: kept.plan_cache.clone() };
        let run = run.with_fingerprint_store(Arc::new(fingerprints));
        OpenJob {
            leader,
            files,
            gate,
            other_states,
            restrictions: opening.restrictions,
            run,
            is_interrupted: AtomicBool::new(false),
        }
    }

    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::Relaxed);
        self.run.interrupt();
    }

    pub fn set_pace(&self, pace: Pace) {
        self.run.set_pace(pace);
    }

    /// Tells the inventory which attributes of the state are sensitive.
    fn add_to_catalog(&self, catalog: Catalog, is_applied: bool) {
        self.leader.call_blocking(Call::AddToCatalog(catalog.encode_to_vec().into(), is_applied))
    }

    pub fn hear_of_worker(&self, id: WorkerId, news: WorkerNews) {
        match news {
            WorkerNews::Joined { info, makes_mount_namespaces } => {
                if let (Serves::Pool(pool), false) = (&info.serves, makes_mount_namespaces) {
                    self.files.note_pool_without_namespaces(pool.clone());
                }
                let leader = self.leader.clone();
                self.run.worker_joined(info, Box::new(move |order| leader.order(id, order)));
            }
            WorkerNews::Draining => self.run.worker_draining(id),
            WorkerNews::Unreachable => self.run.worker_unreachable(id),
            WorkerNews::Weighed(load) => self.run.worker_weighed(id, load),
            WorkerNews::Lost => {
                self.leader.hand_in_side_effects(id);
                self.run.worker_lost(id);
            }
            WorkerNews::Report(encoded) => match codec::decode(&encoded) {
                Ok(report) => {
                    if let Report::Outcomes(outcomes) = &report {
                        self.leader.note_outcomes(id, outcomes);
                    }
                    self.run.report(id, report);
                }
                Err(error) => self.leader.send(FromRunner::Unreadable(id, error.to_string())),
            },
        }
    }
}

impl Evaluation {
    fn of(job: &Job, held: Option<Arc<Plan>>) -> Step<Evaluation> {
        let read = |file: &[u8]| planfile::read(file).map_err(failing("The coordinator cannot read the submission"));
        let given = match &job.file {
            Some(file) => Arc::new(read(file)?),
            None => held.ok_or("The runner holds no plan.").map_err(failing("Internal error"))?,
        };
        let secrets = if job.secret_variables.is_empty() { Plan::default() } else { read(&job.secret_variables)? };
        Ok(Evaluation {
            held: Some(given.clone()),
            given,
            secret_variables: secrets.inputs.variables,
            config: None,
            diagnostics: Diagnostics::default(),
        })
    }

    fn carry_out(&mut self, work: Work, open: &OpenJob, state: State) -> Step<Product> {
        let given = self.given.clone();
        let mut inputs = given.inputs.clone();
        inputs.variables.extend(self.secret_variables.clone());
        let purpose = if matches!(work, Work::Query) { Purpose::Query } else { Purpose::Run };
        if let Work::CheckOtherStates = work {
            return block_on(open.other_states.refusal(&given)).map_or(Ok(Product::Nothing), |it| Err(it.into()));
        }
        if let Work::CheckOtherRoots = work {
            return Ok(block_on(check_outputs_read(&given, &*open.other_states)).map(|()| Product::Nothing)?);
        }
        let config = self.load(&given.config, &inputs, purpose, open)?;
        let (product, diagnostics) = match work {
            Work::Plan { is_for_another_run, oldest_reading } => {
                let (mut plan, mut diagnostics) = block_on(open.run.plan(config.clone(), inputs, state.clone()));
                if open.is_interrupted.load(Ordering::Relaxed) {
                    mark_interrupted(&mut plan, &mut diagnostics);
                }
                self.diagnostics = diagnostics;
                if plan.trusted > 0 {
                    plan.oldest_trusted_reading = plan.oldest_trusted_reading.max(oldest_reading);
                }
                if !state.resources.is_empty() {
                    open.add_to_catalog(Catalog::of(&plan.schemas, &plan.inputs.providers), false);
                }
                if is_for_another_run {
                    plan.files = files_for_plan(open)?;
                }
                return self.finish_plan(plan, &config, open, &state);
            }
            Work::Apply { reached } => apply(open, config, &given, self.secret_variables.clone(), reached)?,
            Work::Enrol => {
                return Enrolment::of(&given, &config).map(Product::Enrolment).map_err(failing("Internal error"));
            }
            Work::ReadForDrift(round, pace) => {
                open.set_pace(pace);
                let (readings, diagnostics) = block_on(open.run.read_for_drift(config, given, state, round));
                (Product::Readings(described(readings)), diagnostics)
            }
            Work::Import(addr, id) => {
                let (schemas, _) = block_on(open.run.schemas(Some(config.clone()), &state, inputs.providers.clone()));
                open.add_to_catalog(Catalog::of(&schemas, &inputs.providers), false);
                let (imported, diagnostics) = block_on(open.run.import(config, inputs, state.clone(), addr, id));
                (
                    imported.map_or(Product::Nothing, |new| Product::Imported(StatePatch::between(&state, &new))),
                    diagnostics,
                )
            }
            Work::Query => {
                let (listed, diagnostics) = block_on(open.run.query(config, inputs));
                (Product::Listed(listed), diagnostics)
            }
            Work::FindOtherStates => {
                let (reads, diagnostics) = block_on(open.run.other_states(config, inputs, state));
                (Product::OtherStates(block_on(open.other_states.names(&reads))), diagnostics)
            }
            Work::Inspect | Work::Show { .. } | Work::CheckOtherStates | Work::CheckOtherRoots => {
                (Product::Nothing, Diagnostics::default())
            }
        };
        self.diagnostics = diagnostics;
        Ok(product)
    }

    /// Warnings are left out, since the submitter has shown them already.
    fn load(
        &mut self,
        snapshot: &ConfigSnapshot,
        inputs: &Inputs,
        purpose: Purpose,
        open: &OpenJob,
    ) -> Step<Arc<Config>> {
        let options = LoadOptions {
            purpose,
            workspace: &inputs.workspace,
            original_directory: &inputs.original_directory,
            host: &EarlyHost {
                files: open.files.clone(),
                root: &inputs.root_directory,
                home: inputs.home_directory.as_deref(),
                phase: Phase::Validate,
            },
        };
        let variables = vec![VariableSource::Values(inputs.variables.clone())];
        let (config, _, diagnostics) = hectare_config::load(&mut SnapshotReader(snapshot), variables, options);
        let config = self.config.insert(Arc::new(config)).clone();
        let errors: Diagnostics = diagnostics.into_iter().filter(Diagnostic::is_error).collect();
        errors.into_result(())?;
        // A plan does not hold these, so any other variable among them could change its apply unseen.
        let is_ephemeral = |name: &&Str| config.root().module.variables.get(*name).is_some_and(|it| it.ephemeral);
        if let Some(name) = self.secret_variables.keys().find(|name| !is_ephemeral(name)) {
            return Err(Diagnostic::error(
                "Invalid submission",
                format!("var.{name} is sent as ephemeral, and is not."),
            )
            .into());
        }
        open.restrictions.check(&config, inputs).into_result(config)
    }

    /// Marks the changes that would undo a recent run, and encodes the plan.
    fn finish_plan(&mut self, mut plan: Plan, config: &Config, open: &OpenJob, state: &State) -> Step<Product> {
        if plan.footprint.is_some() && plan.has_changes() {
            let changed = plan.changes.iter().filter(|it| it.action != Action::NoOp).map(|it| it.addr.clone());
            let authorship: Answer<Authorship> = open.leader.call_blocking(Call::Authorship(changed.collect()));
            plan.undoings = authorship.map_err(failing("Cannot read the state"))?.undoings(&plan);
        }
        let file = planfile::write(&plan).map_err(failing("Cannot encode the plan"))?;
        let outline = Outline::of(&plan, state);
        let outputs = open.other_states.root.as_ref().map(|_| encode(&PlannedOutputs::of(&plan, config)));
        self.held = Some(Arc::new(plan));
        Ok(Product::Planned { outline, file: file.into(), outputs: outputs.unwrap_or_default() })
    }
}

/// A plan that another run will apply names the files that it needs.
fn files_for_plan(open: &OpenJob) -> Step<Bytes> {
    let written: Bytes = open.leader.call_blocking(Call::WrittenFiles);
    let written = PlanFiles::decode(written).map_err(failing("Internal error"))?;
    Ok(PlanFiles { dependencies: open.files.dependencies(), ..written }.encode_to_vec().into())
}

fn apply(
    open: &OpenJob,
    config: Arc<Config>,
    plan: &Arc<Plan>,
    variables: Variables,
    reached: Option<(Bytes, Bytes)>,
) -> Step<(Product, Diagnostics)> {
    let reach = |(patch, side_effects): (Bytes, Bytes)| {
        let patch: StatePatch = codec::decode(&patch).map_err(failing("Internal error"))?;
        let side_effects = SideEffects::decode(side_effects).map_err(failing("Internal error"))?.into();
        Step::Ok(Reached { state: patch.apply_to(plan.prior.clone()), side_effects })
    };
    let reached = reached.map(reach).transpose()?;
    open.add_to_catalog(Catalog::of(&plan.schemas, &plan.inputs.providers), true);
    let journal = Journalled::new(open.leader.clone(), plan.prior.clone());
    let executed = block_on(open.run.execute(config, plan.clone(), variables, journal.clone(), reached));
    block_on(open.run.save_fingerprints());
    let state = executed.state.map(|ended| StatePatch::between(&journal.take_state(), &ended));
    let product = Product::Applied { state, tally: executed.verdict.tally, unwritten: executed.unwritten };
    Ok((product, executed.verdict.diagnostics))
}

/// For `map_err`.
fn failing<E: ToString>(summary: &str) -> impl FnOnce(E) -> Diagnostics {
    move |error| Diagnostic::error(summary, error.to_string()).into()
}
