//! `plan`, and the options and the display that `apply` shares with it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::str::FromStr;

use hectare_config::Purpose;
use hectare_model::{Address, AddressError, Exposed, Mode, Plan, PlanMode, PlanOptions, Refresh};

use crate::context::Context;
use crate::executor::{PlanUse, RunRequest};
use crate::failure::{Result, cannot, create_privately, failed, sentence};
use crate::flags::{self, Args, List};
use crate::project::Project;
use crate::ui::Format;
use crate::{dispatch, json, render, roots};

/// The mark that the peers put on generated blocks.
const GENERATED: &str = "# __generated__ by hectare";

pub async fn plan(context: Context<'_>) -> Result<u8> {
    let Context { args, ui, .. } = context;
    let options = options(args)?;
    if args.is_on(flags::DETACH) {
        args.at_most_one(&[&flags::DETACH, &flags::OUT])?;
        args.at_most_one(&[&flags::DETACH, &flags::GENERATE_CONFIG_OUT])?;
        args.at_most_one(&[&flags::DETACH, &flags::DETAILED_EXITCODE])?;
    }
    if roots::are_wanted(args)? {
        return super::recursive::plan(context, options).await;
    }
    refuse_existing(args.value(flags::GENERATE_CONFIG_OUT))?;
    let project = Project::load_for_run(context, Purpose::Run).await?;
    if options.mode != PlanMode::Destroy {
        project.require_files()?;
    }
    let executor = dispatch::open(context, &project).await?;
    if args.is_on(flags::DETACH) {
        return executor.detach(&project, RunRequest::Plan(options, PlanUse::Shown)).await.map(|()| 0);
    }
    let plan_use = if args.value(flags::OUT).is_some() { PlanUse::Saved } else { PlanUse::Shown };
    let (plan, diagnostics) = executor.plan(&project, options, plan_use).await?;
    let kept = keep(&plan, &project, context);
    show(&plan, context)?;
    let checked = ui.check(diagnostics);
    kept.and(checked)?;
    if ui.format == Format::Text && !ui.is_automated && plan.has_changes() {
        ui.print(&(render::plan::rule(ui.colour) + &next_step(args)))?;
    }
    let code = if args.is_on(flags::DETAILED_EXITCODE) && has_work(&plan) { 2 } else { 0 };
    context.discard((plan, project));
    Ok(code)
}

/// No apply gets past a doubt, so a check for drift must not take it for "no changes".
pub fn has_work(plan: &Plan) -> bool {
    plan.has_changes() || !plan.prior.doubts.is_empty()
}

pub fn options(args: &Args) -> Result<PlanOptions> {
    args.at_most_one(&[&flags::DESTROY, &flags::REFRESH_ONLY, &flags::REPLACE, &flags::INVOKE])?;
    args.at_most_one(&[&flags::DESTROY, &flags::REFRESH_ONLY, &flags::INVOKE, &flags::GENERATE_CONFIG_OUT])?;
    for excluding in [flags::EXCLUDE, flags::EXCLUDE_FILE] {
        for including in [flags::TARGET, flags::TARGET_FILE, flags::INVOKE] {
            args.at_most_one(&[&including, &excluding])?;
        }
    }
    args.at_most_one(&[&flags::REFRESH_ONLY, &flags::MINIMAL_REFRESH])?;
    // A branch may be named `false`, which `at_most_one` would take for a flag that is off.
    let others: [&flags::Flag; 4] = [&flags::DESTROY, &flags::REFRESH_ONLY, &flags::INVOKE, &flags::ALLOW_DEFERRAL];
    if let Some(other) = others.iter().find(|flag| args.value(flags::SINCE).is_some() && args.is_in_effect(flag)) {
        return Err(failed("Incompatible options", format!("-since cannot be used with {other}.")));
    }
    let refresh = match args.refresh(flags::REFRESH) {
        given if !args.is_on(flags::MINIMAL_REFRESH) => given,
        Refresh::All => Refresh::Minimal,
        _ => return Err(failed("Incompatible options", "-minimal-refresh cannot be used with a value of -refresh.")),
    };
    if args.is_on(flags::REFRESH_ONLY) && refresh != Refresh::All {
        let given = if refresh == Refresh::Skip { "false" } else { "changed" };
        return Err(failed(
            "Incompatible options",
            format!("With -refresh={given}, -refresh-only would have nothing to do."),
        ));
    }
    let mode = match () {
        () if args.is_on(flags::DESTROY) => PlanMode::Destroy,
        () if args.is_on(flags::REFRESH_ONLY) => PlanMode::RefreshOnly,
        () => PlanMode::Normal,
    };
    let replace = args.values(flags::REPLACE).map(|text| managed_instance(text, "-replace"));
    Ok(PlanOptions {
        mode,
        refresh,
        targets: selection(args, flags::TARGET, flags::TARGET_FILE)?,
        excludes: selection(args, flags::EXCLUDE, flags::EXCLUDE_FILE)?,
        replace: replace.collect::<Result<_>>()?,
        invoke: action(args)?,
        allow_deferral: args.is_on(flags::ALLOW_DEFERRAL),
        generate_config: args.value(flags::GENERATE_CONFIG_OUT).is_some(),
        shares_state: false,
    })
}

/// A plan that failed before it came to any change has only its errors to show.
pub fn show(plan: &Plan, context: Context) -> Result {
    context.ui.write_json(|out| json::events::plan(plan, out))?;
    if plan.errored && !plan.has_changes() { Ok(()) } else { show_text(plan, context) }
}

pub fn show_text(plan: &Plan, Context { args, ui, .. }: Context) -> Result {
    ui.write_text(|out| match args.is_on(flags::SHOW_SENSITIVE) {
        true => render::plan::write(&render::secrets::revealed_plan(plan), ui.colour, out),
        false => render::plan::write(plan, ui.colour, out),
    })
}

pub fn address<T: FromStr<Err = AddressError>>(text: &str, place: &str) -> Result<T> {
    text.parse().map_err(|error| {
        let failure = failed(format!("Invalid address {text:?} for {place}"), sentence(error));
        let lost_quotes = text.contains('[') && !text.contains('"');
        if lost_quotes { failure.hint("a shell drops the quotes of a key: write 'a.b[\"key\"]'") } else { failure }
    })
}

pub fn managed_instance(text: &str, place: &str) -> Result<hectare_model::InstanceAddr> {
    match address::<hectare_model::InstanceAddr>(text, place)? {
        addr if addr.resource.mode == Mode::Managed => Ok(addr),
        _ => Err(failed(format!("Invalid address {text:?} for {place}"), "A managed resource is needed here.")),
    }
}

pub fn refuse_existing(generated: Option<&str>) -> Result {
    match generated.filter(|path| fs::symlink_metadata(path).is_ok()) {
        Some(path) => Err(cannot("generate", path, "that file exists, and is never overwritten")),
        None => Ok(()),
    }
}

/// Each part has the id that it was imported by, if any.
pub fn write_generated(path: &str, parts: &[(Option<&str>, String)]) -> Result {
    if parts.is_empty() {
        return Ok(());
    }
    let mut text =
        format!("{GENERATED}\n# Please review these resources and move them into your main configuration files.\n");
    for (id, blocks) in parts {
        let origin = id.map(|id| format!(" from {}", hectare_value::quote(id))).unwrap_or_default();
        text += &format!("\n{GENERATED}{origin}\n{blocks}\n");
    }
    let file = OpenOptions::new().write(true).create_new(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| cannot("write", path, error))
}

/// Writes the plan and its generated blocks where the flags say, even if planning failed: generated blocks often need
/// mending, and tools look into failed plans.
fn keep(plan: &Plan, project: &Project, context: Context) -> Result {
    let args = context.args;
    if let Some(path) = args.value(flags::GENERATE_CONFIG_OUT) {
        let exposed = Exposed::new(plan.exposed_secrets.clone());
        let generated = plan.changes.iter().filter_map(|change| {
            let import = change.import.as_ref()?;
            let id = if let hectare_model::ImportSource::Id(id) = &import.source { Some(id.as_str()) } else { None };
            Some((id.filter(|id| !exposed.is_in(id)), import.generated_config.as_ref()?.trim_end().to_owned()))
        });
        write_generated(path, &generated.collect::<Vec<_>>())?;
    }
    let Some(path) = args.value(flags::OUT) else { return Ok(()) };
    let bytes = super::plan_file::encode(context, project, plan, path)?;
    create_privately(path).and_then(|mut file| file.write_all(&bytes)).map_err(|error| cannot("write", path, error))
}

pub fn next_step(args: &Args) -> String {
    match args.value(flags::OUT) {
        Some(path) => format!(
            "\nSaved the plan to: {path}\n\nTo perform exactly these actions, run the following command to apply:\n    \
             hectare apply {}\n",
            shlex::try_quote(path).unwrap_or(path.into())
        ),
        None => "\nNote: This plan was not saved with -out, so an apply would plan again and may differ.\n".into(),
    }
}

/// The addresses that `flag` gives, and those in the files that `file_flag` names.
fn selection(args: &Args, flag: List, file_flag: List) -> Result<Vec<Address>> {
    let place = flag.to_string();
    let mut addresses = args.values(flag).map(|text| address(text, &place)).collect::<Result<Vec<_>>>()?;
    for path in args.values(file_flag) {
        let text = fs::read_to_string(path).map_err(|error| cannot("read", path, error))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let known = addresses.len();
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            addresses.push(address(line, &format!("{}, on {path} line {number}", *file_flag))?);
        }
        if *flag == *flags::TARGET && addresses.len() == known {
            return Err(cannot("use", path, "it names no address, and with no target everything would be planned"));
        }
    }
    Ok(addresses)
}

fn action(args: &Args) -> Result<Option<Address>> {
    let given = args.values(flags::INVOKE).map(|text| address(text, "-invoke")).collect::<Result<Vec<Address>>>()?;
    match &given[..] {
        [] => Ok(None),
        [only] if only.resource.as_ref().is_some_and(|name| name.mode == Mode::Action) => Ok(Some(only.clone())),
        _ => Err(failed("Invalid value for -invoke", "It takes the address of one action, such as action.a.b.")),
    }
}
