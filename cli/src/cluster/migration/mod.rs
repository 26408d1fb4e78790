//! The backend's part of `init` where a cluster is chosen: settling the origin, and moving states onto the cluster and
//! off it. A move first looks at every workspace and refuses what it must, then asks once, and only then changes anything.

mod adopt;
mod comparison;
mod leave;

use std::sync::Arc;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_proto::cluster::binding::Phase;
use hectare_store::{Backend, Settings};

use self::adopt::{Adoption, Source};
use self::comparison::Keep;
use self::leave::Departure;
use super::root::Root;
use super::target::{StateStatus, Strictness, Target};
use super::{Client, Cluster, chosen_name, own_name};
use crate::backend::{self, Choice};
use crate::context::Context;
use crate::executor::Executor;
use crate::failure::{Failure, Result, failed};
use crate::flags;
use crate::project::Project;

/// This file of the data folder holds the state's name as it was chosen at the last `init`. It is empty if the backend
/// gave the name.
const RECORD_FILE: &str = "cluster-state";

struct Init<'a> {
    context: Context<'a>,
    project: &'a Project,
    client: Client,
    root: Root,
    /// The state's name, from `HECTARE_STATE` or the cluster's own backend block.
    name: Option<String>,
    /// The name at the last `init`, if that state is still on the cluster.
    former_name: Option<String>,
    /// The backend's settings until now, if they are others.
    former_settings: Option<Settings>,
}

pub async fn initialise(context: Context<'_>, project: &Project) -> Result<Arc<dyn Backend>> {
    let Context { args, workdir, .. } = context;
    args.at_most_one(&[&flags::RECONFIGURE, &flags::MIGRATE_STATE])?;
    args.at_most_one(&[&flags::LEAVE_CLUSTER, &flags::MIGRATE_STATE, &flags::REBIND])?;
    let keep = Keep::of(args)?;
    let migrates = args.is_on(flags::MIGRATE_STATE) || args.is_on(flags::FORCE_COPY);
    let moves = migrates || keep.is_some() || args.is_on(flags::REBIND) || args.is_on(flags::LEAVE_CLUSTER);
    let own_name = own_name(context, project)?;
    let (settings, choice) = settings(context, project, own_name.is_some(), moves)?;
    let client = Client::connect(context).await?;
    let root = Root::new(context, project, own_name.as_deref(), settings);
    let init = Init {
        former_name: former_name(context, &client, &root).await,
        former_settings: choice.as_ref().and_then(|choice| choice.former(context)),
        name: chosen_name(context, own_name.clone(), &root),
        context,
        project,
        client,
        root,
    };
    // Taking the name away and migrating is the older spelling of -leave-cluster.
    let leaves = migrates && !args.is_on(flags::REBIND) && init.name.is_none() && init.former_name.is_some();
    let (backend, name) = match leaves || args.is_on(flags::LEAVE_CLUSTER) {
        true => (init.leave(keep).await?, None),
        false if moves => init.adopt(keep).await?,
        false => init.stay().await?,
    };
    match choice.filter(|_| init.root.is_known()) {
        Some(choice) => choice.record(workdir)?,
        None if own_name.is_some() && args.is_on(flags::RECONFIGURE) => backend::forget_settings(workdir)?,
        None => {}
    }
    workdir.save(RECORD_FILE, name.unwrap_or_default().as_bytes())?;
    Ok(backend)
}

/// Refuses to go from a chosen name to the backend's without `init`, which would leave the named state behind.
pub async fn refuse_lost_name(context: Context<'_>, client: &Client, target: &Target) -> Result {
    match former_name(context, client, &target.root).await.filter(|former| *former != target.name) {
        Some(former) => Err(lost_name(&former)),
        None => Ok(()),
    }
}

impl Init<'_> {
    /// Gives the states, and the name to record.
    async fn stay(&self) -> Result<(Arc<dyn Backend>, Option<String>)> {
        let cluster = Cluster::open(self.context, self.client.clone(), self.target().await?).await?;
        if let StateStatus::ReadOnly(why) | StateStatus::InOrigin(why) = &cluster.status {
            let warn =
                |it: &Diagnostic| Diagnostic { hint: it.hint.clone(), ..Diagnostic::warning(&it.summary, &it.detail) };
            self.context.ui.report(why.iter().map(warn).collect::<Diagnostics>());
        }
        Ok((cluster.backend(), self.name.clone().or(self.former_name.clone())))
    }

    async fn adopt(&self, keep: Option<Keep>) -> Result<(Arc<dyn Backend>, Option<String>)> {
        let context = self.context;
        let rebinds = context.args.is_on(flags::REBIND);
        let target = self.target().await?;
        let mut adoption =
            Adoption { context, target: target.clone(), source: None, keep, replaces: rebinds, is_agreed: false };
        if !rebinds {
            self.root.place()?;
            self.find_source(&mut adoption).await?;
        }
        adoption.carry_out().await?;
        let cluster = Cluster::open(context, self.client.clone(), target).await?;
        Ok((cluster.backend(), self.name.clone()))
    }

    /// The states come from the origin itself, unless the name or the backend has changed since the last `init`.
    async fn find_source(&self, adoption: &mut Adoption<'_>) -> Result {
        let workspace = &self.context.workdir.workspace;
        let target = adoption.target.clone();
        if let Some(former) = self.former_name.as_ref().filter(|former| **former != target.name) {
            return self.rename(target.named(former), adoption).await;
        }
        let old = match &self.former_settings {
            _ if self.root.has_own_block() => self.root.settings()?.clone(),
            Some(old) => old.clone(),
            None => return Ok(()),
        };
        let old_root = Root::new(self.context, self.project, None, Ok(old));
        let old_place = old_root.place();
        let old_target = match self.name.clone() {
            None if old_root.is_local() => None,
            name => Some(Target::find(target.connection.clone(), name, old_root, workspace).await?),
        };
        if let Some(old) = old_target
            && is_on_cluster(&old).await?
            && old.locate(workspace, Strictness::Lenient).await?.is_same_root
        {
            adoption.replaces = old.name == target.name;
            adoption.source = (old.name != target.name).then(|| Source::on_cluster(&old));
        } else if !self.root.has_own_block() {
            let old_place = old_place?;
            let is_elsewhere = old_place.address(workspace)? != self.root.place()?.address(workspace)?;
            adoption.source = is_elsewhere.then_some(Source::Backend(old_place));
        }
        Ok(())
    }

    /// An origin belongs to one state, so it passes from the old name to the new by way of handing back.
    async fn rename(&self, former: Target, adoption: &mut Adoption<'_>) -> Result {
        let workspace = &self.context.workdir.workspace;
        let located = former.locate(workspace, Strictness::Lenient).await?;
        let is_adopted = located.binding.is_some_and(|binding| binding.phase() == Phase::Adopted);
        if !is_adopted || !located.is_same_root {
            adoption.source = Some(Source::on_cluster(&former));
            return Ok(());
        }
        let new = &adoption.target;
        if is_on_cluster(new).await? || !new.locate(workspace, Strictness::Lenient).await?.is_same_root {
            return Err(failed("Cannot rename the state", format!("The cluster has a state {:?} already.", new.name)));
        }
        agree(self.context, &format!("The state {:?} would be renamed to {:?}.", former.name, new.name)).await?;
        Departure { context: self.context, target: former, keep: None, asks: false }.carry_out().await?;
        adoption.is_agreed = true;
        Ok(())
    }

    async fn leave(&self, keep: Option<Keep>) -> Result<Arc<dyn Backend>> {
        let Context { args, ui, workdir, .. } = self.context;
        if self.root.has_own_block() {
            return Err(failed("No backend to hand the state to", "The backend \"etcd\" is the cluster's own.")
                .hint("put the block of another backend in its place, or remove it for a local state"));
        }
        let place = self.root.place()?;
        let marker = place.adoptable(&workdir.workspace)?.read().await?.marker;
        let name = self.name.clone().or(self.former_name.clone()).or(marker.map(|marker| marker.claim.state));
        let target = Target::find(self.client.connection.clone(), name, self.root.clone(), &workdir.workspace).await?;
        // A folder that was initialised with the name is the state's root, whatever has become of its block.
        if self.former_name.as_ref() != Some(&target.name) {
            target.locate(&workdir.workspace, Strictness::Strict).await?;
        }
        Departure { context: self.context, target, keep, asks: !args.is_on(flags::LEAVE_CLUSTER) }.carry_out().await?;
        ui.say("To work with the state there, unset HECTARE_COORDINATOR.")?;
        Ok(place.backend())
    }

    async fn target(&self) -> Result<Target> {
        let workspace = &self.context.workdir.workspace;
        let target =
            Target::find(self.client.connection.clone(), self.name.clone(), self.root.clone(), workspace).await;
        match &self.former_name {
            Some(former) if self.name.is_none() && !target.as_ref().is_ok_and(|it| it.name == *former) => {
                Err(lost_name(former))
            }
            _ => target,
        }
    }
}

/// The origin's settings, and what to record. Settings that cannot be used stop only a state that needs them.
fn settings(
    context: Context,
    project: &Project,
    has_own_block: bool,
    moves: bool,
) -> Result<(Result<Settings>, Option<Choice>)> {
    let Context { args, workdir, .. } = context;
    let has_overrides = args.values(flags::BACKEND_CONFIG).any(|given| !given.is_empty());
    if has_own_block {
        if has_overrides {
            return Err(failed(
                "Invalid option",
                "The backend \"etcd\" takes no -backend-config; HECTARE_STATE names another state.",
            ));
        }
        let is_afresh = args.is_on(flags::RECONFIGURE) || args.is_on(flags::REBIND);
        return Ok((if is_afresh { Ok(Settings::default()) } else { backend::recorded_settings(workdir) }, None));
    }
    let choice = Choice::of_init(context, project);
    match choice
        .and_then(|choice| if moves { Ok(choice) } else { choice.require_nothing_left(context).map(|()| choice) })
    {
        Ok(choice) => Ok((Ok(choice.settings.clone()), Some(choice))),
        Err(failure) if has_overrides => Err(failure),
        Err(failure) => Ok((Err(failure), None)),
    }
}

/// The name that was chosen at the last `init`.
pub fn recorded_name(context: Context) -> Option<String> {
    let recorded = std::fs::read_to_string(context.workdir.data.join(RECORD_FILE)).ok();
    recorded.filter(|name| !name.is_empty() && !context.args.is_on(flags::RECONFIGURE))
}

/// If the cluster does not say that the state is gone, it is taken to be there.
async fn former_name(context: Context<'_>, client: &Client, root: &Root) -> Option<String> {
    let name = recorded_name(context)?;
    let connection = client.connection.clone();
    let target = Target { connection, name, root: root.clone(), has_root: false, needs_no_state: false };
    is_on_cluster(&target).await.unwrap_or(true).then_some(target.name)
}

/// Whether any of its workspaces has a state that has not been handed back.
async fn is_on_cluster(target: &Target) -> Result<bool> {
    for workspace in target.states().workspaces().await? {
        let located = target.locate(&workspace, Strictness::Lenient).await?;
        match located.binding.map(|binding| binding.phase()) {
            Some(Phase::Adopted) => return Ok(true),
            None | Some(Phase::Named) if located.exists => return Ok(true),
            _ => {}
        }
    }
    Ok(false)
}

async fn agree(context: Context<'_>, explanation: &str) -> Result {
    let question = "Do you want to move the state?";
    if context.args.is_on(flags::FORCE_COPY) || context.ui.confirm(question, explanation, flags::FORCE_COPY).await? {
        return Ok(());
    }
    Err(failed("The migration was declined", "Nothing was changed."))
}

fn lost_name(former: &str) -> Failure {
    let detail = format!("This folder was initialised for the cluster's state {former:?}, and nothing names it now.");
    failed("The state's name has changed", detail).hint(
        "set HECTARE_STATE again; or hand the state back with `hectare init -leave-cluster`; or leave it where it is \
         with `hectare init -reconfigure`",
    )
}
