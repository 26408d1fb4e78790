//! Loads many roots, and plans each with the planned outputs of those that it reads.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hectare_config::{Config, Purpose};
use hectare_model::{Action, Plan, PlanMode, PlanOptions, State};
use hectare_run::PlannedOutputs;
use hectare_value::Value;

use crate::backend::{self, Location};
use crate::commands::{apply, plan};
use crate::context::Context;
use crate::embedded::{Embedded, OtherStates, Runner};
use crate::executor::{Executor, PlanUse};
use crate::failure::{Failure, Result, failed};
use crate::project::Project;
use crate::roots::Roots;
use crate::roots::order::{Edges, Reading, Status, describe_cycle};
use crate::workdir::DEFAULT_WORKSPACE;
use crate::{flags, install};

pub struct Loaded<'a> {
    pub roots: Roots<'a>,
    /// By root.
    pub projects: Vec<(Project, Location)>,
}

pub struct Planned {
    /// By root.
    pub plans: Vec<Arc<Plan>>,
    /// What each root reads or depends on.
    pub edges: Edges,
}

/// The arguments of a `terraform_remote_state`.
pub struct Source<'a> {
    pub backend: &'a str,
    pub config: &'a Value,
    pub workspace: &'a str,
}

impl<'a> Loaded<'a> {
    pub async fn find(context: Context<'a>) -> Result<Loaded<'a>> {
        let roots = Roots::find(context)?;
        let load = async |_, context: Context<'_>| {
            let project = Project::load_for_run(context, Purpose::Run).await?;
            // Without its root block's settings, the backend could name another state.
            if context.args.has(&flags::BACKEND_CONFIG) {
                backend::initialise(context, &project).await?;
            }
            let location = Location::of_project(context, &project)?;
            Ok((project, location))
        };
        let projects = roots.each(load).await?;
        Loaded::new(roots, projects)
    }

    pub fn new(roots: Roots<'a>, projects: Vec<(Project, Location)>) -> Result<Loaded<'a>> {
        for (root, (_, location)) in roots.all.iter().zip(&projects) {
            root.identity.replace(location.identity(&root.workdir));
        }
        roots.check_states_differ()?;
        let is_declared =
            |name| projects.iter().any(|(project, _)| project.config.root().module.variables.contains_key(name));
        let mut given = roots.context.args.values(flags::VAR).filter_map(|given| Some(given.split_once('=')?.0));
        if let Some(name) = given.find(|name| !is_declared(*name)) {
            return Err(failed(
                "Value for undeclared variable",
                format!("-var sets {name:?}, which no root declares."),
            ));
        }
        Ok(Loaded { roots, projects })
    }

    /// Nothing is given unless every root has a whole plan.
    pub async fn plan(&self, options: &PlanOptions) -> Result<Planned> {
        let is_destroy = options.mode == PlanMode::Destroy;
        let edges = if is_destroy { self.edges_without_a_plan().await? } else { self.roots.edges.clone() };
        // A root is destroyed while those that it reads are still there.
        let pass = self.roots.pass(edges, if is_destroy { Reading::IsNoted } else { Reading::Waits });
        let plans = RefCell::new(vec![None; self.projects.len()]);
        let plan_root = async |root: usize, context: Context<'_>| {
            let (project, location) = &self.projects[root];
            let allow_deferral =
                options.allow_deferral || options.mode == PlanMode::Normal && project.reads_other_states();
            let options = PlanOptions { allow_deferral, ..options.clone() };
            let (plan, diagnostics) =
                Embedded::new(context, location.clone()).plan(project, options, PlanUse::Shown).await?;
            if plan.errored {
                plan::show(&plan, context)?;
            }
            context.ui.check(diagnostics)?;
            let outputs = planned_outputs(&plan, &project.config);
            plans.borrow_mut()[root] = Some(plan);
            Ok(Status::Succeeded(Some(outputs)))
        };
        self.roots.run(&pass, plan_root).await;
        let failures = self.roots.all.iter().enumerate().filter(|(root, _)| match pass.status(*root) {
            Status::Skipped(cause) => cause == *root,
            status => matches!(status, Status::Failed),
        });
        self.roots.refuse_for(failures.map(|(_, root)| root))?;
        let plans = plans.into_inner().into_iter().collect::<Option<_>>().ok_or_else(Failure::default)?;
        Ok(Planned { plans, edges: pass.edges() })
    }

    /// For each root, those whose states its configuration reads, as far as that is known without a plan.
    pub async fn search_reads(&self) -> Result<Vec<BTreeSet<usize>>> {
        let identities = self.roots.all.iter().map(|root| root.identity.borrow().clone());
        let owners: HashMap<_, _> =
            identities.enumerate().filter_map(|(root, identity)| Some((identity?, root))).collect();
        let search = async |root: usize, context: Context<'_>| {
            let (project, location) = &self.projects[root];
            if !project.reads_other_states() {
                return Ok(BTreeSet::new());
            }
            let state: State = location.open().store(&context.workdir.workspace)?.read().await?.unwrap_or_default();
            let providers = install::for_run(context, &project.requirements(&state))?;
            let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
            let runner = Runner::start(context)?;
            let (reads, diagnostics) =
                runner.wait(runner.run.other_states(project.config.clone(), inputs, state)).await;
            diagnostics.into_result(())?;
            let states = OtherStates::of(context);
            let identities = reads
                .iter()
                .filter_map(Source::of)
                .filter_map(|it| states.identity(it.backend, it.config, it.workspace));
            Ok(identities
                .filter_map(|identity| owners.get(&identity).copied())
                .filter(|other| *other != root)
                .collect())
        };
        self.roots.each(search).await
    }

    /// A destroy reads only the states that it needs, so its plan may not show every edge.
    async fn edges_without_a_plan(&self) -> Result<Edges> {
        let mut edges = self.roots.edges.clone();
        for (root, read) in self.search_reads().await?.into_iter().enumerate() {
            let added = read.into_iter().try_for_each(|earlier| edges.add(root, earlier));
            added.map_err(|cycle| {
                failed("Cycle between roots", describe_cycle(&cycle, |root| &self.roots.all[root].name))
            })?;
        }
        Ok(edges)
    }
}

impl Planned {
    pub fn has_changes(&self) -> bool {
        self.plans.iter().any(|plan| plan.has_changes())
    }

    pub fn mode(&self) -> PlanMode {
        self.plans.first().map(|plan| plan.inputs.options.mode).unwrap_or_default()
    }

    /// The deferred changes that another round may get to, each after its root.
    pub fn waiting_for_a_round(&self, roots: &Roots) -> Vec<String> {
        let mut left = Vec::new();
        for (root, plan) in roots.all.iter().zip(&self.plans) {
            left.extend(apply::waiting_for_a_round(plan).into_iter().map(|addr| format!("{}: {addr}", root.name)));
        }
        // What waits for another root's deferred work gets its turn if that does.
        if !left.is_empty() {
            for (root, plan) in
                roots.all.iter().zip(&self.plans).filter(|(_, plan)| apply::waiting_for_a_round(plan).is_empty())
            {
                left.extend(plan.deferred.iter().map(|it| format!("{}: {}", root.name, it.change.addr)));
            }
        }
        left
    }
}

impl Source<'_> {
    /// Gives none while a part of it is unknown. The value has no marks.
    pub fn of(arguments: &Value) -> Option<Source<'_>> {
        let workspace = arguments.get("workspace")?;
        Some(Source {
            backend: arguments.get("backend")?.as_str()?,
            config: arguments.get("config").filter(|config| config.is_wholly_known())?,
            workspace: if workspace.is_null() { DEFAULT_WORKSPACE } else { workspace.as_str()? },
        })
    }
}

/// What `terraform_remote_state` will read once the plan is applied. A plan lists no output that rests on deferred work.
fn planned_outputs(plan: &Plan, config: &Config) -> PlannedOutputs {
    if !plan.deferred.is_empty()
        && plan.outputs.iter().filter(|it| it.action != Action::Delete).count() < config.root().module.outputs.len()
    {
        return PlannedOutputs::Deferred;
    }
    let mut outputs =
        BTreeMap::from_iter(plan.prior.outputs.iter().map(|(name, output)| (name.clone(), output.marked())));
    // A refresh-only apply stores the outputs of the prior state.
    for change in plan.outputs.iter().filter(|_| plan.inputs.options.mode == PlanMode::Normal) {
        match change.after.unmark_deep().is_null() {
            true => outputs.remove(&change.name),
            false => outputs.insert(change.name.clone(), change.after.clone()),
        };
    }
    PlannedOutputs::Values(Value::object(outputs))
}
