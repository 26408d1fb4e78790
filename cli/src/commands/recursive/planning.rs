//! Loads many roots, and plans each with the planned outputs of those that it reads.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use hectare_config::Purpose;
use hectare_model::{Plan, PlanMode, PlanOptions, State};
use hectare_run::roots::{Edges, PlannedOutputs, Source, describe_cycle};

use crate::backend::{self, Location};
use crate::cluster::{self, Cluster};
use crate::commands::{apply, plan};
use crate::context::Context;
use crate::embedded::{Embedded, OtherStates, Runner};
use crate::executor::{Executor, PlanUse};
use crate::failure::{Failure, Result, failed};
use crate::project::Project;
use crate::roots::Roots;
use crate::roots::order::{Reading, Status};
use crate::{dispatch, flags, install};

pub struct Loaded<'a> {
    pub roots: Roots<'a>,
    /// By root.
    pub projects: Vec<Project>,
    /// By root, unless the states are on a cluster.
    pub locations: Vec<Location>,
}

/// Where one root's state is.
pub enum Whereabouts {
    Backend(Box<Location>),
    /// With the state's identities.
    Cluster(Vec<String>),
}

pub struct Planned {
    /// By root.
    pub plans: Vec<Arc<Plan>>,
    /// What each root reads or depends on.
    pub edges: Edges,
}

impl<'a> Loaded<'a> {
    pub async fn find(context: Context<'a>) -> Result<Loaded<'a>> {
        let roots = Roots::find(context)?;
        let load = async |_, context: Context<'_>| {
            let project = Project::load_for_run(context, Purpose::Run).await?;
            // Without its root block's settings, the backend could name another state.
            match (context.args.has(&flags::BACKEND_CONFIG), cluster::is_chosen(context.environment)) {
                (true, true) => drop(cluster::initialise(context, &project).await?),
                (true, false) => backend::initialise(context, &project).await?,
                (false, _) => {}
            }
            let whereabouts = match Cluster::of_project(context, &project).await? {
                Some(cluster) => Whereabouts::Cluster(cluster.identities()),
                None => Whereabouts::Backend(Box::new(Location::of_project(context, &project)?)),
            };
            Ok((project, whereabouts))
        };
        let projects = roots.each(load).await?;
        Loaded::new(roots, projects)
    }

    pub fn new(roots: Roots<'a>, loaded: Vec<(Project, Whereabouts)>) -> Result<Loaded<'a>> {
        let (projects, whereabouts): (Vec<Project>, Vec<_>) = loaded.into_iter().unzip();
        let mut locations = Vec::new();
        for (root, whereabouts) in roots.all.iter().zip(whereabouts) {
            match whereabouts {
                Whereabouts::Cluster(identities) => root.identities.borrow_mut().extend(identities),
                Whereabouts::Backend(location) => {
                    root.identities.borrow_mut().extend(location.identity(&root.workdir));
                    locations.push(*location);
                }
            }
        }
        roots.check_states_differ()?;
        let is_declared =
            |name| projects.iter().any(|project| project.config.root().module.variables.contains_key(name));
        let mut given = roots.context.args.values(flags::VAR).filter_map(|given| Some(given.split_once('=')?.0));
        if let Some(name) = given.find(|name| !is_declared(*name)) {
            return Err(failed(
                "Value for undeclared variable",
                format!("-var sets {name:?}, which no root declares."),
            ));
        }
        Ok(Loaded { roots, projects, locations })
    }

    pub fn is_on_cluster(&self) -> bool {
        self.locations.is_empty()
    }

    /// What rests on another root's unknown outputs is deferred, which `-since` cannot do.
    pub fn options_for(&self, root: usize, options: &PlanOptions) -> PlanOptions {
        let project = &self.projects[root];
        let may_need_it = options.mode == PlanMode::Normal && project.reads_other_states() && project.earlier.is_none();
        PlanOptions { allow_deferral: options.allow_deferral || may_need_it, ..options.clone() }
    }

    /// Plans in this process. Nothing is given unless every root has a whole plan.
    pub async fn plan(&self, options: &PlanOptions) -> Result<Planned> {
        let is_destroy = options.mode == PlanMode::Destroy;
        let edges = if is_destroy { self.edges_without_a_plan().await? } else { self.roots.edges.clone() };
        // A root is destroyed while those that it reads are still there.
        let pass = self.roots.pass(edges, if is_destroy { Reading::IsNoted } else { Reading::Waits });
        let plans = RefCell::new(vec![None; self.projects.len()]);
        let plan_root = async |root: usize, context: Context<'_>| {
            let project = &self.projects[root];
            let executor = Embedded::new(context, self.locations[root].clone());
            let (plan, diagnostics) = executor.plan(project, self.options_for(root, options), PlanUse::Shown).await?;
            if plan.errored {
                plan::show(&plan, context)?;
            }
            context.ui.check(diagnostics)?;
            let outputs = PlannedOutputs::of(&plan, &project.config);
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
        let pass = self.roots.pass(self.roots.edges.clone(), Reading::IsIgnored);
        let search = async |root: usize, context: Context<'_>| {
            let project = &self.projects[root];
            if !project.reads_other_states() {
                return Ok(BTreeSet::new());
            }
            let backend = dispatch::open(context, project).await?.backend();
            let state: State = backend.store(&context.workdir.workspace)?.read().await?.unwrap_or_default();
            let providers = install::for_run(context, &project.requirements(&state))?;
            let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
            let runner = Runner::for_project(context, project)?;
            let (reads, diagnostics) =
                runner.wait(runner.run.other_states(project.config.clone(), inputs, state)).await;
            diagnostics.into_result(())?;
            let states = OtherStates::of(context, project.encryption(context)?);
            let identities = reads
                .iter()
                .filter_map(Source::of)
                .filter_map(|it| states.identity(it.backend, it.config, it.workspace));
            Ok(identities.filter_map(|identity| pass.owner(&identity)).filter(|other| *other != root).collect())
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
