//! `plan`, and the options and the display that `apply` shares with it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::str::FromStr;

use hectare_config::Purpose;
use hectare_model::{Address, AddressError, Mode, Plan, PlanMode, PlanOptions, Refresh};
use hectare_proto::planfile;

use super::Context;
use crate::args::Args;
use crate::failure::{Outcome, cannot, failed, read_file, sentence};
use crate::project::Project;
use crate::ui::{Format, Ui};
use crate::{engine, json, render};

/// The mark that the peers put on generated blocks.
const GENERATED: &str = "# __generated__ by hectare";

pub async fn plan(context: Context<'_>) -> Outcome<u8> {
    let Context { args, ui, .. } = context;
    let options = options(args)?;
    refuse_existing(args.value("generate-config-out"))?;
    let project = Project::load_for_run(context, Purpose::Run).await?;
    if options.mode != PlanMode::Destroy {
        project.require_files()?;
    }
    let engine = engine::open(context, &project).await?;
    if args.is_on("detach") {
        ["out", "generate-config-out", "detailed-exitcode"]
            .iter()
            .try_for_each(|it| args.at_most_one(&["detach", it]))?;
        return engine.detach(&project, engine::Work::Plan(options)).await.map(|()| 0);
    }
    let (plan, diagnostics) = engine.plan(&project, options).await?;
    let kept = keep(&plan, args);
    show(&plan, ui)?;
    let checked = ui.check(diagnostics);
    kept.and(checked)?;
    if ui.format == Format::Text && !ui.is_automated() && plan.has_changes() {
        ui.print(&(render::plan::rule(ui.colour) + &next_step(args)))?;
    }
    let code = if args.is_on("detailed-exitcode") && plan.has_changes() { 2 } else { 0 };
    context.discard((plan, project));
    Ok(code)
}

pub fn options(args: &Args) -> Outcome<PlanOptions> {
    args.at_most_one(&["destroy", "refresh-only", "replace", "invoke"])?;
    args.at_most_one(&["destroy", "refresh-only", "invoke", "generate-config-out"])?;
    for excluding in ["exclude", "exclude-file"] {
        args.at_most_one(&["target", "invoke", excluding])?;
        args.at_most_one(&["target-file", "invoke", excluding])?;
    }
    let refresh = match args.value("refresh") {
        Some("false") => Refresh::Skip,
        Some("changed") => Refresh::Changed,
        _ => Refresh::All,
    };
    if let Some(given) = args.value("refresh").filter(|_| args.is_on("refresh-only") && refresh != Refresh::All) {
        return Err(failed(
            "Incompatible options",
            format!("With -refresh={given}, -refresh-only would have nothing to do."),
        ));
    }
    let mode = match () {
        () if args.is_on("destroy") => PlanMode::Destroy,
        () if args.is_on("refresh-only") => PlanMode::RefreshOnly,
        () => PlanMode::Normal,
    };
    let replace = args.values("replace").map(|text| managed_instance(text, "-replace"));
    Ok(PlanOptions {
        mode,
        refresh,
        targets: selection(args, "target")?,
        excludes: selection(args, "exclude")?,
        replace: replace.collect::<Outcome<_>>()?,
        invoke: action(args)?,
        allow_deferral: args.is_on("allow-deferral"),
        generate_config: args.value("generate-config-out").is_some(),
    })
}

/// A plan that failed before it came to any change has only its errors to show.
pub fn show(plan: &Plan, ui: &Ui) -> Outcome {
    ui.write(|out| match ui.format {
        Format::Events => json::events::plan(plan, out),
        _ if plan.errored && !plan.has_changes() => Ok(()),
        _ => render::plan::write(plan, ui.colour, out),
    })
}

pub fn read(path: &str) -> Outcome<Plan> {
    planfile::read(&read_file(path)?).map_err(|error| cannot("use the plan", path, error))
}

pub fn address<T: FromStr<Err = AddressError>>(text: &str, place: &str) -> Outcome<T> {
    text.parse().map_err(|error| {
        let failure = failed(format!("Invalid address {text:?} for {place}"), sentence(error));
        let lost_quotes = text.contains('[') && !text.contains('"');
        if lost_quotes { failure.hint("a shell drops the quotes of a key: write 'a.b[\"key\"]'") } else { failure }
    })
}

pub fn managed_instance(text: &str, place: &str) -> Outcome<hectare_model::InstanceAddr> {
    match address::<hectare_model::InstanceAddr>(text, place)? {
        addr if addr.resource.mode == Mode::Managed => Ok(addr),
        _ => Err(failed(format!("Invalid address {text:?} for {place}"), "A managed resource is needed here.")),
    }
}

pub fn refuse_existing(generated: Option<&str>) -> Outcome {
    match generated.filter(|path| fs::symlink_metadata(path).is_ok()) {
        Some(path) => Err(cannot("generate", path, "that file exists, and is never overwritten")),
        None => Ok(()),
    }
}

/// Each part has the id that it was imported by, if any.
pub fn write_generated(path: &str, parts: &[(Option<&str>, String)]) -> Outcome {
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

/// Also for a plan that failed: generated blocks often need mending, and tools look into failed plans.
fn keep(plan: &Plan, args: &Args) -> Outcome {
    if let Some(path) = args.value("generate-config-out") {
        let generated = plan.changes.iter().filter_map(|change| {
            let import = change.import.as_ref()?;
            let id = if let hectare_model::ImportSource::Id(id) = &import.source { Some(id.as_str()) } else { None };
            Some((id, import.generated_config.as_ref()?.trim_end().to_owned()))
        });
        write_generated(path, &generated.collect::<Vec<_>>())?;
    }
    let Some(path) = args.value("out") else { return Ok(()) };
    // A plan holds sensitive values in the clear.
    let file = || OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    planfile::write(plan).and_then(|bytes| file()?.write_all(&bytes)).map_err(|error| cannot("write", path, error))
}

fn next_step(args: &Args) -> String {
    match args.value("out") {
        Some(path) => format!(
            "\nSaved the plan to: {path}\n\nTo perform exactly these actions, run the following command to apply:\n    \
             hectare apply {}\n",
            shlex::try_quote(path).unwrap_or(path.into())
        ),
        None => "\nNote: This plan was not saved with -out, so an apply would plan again and may differ.\n".into(),
    }
}

fn selection(args: &Args, flag: &str) -> Outcome<Vec<Address>> {
    let place = format!("-{flag}");
    let mut addresses = args.values(flag).map(|text| address(text, &place)).collect::<Outcome<Vec<_>>>()?;
    for path in args.values(&format!("{flag}-file")) {
        let text = fs::read_to_string(path).map_err(|error| cannot("read", path, error))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let known = addresses.len();
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            addresses.push(address(line, &format!("{place}-file, on {path} line {number}"))?);
        }
        if flag == "target" && addresses.len() == known {
            return Err(cannot("use", path, "it names no address, and with no target everything would be planned"));
        }
    }
    Ok(addresses)
}

fn action(args: &Args) -> Outcome<Option<Address>> {
    let given = args.values("invoke").map(|text| address(text, "-invoke")).collect::<Outcome<Vec<Address>>>()?;
    match &given[..] {
        [] => Ok(None),
        [only] if only.resource.as_ref().is_some_and(|name| name.mode == Mode::Action) => Ok(Some(only.clone())),
        _ => Err(failed("Invalid value for -invoke", "It takes the address of one action, such as action.a.b.")),
    }
}
