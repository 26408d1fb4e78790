//! The one file that holds the plans of many roots.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Component, Path};
use std::sync::Arc;

use hectare_model::Plan;
use hectare_proto::planfile::{self, RootPlan};
use hectare_store::Cipher;

use super::on_cluster::ClusterRun;
use super::planning::{Loaded, Planned, Whereabouts};
use super::{applying, summary};
use crate::backend::Location;
use crate::cluster::{Cluster, whole_plan};
use crate::commands::{apply, plan_file};
use crate::context::Context;
use crate::failure::{Result, cannot, create_privately, failed};
use crate::project::Project;
use crate::render::counted;
use crate::roots::{Root, Roots};
use crate::{flags, json};

pub struct Saved<'a> {
    roots: Roots<'a>,
    planned: Planned,
}

pub async fn write(estate: &Loaded<'_>, planned: &Planned, path: &str) -> Result {
    let encode = async |root: usize, context: Context<'_>| {
        let Root { name, folder, .. } = &estate.roots.all[root];
        Ok(RootPlan {
            name: name.clone(),
            folder: folder.clone(),
            plan: plan_file::encode(context, &estate.projects[root], &planned.plans[root], path)?.into(),
            upstream: planned.edges.before(root).map(|earlier| earlier as u32).collect(),
        })
    };
    let bytes = planfile::write_roots(estate.roots.each(encode).await?);
    create_privately(path).and_then(|mut file| file.write_all(&bytes)).map_err(|error| cannot("write", path, error))
}

/// Each root's plan is encrypted by that root's own configuration.
async fn read_plans(context: Context<'_>, saved: &[RootPlan], path: &str) -> Result<Vec<Arc<Plan>>> {
    let named = saved.iter().map(|root| (root.name.as_str(), root.folder.as_str()));
    let roots = match saved.iter().any(|root| Cipher::is_encrypted(&root.plan)) {
        true => Root::with_their_variables(context, named)?,
        false => named.map(|(name, folder)| Root::named(context, name.into(), folder, None)).collect::<Result<_>>()?,
    };
    let decode = async |root: usize, context: Context<'_>| {
        plan_file::decode(context, saved[root].plan.clone(), path).map(Arc::new)
    };
    Roots::of(context, roots)?.each(decode).await
}

impl<'a> Saved<'a> {
    /// Gives none for a file of another kind.
    pub async fn read(context: Context<'a>, file: &[u8], path: &str) -> Result<Option<Saved<'a>>> {
        let Some(saved) = planfile::read_roots(file).map_err(|error| cannot("use the plan", path, error))? else {
            return Ok(None);
        };
        for RootPlan { name, folder, .. } in &saved {
            if !Path::new(folder).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(cannot("use the plan", path, format!("its root {name} is not below this folder")));
            }
        }
        let plans = read_plans(context, &saved, path).await?;
        let root = |(saved, plan): (&RootPlan, &Arc<Plan>)| {
            Root::named(context, saved.name.clone(), &saved.folder, Some(&plan.inputs.workspace))
        };
        let all = saved.iter().zip(&plans).map(root).collect::<Result<_>>()?;
        let mut roots = Roots::of(context, all)?;
        for (position, root) in saved.iter().enumerate() {
            root.upstream.iter().try_for_each(|earlier| roots.add_edge(position, *earlier as usize))?;
        }
        Ok(Some(Saved { planned: Planned { plans, edges: roots.edges.clone() }, roots }))
    }

    pub async fn apply(self) -> Result {
        let Saved { roots, planned } = self;
        crate::roots::refuse_what_is_for_one_root(roots.context)?;
        if let Some(root) = roots.all.iter().find(|root| !Path::new(&root.folder).is_dir()) {
            let detail = format!("It has a plan for {}, and there is no such folder here.", root.folder);
            return Err(failed("Cannot apply this plan", detail).hint("apply it in the folder where it was made"));
        }
        let load = async |root: usize, context: Context<'_>| {
            let plan = &planned.plans[root];
            apply::check_applicable(plan, context)?;
            let project = Project::of_plan_to_apply(context, plan).await?;
            let whereabouts = match Cluster::of_plan(context, plan, &project).await? {
                Some(cluster) => Whereabouts::Cluster(cluster.identities()),
                None => Whereabouts::Backend(Box::new(Location::of_plan(context, plan, &project)?)),
            };
            context.ui.write_json(|out| json::events::planned_changes(plan, out)).map(|()| (project, whereabouts))
        };
        let projects = roots.each(load).await?;
        let estate = Loaded::new(roots, projects)?;
        if estate.is_on_cluster() {
            let run = ClusterRun::applying(&estate, &planned).await?;
            if estate.roots.context.args.is_on(flags::DETACH) {
                return run.detach();
            }
            run.applies(&planned).await?;
        } else {
            applying::apply(&estate, &planned).await?;
        }
        match planned.waiting_for_a_round(&estate.roots).len() {
            0 => Ok(()),
            left => estate.roots.context.ui.say(&format!("\nPlan again, for {}.", counted(left, "deferred change"))),
        }
    }

    pub async fn show(self) -> Result {
        let Saved { roots, planned } = &self;
        if roots.context.ui.wants_json() {
            let load = async |root: usize, context: Context<'_>| {
                let plan = &planned.plans[root];
                let project = Project::of_plan(context, plan)?;
                let whole = if plan.delta.is_some() {
                    whole_plan(context, Plan::clone(plan)).await?.into()
                } else {
                    plan.clone()
                };
                Ok((whole, project))
            };
            let loaded = roots.each(load).await?;
            let documents = loaded.iter().map(|(plan, it)| json::plan::Document { plan, config: &it.config });
            let documents = BTreeMap::from_iter(roots.all.iter().map(|root| &root.name).zip(documents));
            roots.context.ui.print_json(&json::events::Under("roots", documents))?;
        }
        summary::show(roots, planned).await
    }
}
