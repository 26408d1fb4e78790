//! `apply`, `destroy` and `refresh`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_config::Purpose;
use hectare_lang::Diagnostics;
use hectare_model::{DeferralReason, Plan, PlanMode, PlanOptions, Reason, State, Tally};
use hectare_run::{Applied, Saved};

use super::rescue::rescue;
use super::{plan, plan_file, recursive, report, show};
use crate::context::Context;
use crate::executor::{Reviewer, RunRequest};
use crate::failure::{Failure, Result, failed, read_file};
use crate::flags::{self, Args};
use crate::project::{Project, since};
use crate::render::counted;
use crate::ui::Ui;
use crate::workdir::DEFAULT_WORKSPACE;
use crate::{dispatch, json, roots};

pub async fn apply(context: Context<'_>) -> Result {
    match context.args.operand(0) {
        Some(path) => report::of(context, apply_saved(context, path)).await,
        None => report::of(context, plan_and_apply(context, plan::options(context.args)?)).await,
    }
}

pub async fn destroy(context: Context<'_>) -> Result {
    let options = PlanOptions { mode: PlanMode::Destroy, ..plan::options(context.args)? };
    report::of(context, plan_and_apply(context, options)).await
}

pub async fn refresh(context: Context<'_>) -> Result {
    struct Silent<'a>(&'a Ui);

    #[async_trait(?Send)]
    impl Reviewer for Silent<'_> {
        async fn review(&self, _: &Arc<Plan>, diagnostics: Diagnostics) -> Result {
            self.0.check(diagnostics)
        }
    }

    let options = PlanOptions { mode: PlanMode::RefreshOnly, ..plan::options(context.args)? };
    let project = Project::load_for_run(context, Purpose::Run).await?;
    let applied =
        dispatch::open(context, &project).await?.plan_and_apply(&project, options, &Silent(context.ui)).await?;
    let (state, _) = settle(applied, &project, context)?;
    show_outputs(&state, context)
}

async fn apply_saved(context: Context<'_>, path: &str) -> Result {
    let args = context.args;
    let file = read_file(path)?;
    if let Some(saved) = recursive::Saved::read(context, &file, path).await? {
        return saved.apply().await;
    }
    if roots::are_wanted(args)? {
        return Err(failed("Cannot apply this plan", "It was not made with -recursive."));
    }
    // An apply needs nothing of the base.
    let plan = Arc::new(Plan { base: Default::default(), ..plan_file::decode(context, file, path)? });
    check_applicable(&plan, context)?;
    check_selection(&plan.inputs.options, args)?;
    let project = Project::of_plan_to_apply(context, &plan).await?;
    let executor = dispatch::open_for_plan(context, &plan, &project).await?;
    if args.is_on(flags::DETACH) {
        return executor.detach(&project, RunRequest::Apply(plan)).await;
    }
    context.ui.write_json(|out| json::events::planned_changes(&plan, out))?;
    report_applied(context, &project, &plan, executor.apply(&project, plan.clone()).await?)?;
    context.discard((plan, project));
    Ok(())
}

/// Says how an apply went, and fails if it did.
pub fn report_applied(context: Context, project: &Project, plan: &Plan, applied: Applied) -> Result<Tally> {
    since::note_apply(context.workdir, plan, &applied);
    let (state, tally) = settle(applied, project, context)?;
    conclude(plan, &state, tally, context)?;
    context.discard(state);
    Ok(tally)
}

pub fn check_applicable(plan: &Plan, Context { args, workdir, .. }: Context) -> Result {
    let planned = &plan.inputs.workspace;
    let selected = &workdir.workspace;
    let modes = [(flags::DESTROY, PlanMode::Destroy), (flags::REFRESH_ONLY, PlanMode::RefreshOnly)];
    let other_mode = modes.into_iter().find(|(flag, mode)| args.is_on(*flag) && *mode != plan.inputs.options.mode);
    let planned_since = plan.since.as_ref().map(|summary| summary.branch.reference.as_str());
    let other_since = args.value(flags::SINCE).filter(|given| Some(*given) != planned_since);
    let problem = match other_mode {
        _ if plan.errored => "Planning failed, so this plan is incomplete.".into(),
        _ if planned != selected => format!("It was made for the workspace {planned:?}, but {selected:?} is selected."),
        Some((flag, _)) => format!("It was not made with {}.", *flag),
        None => match other_since {
            Some(reference) => format!("It was not made with -since={reference}."),
            None => return Ok(()),
        },
    };
    Err(failed("Cannot apply this plan", problem))
}

/// Tools give `apply` the addresses that they gave `plan`. Any other would not have the effect that its user expects.
fn check_selection(planned: &PlanOptions, args: &Args) -> Result {
    fn differs<T: ToString>(given: &[T], planned: &[T]) -> bool {
        let texts = |addresses: &[T]| addresses.iter().map(T::to_string).collect::<BTreeSet<_>>();
        !given.is_empty() && texts(given) != texts(planned)
    }
    let given = plan::options(args)?;
    let flag = match () {
        () if differs(&given.targets, &planned.targets) => flags::TARGET,
        () if differs(&given.excludes, &planned.excludes) => flags::EXCLUDE,
        () if differs(&given.replace, &planned.replace) => flags::REPLACE,
        () if differs(given.invoke.as_slice(), planned.invoke.as_slice()) => flags::INVOKE,
        () => return Ok(()),
    };
    let detail = format!("{} cannot change a saved plan, and this one was not made with these addresses.", *flag);
    Err(failed("Incompatible options", detail).hint("give them to `plan`"))
}

/// Under `-allow-deferral` this goes on in rounds, until nothing is deferred.
async fn plan_and_apply(context: Context<'_>, mut options: PlanOptions) -> Result {
    if context.args.is_on(flags::JSON) && !context.args.is_on(flags::AUTO_APPROVE) && !context.args.is_on(flags::DETACH)
    {
        return Err(failed("Plan file or auto-approve required", "With -json, nobody can be asked for approval."));
    }
    if roots::are_wanted(context.args)? {
        return recursive::plan_and_apply(context, options).await;
    }
    let project = Project::load_for_run(context, Purpose::Run).await?;
    if options.mode != PlanMode::Destroy {
        project.require_files()?;
    }
    let executor = dispatch::open(context, &project).await?;
    if context.args.is_on(flags::DETACH) {
        return executor.detach(&project, RunRequest::PlanAndApply(options)).await;
    }
    let mut left_before = None;
    for round in 2.. {
        let approver = Approver { context, reviewed: RefCell::default() };
        let applied = executor.plan_and_apply(&project, options.clone(), &approver).await?;
        let plan = approver.reviewed.take();
        since::note_apply(context.workdir, &plan, &applied);
        let (state, tally) = settle(applied, &project, context)?;
        conclude(&plan, &state, tally, context)?;
        let left = waiting_for_a_round(&plan);
        if left.is_empty() || !options.allow_deferral {
            context.discard((plan, state));
            break;
        }
        if context.ui.signals.have_come() {
            return Err(failed("Interrupted", "Some changes are still deferred."));
        }
        if tally == Tally::default() && !plan.has_changes() || left_before.as_ref() == Some(&left) {
            return Err(no_progress(&left));
        }
        options.replace.retain(|addr| !plan.changes.iter().any(|change| change.addr == *addr));
        context.ui.say(&format!("\nStarting round {round}, for {}.\n", counted(left.len(), "deferred change")))?;
        left_before = Some(left);
    }
    Ok(())
}

struct Approver<'a> {
    context: Context<'a>,
    reviewed: RefCell<Arc<Plan>>,
}

#[async_trait(?Send)]
impl Reviewer for Approver<'_> {
    async fn review(&self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result {
        let Context { args, ui, workdir, .. } = self.context;
        self.reviewed.replace(plan.clone());
        plan::show(plan, self.context)?;
        ui.check(diagnostics)?;
        if args.is_on(flags::AUTO_APPROVE) || !plan.has_changes() {
            return Ok(());
        }
        let place = match &*workdir.workspace {
            DEFAULT_WORKSPACE => String::new(),
            name => format!(" in workspace {name:?}"),
        };
        ask_for_approval(ui, plan.inputs.options.mode, &place).await
    }
}

/// `place` ends the question.
pub async fn ask_for_approval(ui: &Ui, mode: PlanMode, place: &str) -> Result {
    let (question, explanation) = match mode {
        PlanMode::Normal => {
            ("Do you want to perform these actions", "Hectare will perform the actions described above.")
        }
        PlanMode::Destroy => (
            "Do you really want to destroy all resources",
            "Hectare will destroy all your managed infrastructure, as shown above. There is no undo.",
        ),
        PlanMode::RefreshOnly => (
            "Would you like to update the state to reflect these changes",
            "Hectare will write them to the state without modifying any real infrastructure.",
        ),
    };
    if ui.confirm(&format!("{question}{place}?"), explanation, flags::AUTO_APPROVE).await? {
        return Ok(());
    }
    ui.say(if mode == PlanMode::Destroy { "Destroy cancelled." } else { "Apply cancelled." })?;
    Err(Failure::default())
}

/// No round can settle a doubt, nor what waits for one.
pub fn waiting_for_a_round(plan: &Plan) -> Vec<String> {
    let reasons = || plan.deferred.iter().map(|deferred| deferred.reason);
    if reasons().all(|reason| {
        matches!(reason, DeferralReason::InDoubt | DeferralReason::BeingCreated | DeferralReason::DeferredPrereq)
    }) {
        return Vec::new();
    }
    plan.deferred.iter().map(|deferred| deferred.change.addr.to_string()).collect()
}

pub fn no_progress(left: &[String]) -> Failure {
    let named = left.iter().take(10).fold(String::new(), |text, addr| format!("{text}\n  {addr}"));
    let detail = format!("Another round would defer the same {} again:{named}", counted(left.len(), "change"));
    failed("Deferred changes make no progress", detail).hint("they wait for values that no apply makes known")
}

/// Reports an apply's problems. A state that the store did not take is kept elsewhere first.
fn settle(applied: Applied, project: &Project, context: Context) -> Result<(Arc<State>, Tally)> {
    let Applied { state, saved, tally, mut diagnostics, .. } = applied;
    if matches!(saved, Saved::Not | Saved::InLocalJournal) {
        diagnostics.extend(rescue(&state, saved, project, context));
    }
    context.ui.check(diagnostics).map(|()| (state, tally))
}

fn conclude(plan: &Plan, state: &State, tally: Tally, context: Context) -> Result {
    show_tally(plan.inputs.options.mode, tally, context.ui)?;
    show_outputs(state, context)?;
    if context.args.is_on(flags::SUPPRESS_FORGET_ERRORS) { Ok(()) } else { check_nothing_is_kept(plan) }
}

pub fn show_tally(mode: PlanMode, tally: Tally, ui: &Ui) -> Result {
    let Tally { added, changed, destroyed, imported, forgotten, invoked } = tally;
    let [imports, forgets, actions] =
        [(imported, "", " imported, "), (forgotten, ", ", " forgotten"), (invoked, " Actions: ", " invoked.")]
            .map(|(count, before, after)| if count > 0 { format!("{before}{count}{after}") } else { String::new() });
    let (operation, message) = match mode {
        PlanMode::Destroy => ("destroy", format!("Destroy complete! Resources: {destroyed} destroyed{forgets}.")),
        _ => {
            let counts = format!("{imports}{added} added, {changed} changed, {destroyed} destroyed{forgets}.{actions}");
            ("apply", format!("Apply complete! Resources: {counts}"))
        }
    };
    ui.write_json(|out| json::events::change_summary(operation, &message, &tally, out))?;
    ui.print_success(&format!("\n{message}"))
}

/// As in OpenTofu, a destroy does not pass for complete if `destroy = false` has left objects in the world.
fn check_nothing_is_kept(plan: &Plan) -> Result {
    let reasons = plan.changes.iter().filter_map(|change| change.reason);
    let kept = reasons.filter(|it| matches!(it, Reason::ForgotBecauseOfConfig | Reason::ForgotBecauseOfState)).count();
    if kept == 0 || plan.inputs.options.mode != PlanMode::Destroy {
        return Ok(());
    }
    let detail = format!("Because of `destroy = false`, {} left the state and still exist.", counted(kept, "object"));
    Err(failed("Not everything was destroyed", detail).hint("with -suppress-forget-errors, this is no error"))
}

fn show_outputs(state: &State, context: Context) -> Result {
    context.ui.write_json(|out| json::events::outputs(state, out))?;
    if state.outputs.is_empty() {
        return Ok(());
    }
    context.ui.print_success("\nOutputs:\n")?;
    show::outputs_as_text(state, context)
}
