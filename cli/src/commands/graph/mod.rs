//! `graph`: the dependencies between resources, the steps of a plan, or the changes of a saved one.

mod drawing;

use std::collections::BTreeSet;

use hectare_config::Purpose;
use hectare_model::{Action, Change, ConfigResource, Inputs, Mode, Operation, Plan, PlanOptions, State};

use self::drawing::Drawing;
use super::plan_file;
use super::recursive::Loaded;
use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::{Result, failed, read_file};
use crate::flags::{self, invalid_value};
use crate::project::Project;
use crate::{dispatch, install};

/// Each resource block in order, and each junction between many, with the names of those that it needs.
struct Needs {
    blocks: Vec<(ConfigResource, Vec<String>)>,
    junctions: Vec<(String, Vec<String>)>,
}

pub async fn graph(context: Context<'_>) -> Result {
    let args = context.args;
    let write = match args.value(flags::GRAPH_FORMAT) {
        None | Some("dot") => Drawing::dot,
        Some("mermaid") => Drawing::mermaid,
        Some(other) => return Err(invalid_value(&flags::GRAPH_FORMAT, other, "dot or mermaid")),
    };
    if crate::roots::are_wanted(args)? {
        return context.ui.print(&write(&roots(context).await?));
    }
    let saved =
        args.value(flags::GRAPH_PLAN).map(|path| plan_file::decode(context, read_file(path)?, path)).transpose()?;
    let drawing = match (args.value(flags::GRAPH_TYPE), &saved) {
        (None | Some("apply"), Some(plan)) => changes(plan, resource_needs(context, Some(plan)).await?),
        (Some("apply"), None) => {
            return Err(failed("Missing option", "-type=apply draws a saved plan, so it needs -plan."));
        }
        (None, None) if !args.is_on(flags::DRAW_CYCLES) => resources(resource_needs(context, None).await?),
        (None | Some("plan" | "plan-refresh-only"), saved) => steps(context, saved.as_ref()).await?,
        (Some("plan-destroy"), Some(plan)) => destroys(&crate::cluster::whole_plan(context, plan.clone()).await?.prior),
        (Some("plan-destroy"), None) => destroys(&dispatch::store(context).await?.read().await?.unwrap_or_default()),
        (Some(other), _) => {
            return Err(invalid_value(&flags::GRAPH_TYPE, other, "plan, plan-refresh-only, plan-destroy or apply"));
        }
    };
    context.ui.print(&write(&drawing))
}

/// A cycle is drawn too, since finding one is what the drawing may be for.
async fn roots(context: Context<'_>) -> Result<Drawing> {
    let estate = Loaded::find(context).await?;
    let name = |root: usize| estate.roots.all[root].name.clone();
    let mut edges = estate.roots.edges.clone();
    let mut drawing = Drawing::default();
    (0..estate.roots.all.len()).for_each(|root| _ = drawing.add(name(root)));
    for (root, read) in estate.search_reads().await?.into_iter().enumerate() {
        for earlier in estate.roots.edges.before(root).chain(read) {
            drawing.connect(name(root), name(earlier));
            let cycle = edges.add(root, earlier).err().unwrap_or_default();
            cycle.windows(2).for_each(|pair| drawing.connect_in_red(name(pair[0]), name(pair[1])));
        }
    }
    Ok(drawing)
}

fn load(context: Context, saved: Option<&Plan>) -> Result<(Project, Inputs)> {
    if let Some(plan) = saved {
        install::planned_providers(context, &plan.inputs.providers)?;
        return Ok((Project::of_plan(context, plan)?, Inputs { variables: Default::default(), ..plan.inputs.clone() }));
    }
    let mut project = Project::load(context, Purpose::Validate)?;
    project.variables.clear();
    let providers = install::providers(context, Some(&project.config), &State::default())?;
    let inputs = project.inputs(context.workdir, PlanOptions::default(), providers);
    Ok((project, inputs))
}

async fn resource_needs(context: Context<'_>, saved: Option<&Plan>) -> Result<Needs> {
    let (project, inputs) = load(context, saved)?;
    let runner = Runner::start(context)?;
    let (needs, diagnostics) = runner.wait(runner.run.dependencies(project.config, inputs)).await;
    context.ui.check(diagnostics).map(|()| Needs { blocks: needs.blocks, junctions: needs.junctions })
}

fn resources(needs: Needs) -> Drawing {
    let mut drawing = Drawing::default();
    for (block, _) in &needs.blocks {
        drawing.add_in_group(block.to_string(), block.resource.to_string(), block.module.to_string());
    }
    connect_all(&mut drawing, &needs);
    drawing
}

fn connect_all(drawing: &mut Drawing, needs: &Needs) {
    let blocks = needs.blocks.iter().map(|(block, needed)| (block.to_string(), needed));
    for (name, needed) in blocks.chain(needs.junctions.iter().map(|(name, needed)| (name.clone(), needed))) {
        needed.iter().for_each(|needed| drawing.connect(name.clone(), needed.clone()));
    }
}

async fn steps(context: Context<'_>, saved: Option<&Plan>) -> Result<Drawing> {
    let (project, inputs) = load(context, saved)?;
    let runner = Runner::start(context)?;
    let ((names, waits), diagnostics) = runner.wait(runner.run.steps(project.config, inputs)).await;
    context.ui.check(diagnostics)?;
    let mut drawing = Drawing::default();
    for name in names {
        drawing.add(name);
    }
    for wait in waits {
        match wait.is_in_cycle && context.args.is_on(flags::DRAW_CYCLES) {
            true => drawing.connect_in_red(wait.from, wait.to),
            false => drawing.connect(wait.from, wait.to),
        }
    }
    Ok(drawing)
}

/// A block is destroyed after those that the state has as depending on it.
fn destroys(state: &State) -> Drawing {
    let mut drawing = Drawing::default();
    let managed = || state.instances().filter(|(addr, ..)| addr.resource.mode == Mode::Managed);
    let stored: BTreeSet<_> = managed().map(|(addr, ..)| addr.config()).collect();
    for block in &stored {
        drawing.add(format!("{block} (destroy)"));
    }
    for (addr, _, instance) in managed() {
        let needed = instance.objects().flat_map(|(_, object)| object.dependencies.iter());
        for block in needed.filter(|block| stored.contains(block)) {
            drawing.connect(format!("{block} (destroy)"), format!("{} (destroy)", addr.config()));
        }
    }
    drawing
}

/// A write waits for the blocks that its block needs, and a block for its writes. So the edges grow with the number of
/// instances, and not with its square.
fn changes(plan: &Plan, needs: Needs) -> Drawing {
    let mut drawing = Drawing::default();
    for change in &plan.changes {
        if change.action.destroys() {
            drawing.add(destroy_name(change));
        }
        if change.action.writes() || change.action == Action::Read {
            let block = change.addr.config();
            drawing.connect(block.to_string(), write_name(change));
            let position = needs.blocks.binary_search_by(|(other, _)| other.cmp(&block));
            let needed = position.map_or(&[][..], |at| &needs.blocks[at].1);
            needed.iter().for_each(|needed| drawing.connect(write_name(change), needed.to_string()));
        }
    }
    connect_all(&mut drawing, &needs);
    let name = |position: u32| match plan.order.nodes.get(position as usize)? {
        Operation::Write(change) => plan.changes.get(*change as usize).map(write_name),
        Operation::Destroy(change) => plan.changes.get(*change as usize).map(destroy_name),
        Operation::Barrier => Some(format!("(join {position})")),
    };
    for (first, then) in plan.order.edges.iter().filter_map(|(first, then)| name(*first).zip(name(*then))) {
        drawing.connect(then, first);
    }
    drawing
}

fn write_name(change: &Change) -> String {
    let verb = match change.action {
        Action::Read => "read",
        Action::Update => "update",
        Action::NoOp => "no change",
        _ => "create",
    };
    format!("{} ({verb})", change.addr)
}

fn destroy_name(change: &Change) -> String {
    match &change.deposed {
        Some(key) => format!("{} (destroy deposed {key})", change.addr),
        None => format!("{} (destroy)", change.addr),
    }
}
