//! A plan as text: drift, the legend, each change with its reason, the totals and the outputs.

mod parts;
mod since;
mod summary;

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use hectare_lang::schema::Block;
use hectare_model::Exposed;
use hectare_model::*;
use hectare_value::{Marks, PathStep, Value, quote};

pub use self::parts::{Kind, Part, parts};
pub use self::since::since_note;
use super::diff::{self, Diff, Edit, Printer, Symbol};
use super::numbers::Seconds;
use super::{BOLD, CYAN, Colour, GREEN, GREY, RED, YELLOW, put};

const RULE: &str = "─────────────────────────────────────────────────────────────────────────────";

pub fn write(plan: &Plan, colour: Colour, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page::new(plan, colour, out);
    for invocation in &plan.invocations {
        if let Some(trigger) = &invocation.trigger {
            page.triggered.entry(&trigger.resource).or_default().push((trigger, invocation));
        }
    }
    page.whole()?;
    page.flush()
}

pub fn rule(colour: Colour) -> String {
    format!("\n{}\n", colour.paint(GREY, RULE))
}

/// How many objects a plan would change.
pub fn totals(plan: &Plan) -> Tally {
    let mut tally = Tally { invoked: plan.invocations.len() as u64, ..Tally::default() };
    for change in plan.changes.iter().filter(|change| change.addr.resource.mode == Mode::Managed) {
        tally.imported += u64::from(change.import.is_some());
        tally.added += u64::from(change.action == Action::Create || change.action.is_replace());
        tally.changed += u64::from(change.action == Action::Update);
        tally.destroyed += u64::from(change.action.destroys());
        tally.forgotten += u64::from(change.action.forgets());
    }
    tally
}

/// `1 to add, 0 to change, 0 to destroy.`
pub fn summary(tally: &Tally) -> String {
    let Tally { added, changed, destroyed, imported, forgotten, invoked } = *tally;
    let [imports, forgets, actions] =
        [(imported, "", " to import, "), (forgotten, ", ", " to forget"), (invoked, " Actions: ", " to invoke.")]
            .map(|(count, before, after)| if count > 0 { format!("{before}{count}{after}") } else { String::new() });
    format!("{imports}{added} to add, {changed} to change, {destroyed} to destroy{forgets}.{actions}")
}

/// What `-refresh=changed` left unread.
pub fn trust_note(plan: &Plan) -> Option<String> {
    let count = plan.trusted;
    let objects = if plan.trusted == 1 { "object" } else { "objects" };
    let age = match plan.oldest_trusted_reading.map(|time| Duration::from_secs(plan.timestamp.saturating_sub(time))) {
        _ if count == 0 => String::new(),
        Some(age) => format!("\nThe oldest reading that it trusted is at most {} old.", Seconds(age)),
        None => "\nIt is not known how old their readings are.".into(),
    };
    (plan.inputs.options.refresh == Refresh::Changed)
        .then(|| format!("Took {count} {objects} on trust: -refresh=changed does not look for drift in them.{age}"))
}

/// Each entry of the plan's drift, without colours.
pub fn drift_texts(plan: &Plan) -> Vec<String> {
    let mut unused = io::sink();
    let mut page = Page::new(plan, Colour::Off, &mut unused);
    let text = |change: &Change| {
        page.difference(change, &change.after);
        std::mem::take(&mut page.printer.text)
    };
    plan.drift.iter().map(text).collect()
}

/// Dropping a data source from the state is no change to speak of.
pub fn is_reported(change: &Change) -> bool {
    change.addr.resource.mode == Mode::Managed || change.action != Action::Delete
}

pub fn is_shown(change: &Change) -> bool {
    is_reported(change) && (change.action != Action::NoOp || change.previous_addr.is_some() || change.import.is_some())
}

struct Page<'a> {
    plan: &'a Plan,
    colour: Colour,
    triggered: HashMap<&'a InstanceAddr, Vec<(&'a Trigger, &'a Invocation)>>,
    exposed: Exposed,
    printer: Printer,
    out: &'a mut dyn Write,
}

impl<'a> Page<'a> {
    fn new(plan: &'a Plan, colour: Colour, out: &'a mut dyn Write) -> Page<'a> {
        let exposed = Exposed::new(plan.exposed_secrets.clone());
        Page { plan, colour, triggered: HashMap::new(), exposed, printer: Printer::for_changes(colour), out }
    }

    fn whole(&mut self) -> io::Result<()> {
        let plan = self.plan;
        let changes: Vec<_> = plan.changes.iter().filter(|change| is_shown(change)).collect();
        self.say(&summary::of(&changes, self.colour));
        let acts = !changes.is_empty() || !plan.invocations.is_empty();
        let outputs_change = plan.outputs.iter().any(|output| output.action != Action::NoOp);
        let refreshes = plan.inputs.options.mode == PlanMode::RefreshOnly;
        let drifted = (acts || outputs_change || refreshes) && self.drift()?;
        if drifted && (acts || outputs_change) {
            self.say(&rule(self.colour));
        }
        self.deferred()?;
        if acts {
            self.changes(&changes)?;
        }
        if outputs_change {
            self.outputs();
        }
        if outputs_change && !acts && !plan.errored {
            self.say("\nYou can apply this plan to save these new output values to the state, without changing any\n");
            self.say("real infrastructure.\n");
        }
        if !(acts || outputs_change || drifted) && plan.deferred.is_empty() {
            self.no_changes();
        }
        for note in [trust_note(plan), since_note(plan)].into_iter().flatten() {
            put!(self.printer.text, "\n{note}\n");
        }
        Ok(())
    }

    fn no_changes(&mut self) {
        let (style, start, headline, detail) = match self.plan.inputs.options.mode {
            _ if self.plan.errored => {
                (RED, "Planning failed.", "Hectare encountered an error while generating this plan.", "")
            }
            PlanMode::Normal if self.plan.since.is_some() => {
                (GREEN, "No changes.", "This branch has no change of its own to apply.", "")
            }
            PlanMode::Normal if self.plan.trusted > 0 => {
                (GREEN, "No changes.", "The state matches the configuration.", "")
            }
            PlanMode::Normal => (
                GREEN,
                "No changes.",
                "Your infrastructure matches the configuration.",
                "\nHectare has compared your real infrastructure against your configuration and found no\n\
                 differences, so no changes are needed.\n",
            ),
            PlanMode::RefreshOnly => (
                GREEN,
                "No changes.",
                "Your infrastructure still matches the configuration.",
                "\nThe real remote objects still match the result of your most recent changes.\n",
            ),
            PlanMode::Destroy => (
                GREEN,
                "No changes.",
                "No objects need to be destroyed.",
                "\nEither no objects were created yet, or they were already deleted outside of Hectare.\n",
            ),
        };
        let start = self.colour.paint(style.bold(), start);
        let headline = self.colour.paint(BOLD, headline);
        put!(self.printer.text, "\n{start} {headline}\n{detail}");
    }

    /// Outside a refresh-only plan, only drift that may have caused a change is shown.
    fn drift(&mut self) -> io::Result<bool> {
        let plan = self.plan;
        let refreshes = plan.inputs.options.mode == PlanMode::RefreshOnly;
        let mut relevant = HashMap::<_, Vec<&[PathStep]>>::new();
        for (addr, path) in &plan.relevant_attributes {
            relevant.entry(addr).or_default().push(&path.0);
        }
        let mut shown = false;
        for change in &plan.drift {
            let after = match relevant.get(&change.addr) {
                _ if refreshes => change.after.clone(),
                Some(paths) => diff::restrict(&change.before, &change.after, paths),
                None => continue,
            };
            if diff_of(plan, change, [&change.before, &after]).edit == Edit::Keep
                && !(refreshes && change.previous_addr.is_some())
            {
                continue;
            }
            if !std::mem::replace(&mut shown, true) {
                let note = self.colour.paint(CYAN.bold(), "Note:");
                let text = "Objects have changed outside of Hectare";
                put!(self.printer.text, "\n{note} {}\n\n", self.colour.paint(BOLD, text));
                self.say("These changes were made since the last apply, and may have affected this plan:\n");
            }
            self.drifted(change, &after)?;
        }
        match (shown, refreshes) {
            (false, _) => {}
            (true, true) => self.say(
                "\nThis is a refresh-only plan, so nothing will be done to undo these. If you expected them, apply\n\
                 this plan to record the new values in the state without changing any remote object.\n",
            ),
            (true, false) => self.say(
                "\nUnless you have made equivalent changes to your configuration, or ignored the attributes with\n\
                 ignore_changes, the following plan may include actions to undo or respond to these changes.\n",
            ),
        }
        Ok(shown)
    }

    fn drifted(&mut self, change: &Change, after: &Value) -> io::Result<()> {
        match change.action {
            Action::NoOp => self.heading(change),
            Action::Delete => self.title(&subject(change), "has been deleted"),
            _ => self.title(&subject(change), "has changed"),
        }
        if change.action != Action::NoOp {
            self.notes(change);
        }
        self.body(change, after)
    }

    fn deferred(&mut self) -> io::Result<()> {
        let plan = self.plan;
        if plan.deferred.is_empty() {
            return Ok(());
        }
        let note = self.colour.paint(CYAN.bold(), "Note:");
        put!(self.printer.text, "\n{note} This is a partial plan; these are left for a later one:\n");
        plan.deferred.iter().try_for_each(|deferred| self.deferred_change(deferred))?;
        self.say(&rule(self.colour));
        Ok(())
    }

    fn deferred_change(&mut self, DeferredChange { reason, change }: &DeferredChange) -> io::Result<()> {
        self.title(&subject(change), "was deferred");
        self.note(match reason {
            DeferralReason::InstanceCountUnknown => "because the number of resource instances is unknown",
            DeferralReason::ResourceConfigUnknown => "because the resource configuration is unknown",
            DeferralReason::ProviderConfigUnknown => "because the provider configuration is unknown",
            DeferralReason::AbsentPrereq => "because a prerequisite for this resource has not yet been created",
            DeferralReason::DeferredPrereq => "because a prerequisite for this resource is deferred",
            DeferralReason::InDoubt => "because a create was sent and never answered; run `hectare recover`",
            DeferralReason::BeingCreated => "because another run is creating it now",
        });
        self.body(change, &change.after)
    }

    fn changes(&mut self, changes: &[&Change]) -> io::Result<()> {
        let plan = self.plan;
        self.legend(changes);
        self.say(match plan.errored {
            true => "\nHectare planned the following actions, but then encountered a problem:\n",
            false => "\nHectare will perform the following actions:\n",
        });
        for change in changes {
            self.change(change)?;
            self.triggered_actions(change);
        }
        put!(self.printer.text, "\n{} {}\n", self.colour.paint(BOLD, "Plan:"), summary(&totals(plan)));
        for invocation in plan.invocations.iter().filter(|invocation| invocation.trigger.is_none()) {
            self.title(&invocation.addr.to_string(), "will be invoked");
            self.invocation(invocation);
        }
        Ok(())
    }

    fn change(&mut self, change: &Change) -> io::Result<()> {
        self.mark_undoing(change);
        self.heading(change);
        let kept = if change.action == Action::Forget { &change.before } else { &change.after };
        self.body(change, kept)
    }

    fn legend(&mut self, changes: &[&Change]) {
        let meanings = [
            (Action::Create, "create"),
            (Action::Update, "update in-place"),
            (Action::Delete, "destroy"),
            (Action::DeleteThenCreate, "destroy and then create replacement"),
            (Action::CreateThenDelete, "create replacement and then destroy"),
            (Action::ForgetThenCreate, "forget and then create replacement"),
            (Action::Read, "read (data resources)"),
            (Action::Forget, "forget"),
        ];
        let used = meanings.into_iter().filter(|(action, _)| changes.iter().any(|change| change.action == *action));
        for (at, (action, meaning)) in used.enumerate() {
            if at == 0 {
                self.say("\nHectare used the selected providers to generate the following execution plan. Resource\n");
                self.say("actions are indicated with the following symbols:\n");
            }
            self.printer.symbol(symbol(action));
            put!(self.printer.text, "{meaning}\n");
        }
    }

    fn heading(&mut self, change: &Change) {
        let grave = |word| self.colour.paint(RED.bold(), word);
        let verdict = match (change.action, change.reason, &change.previous_addr) {
            (Action::NoOp, _, Some(previous)) => {
                let verdict = format!("has moved to {}", self.colour.paint(BOLD, subject(change)));
                return self.title(&previous.to_string(), &verdict);
            }
            (Action::NoOp, ..) if change.import.is_none() => "is unchanged".into(),
            (Action::NoOp, ..) => "will be imported".into(),
            (Action::Create, ..) => "will be created".into(),
            (Action::Read, ..) => "will be read during apply".into(),
            (Action::Update, ..) => "will be updated in-place".into(),
            (Action::Delete, ..) => format!("will be {}", grave("destroyed")),
            (Action::Forget, ..) => format!("will be removed from the state but {}", grave("will not be destroyed")),
            (_, Some(Reason::ReplaceBecauseTainted), _) => format!("is tainted, so must be {}", grave("replaced")),
            (_, Some(Reason::ReplaceByRequest), _) => format!("will be {}, as requested", grave("replaced")),
            (_, Some(Reason::ReplaceByTriggers), _) => {
                format!("will be {} due to changes in replace_triggered_by", grave("replaced"))
            }
            _ => format!("must be {}", grave("replaced")),
        };
        self.title(&subject(change), &verdict);
        if let Some(reason) = change.reason.and_then(|reason| explain(reason, change)) {
            self.note(&reason);
        }
        if change.action == Action::ForgetThenCreate {
            self.note("the old object will be removed from the state, but will not be destroyed");
        }
        if change.deposed.is_some() {
            self.note("left over from a partially-failed replacement of this instance");
        }
        self.notes(change);
    }

    /// It stands above the change and at the margin, so that the change itself reads as in the peers.
    fn mark_undoing(&mut self, change: &Change) {
        let undoings = &self.plan.undoings;
        let undone = undoings.binary_search_by(|undoing| undoing.addr.cmp(&change.addr)).ok();
        if let Some(position) = undone.filter(|_| change.deposed.is_none()) {
            let mark = format!("For {}, this undoes {}:", change.addr, undoings[position].author);
            put!(self.printer.text, "\n{}", self.colour.paint(YELLOW, &mark));
        }
    }

    fn notes(&mut self, change: &Change) {
        if let Some(previous) = &change.previous_addr {
            self.note(&format!("moved from {previous}"));
        }
        let Some(import) = &change.import else { return };
        match &import.source {
            _ if change.action == Action::NoOp => {}
            ImportSource::Id(id) if !self.exposed.is_in(id) => self.note(&format!("imported from {}", quote(id))),
            _ => self.note("will be imported first"),
        }
        if import.generated_config.is_some() {
            self.note("config will be generated");
        }
        if change.action.destroys() {
            let warning = self.colour.paint(YELLOW, "Warning: this will destroy the imported resource");
            put!(self.printer.text, "  # {warning}\n");
        }
    }

    fn body(&mut self, change: &Change, after: &Value) -> io::Result<()> {
        self.difference(change, after);
        self.flush()
    }

    fn difference(&mut self, change: &Change, after: &Value) {
        let sides = self.exposed.hide_in_objects(&change.provider.provider, [&change.before, after]);
        let diff = &diff_of(self.plan, change, sides.each_ref());
        self.printer.symbol(symbol(change.action));
        self.say(&opening(&change.addr.resource));
        match change.import {
            Some(_) => self.printer.all_parts(diff, 0),
            None => self.printer.changed_parts(diff, 0),
        }
        self.say("\n");
    }

    fn triggered_actions(&mut self, change: &Change) {
        use TriggerEvent::{BeforeCreate, BeforeDestroy, BeforeUpdate};
        let Some(mut triggered) = self.triggered.remove(&change.addr) else { return };
        triggered.sort_by_key(|(trigger, _)| (trigger.block_index, trigger.list_index));
        let (before, after): (Vec<_>, Vec<_>) = triggered
            .into_iter()
            .partition(|(trigger, _)| matches!(trigger.event, BeforeCreate | BeforeUpdate | BeforeDestroy));
        for (when, invocations) in [("before", before), ("after", after)] {
            if !invocations.is_empty() {
                put!(self.printer.text, "\n    # Actions to be invoked {when} this change in order:\n");
            }
            invocations.into_iter().for_each(|(_, invocation)| self.invocation(invocation));
        }
    }

    fn invocation(&mut self, invocation: &Invocation) {
        put!(self.printer.text, "    {}{{\n", opening(&invocation.addr.resource));
        if let Some(schema) = self.plan.schemas.resource(&invocation.provider.provider, &invocation.addr.resource)
            && !invocation.config.is_null()
        {
            let mut plain = Printer::for_state(self.colour);
            let nothing = Value::null();
            let [config] = self.exposed.hide([&invocation.config]);
            plain.all_parts(&diff::of_block(&schema.block, &nothing, &config, &[]), 2);
            put!(self.printer.text, "        config {}\n", plain.text);
        }
        self.say("    }\n");
    }

    fn outputs(&mut self) {
        let outputs = &self.plan.outputs;
        let mut changed: Vec<_> = outputs.iter().filter(|output| output.action != Action::NoOp).collect();
        changed.sort_by_key(|output| &output.name);
        let width = outputs.iter().map(|output| output.name.len()).max().unwrap_or(0);
        self.say("\nChanges to Outputs:\n");
        for output in changed {
            let marks = (output.before.marks() | output.after.marks()) & Marks::SENSITIVE;
            let side = |value: &Value| (!value.is_null()).then(|| value.with_marks(marks));
            let [before, after] = self.exposed.hide([&output.before, &output.after]).each_ref().map(side);
            let diff = diff::of_untyped(before.as_ref(), after.as_ref());
            if diff.edit != Edit::Keep {
                self.printer.symbol(Symbol::Edit(diff.edit));
                put!(self.printer.text, "{:width$} = ", output.name.as_str());
                self.printer.changed_parts(&diff, 0);
                self.say("\n");
            }
        }
    }

    fn title(&mut self, subject: &str, verdict: &str) {
        put!(self.printer.text, "\n{} {verdict}\n", self.colour.paint(BOLD, format_args!("  # {subject}")));
    }

    fn note(&mut self, note: &str) {
        put!(self.printer.text, "  # ({note})\n");
    }

    fn say(&mut self, text: &str) {
        self.printer.text.push_str(text);
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(self.printer.text.as_bytes())?;
        self.printer.text.clear();
        Ok(())
    }
}

fn diff_of<'a>(plan: &'a Plan, change: &'a Change, [before, after]: [&'a Value; 2]) -> Diff<'a> {
    let schema: Option<&Block> =
        plan.schemas.resource(&change.provider.provider, &change.addr.resource).map(|it| &*it.block);
    match schema {
        Some(schema) => diff::of_block(schema, before, after, &change.replace_paths),
        None => diff::of_untyped(Some(before), Some(after)),
    }
}

/// `resource "a" "b" `.
pub(super) fn opening(resource: &ResourceName) -> String {
    format!("{} \"{}\" \"{}\" ", resource.mode.keyword(), resource.type_name, resource.name)
}

fn subject(change: &Change) -> String {
    match &change.deposed {
        Some(key) => format!("{} (deposed object {key})", change.addr),
        None => change.addr.to_string(),
    }
}

fn symbol(action: Action) -> Symbol {
    match action {
        Action::NoOp => Symbol::Edit(Edit::Keep),
        Action::Create => Symbol::Edit(Edit::Add),
        Action::Update => Symbol::Edit(Edit::Change),
        Action::Delete => Symbol::Edit(Edit::Remove),
        Action::Read => Symbol::Read,
        Action::DeleteThenCreate => Symbol::DeleteThenCreate,
        Action::CreateThenDelete => Symbol::CreateThenDelete,
        Action::Forget => Symbol::Forget,
        Action::ForgetThenCreate => Symbol::ForgetThenCreate,
    }
}

fn explain(reason: Reason, change: &Change) -> Option<String> {
    let InstanceAddr { module, resource, key } = &change.addr;
    Some(match (reason, key) {
        (Reason::ForgotBecauseOfConfig, _) => "because its block has destroy = false".into(),
        (Reason::ForgotBecauseOfState, _) => "because its block had destroy = false".into(),
        _ if change.action == Action::Forget => return None,
        (Reason::DeleteBecauseNoResourceConfig, _) => format!("because {resource} is not in configuration"),
        (Reason::DeleteBecauseNoModule, _) => format!("because {module} is not in configuration"),
        (Reason::DeleteBecauseNoMoveTarget, _) => {
            let previous = change.previous_addr.as_ref()?;
            format!("because {previous} was moved to {}, which is not in configuration", change.addr)
        }
        (Reason::DeleteBecauseWrongRepetition, Key::Int(_)) => "because resource does not use count".into(),
        (Reason::DeleteBecauseWrongRepetition, Key::Str(_)) => "because resource does not use for_each".into(),
        (Reason::DeleteBecauseWrongRepetition, _) => "because resource uses count or for_each".into(),
        (Reason::DeleteBecauseCountIndex, _) => format!("because index {key} is out of range for count"),
        (Reason::DeleteBecauseEachKey, _) => format!("because key {key} is not in for_each map"),
        (Reason::DeleteBecauseEnabledFalse, _) => "because enabled is false".into(),
        (Reason::ReadBecauseConfigUnknown, _) => "config refers to values not yet known".into(),
        (Reason::ReadBecauseDependencyPending, _) => "depends on a resource or a module with changes pending".into(),
        (Reason::ReadBecauseCheckNested, _) => "config will be reloaded to verify a check block".into(),
        _ => return None,
    })
}
