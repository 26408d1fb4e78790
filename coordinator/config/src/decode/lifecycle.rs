//! The `lifecycle` block of a resource.

use hectare_lang::{AddressStep, Attribute, Block, BodyReader, Expr, Span, TraversalStep, evaluate_constant};
use hectare_model::{Mode, OnFailure, ResourceName, TriggerEvent};
use hectare_value::{Path, PathStep, Value};

use super::Decoder;
use super::arguments::is_empty_list;
use crate::{ActionTrigger, InstanceRef, Lifecycle, Resource};

const EVENTS: [(&str, TriggerEvent); 6] = [
    ("before_create", TriggerEvent::BeforeCreate),
    ("after_create", TriggerEvent::AfterCreate),
    ("before_update", TriggerEvent::BeforeUpdate),
    ("after_update", TriggerEvent::AfterUpdate),
    ("before_destroy", TriggerEvent::BeforeDestroy),
    ("after_destroy", TriggerEvent::AfterDestroy),
];

impl Decoder<'_> {
    /// Returns the `enabled` argument.
    pub(super) fn lifecycle(&mut self, block: &Block, resource: &mut Resource) -> Option<Expr> {
        let mut reader = BodyReader::new(&block.body);
        resource.preconditions = self.conditions(&mut reader, "precondition");
        resource.postconditions = self.conditions(&mut reader, "postcondition");
        if resource.name.mode == Mode::Managed {
            resource.lifecycle = self.managed_lifecycle(&mut reader);
        }
        let enabled = reader.attribute("enabled").map(|enabled| enabled.expr.clone());
        reader.finish(&mut self.diagnostics);
        enabled
    }

    fn managed_lifecycle(&mut self, reader: &mut BodyReader) -> Lifecycle {
        let ignored = reader.attribute("ignore_changes");
        Lifecycle {
            create_before_destroy: self.flag(reader.attribute("create_before_destroy")).unwrap_or(false),
            prevent_destroy: reader.attribute("prevent_destroy").and_then(|given| self.prevent_destroy(given)),
            skip_destroy: self.flag(reader.attribute("destroy")) == Some(false),
            ignore_all_changes: ignored.is_some_and(is_all),
            ignore_changes: self.list(ignored.filter(|ignored| !is_all(ignored)), Self::ignored_path),
            replace_triggered_by: self.list(reader.attribute("replace_triggered_by"), Self::replace_trigger),
            action_triggers: reader.blocks("action_trigger", &[]).iter().map(|b| self.action_trigger(b)).collect(),
        }
    }

    fn prevent_destroy(&mut self, given: &Attribute) -> Option<Expr> {
        let is_constant = evaluate_constant(&given.expr).is_ok() && given.expr.root_names().is_empty();
        (!is_constant || self.flag(Some(given))?).then(|| given.expr.clone())
    }

    fn ignored_path(&mut self, expr: &Expr) -> Option<(Path, Span)> {
        if expr.as_string() == Some("*") {
            return self.refuse(expr.span(), "Invalid ignore_changes wildcard", "Write `ignore_changes = all`.");
        }
        let traversal = self.traversal(expr)?;
        let steps = traversal.steps.into_iter().map(|step| match step {
            TraversalStep::Attr(name) => Some(PathStep::Attr(name)),
            TraversalStep::Index(key) => index_step(&key),
        });
        match std::iter::once(Some(PathStep::Attr(traversal.root))).chain(steps).collect() {
            Some(steps) => Some((Path(steps), expr.span())),
            None => self.refuse(expr.span(), "Invalid index", "A key is a string or a whole number."),
        }
    }

    fn replace_trigger(&mut self, expr: &Expr) -> Option<InstanceRef> {
        let mut found = self.instance_ref(expr).filter(|found| found.resource.mode == Mode::Managed);
        let mut is_plain = true;
        if let Some(key) = found.as_ref().and_then(|found| found.key.as_ref()) {
            key.traversals(&mut |used| is_plain &= ["count.index", "each.key"].contains(&used.to_string().as_str()));
        }
        let detail = "Only managed resources, their attributes, count.index and each.key may be used here.";
        found
            .take_if(|_| is_plain)
            .or_else(|| self.refuse(expr.span(), "Invalid reference in replace_triggered_by", detail))
    }

    fn action_trigger(&mut self, block: &Block) -> ActionTrigger {
        let mut reader = BodyReader::new(&block.body);
        let events = reader.required("events");
        let actions = reader.required("actions");
        let choices = [OnFailure::Halt, OnFailure::Continue, OnFailure::Taint].map(|it| (it.as_str(), it));
        let on_failure = reader.attribute("on_failure").and_then(|given| self.keyword(&given.expr, &choices));
        let trigger = ActionTrigger {
            on_failure: on_failure.unwrap_or_default(),
            span: block.header,
            events: self.list(events, |decoder, event| decoder.keyword(event, &EVENTS)),
            condition: reader.attribute("condition").map(|condition| condition.expr.clone()),
            actions: self.list(actions, Self::action_ref),
        };
        reader.finish(&mut self.diagnostics);
        for list in events.into_iter().chain(actions).filter(|list| is_empty_list(list)) {
            self.error(list.expr.span(), &format!("No {} specified", list.name), "At least one is required.");
        }
        if let Some(events) = events
            && (1..trigger.events.len()).any(|at| trigger.events[..at].contains(&trigger.events[at]))
        {
            self.error(events.expr.span(), "Duplicate event", "Each event may be listed once.");
        }
        trigger
    }

    fn action_ref(&mut self, expr: &Expr) -> Option<InstanceRef> {
        let found =
            self.instance_ref(expr).filter(|found| found.resource.mode == Mode::Action && found.path.0.is_empty());
        let detail = "An action of this module is required here, such as action.TYPE.NAME.";
        found.or_else(|| self.refuse(expr.span(), "Invalid action reference", detail))
    }

    fn instance_ref(&mut self, expr: &Expr) -> Option<InstanceRef> {
        let mut steps = address_steps(expr)?;
        let (resource, key) = take_resource(&mut steps)?;
        let path = steps.map(|step| match step {
            AddressStep::Attr(name) => Some(PathStep::Attr(name)),
            AddressStep::Index(key) => index_step(&evaluate_constant(&key).ok()?),
        });
        Some(InstanceRef { span: expr.span(), resource, key, path: Path(path.collect::<Option<_>>()?) })
    }
}

pub(super) fn is_all(ignore_changes: &Attribute) -> bool {
    ignore_changes.expr.as_keyword().is_some_and(|word| word == "all")
}

fn index_step(key: &Value) -> Option<PathStep> {
    match key {
        Value::String(name) => Some(PathStep::Key(name.clone())),
        other => other.as_number()?.to_i64().map(PathStep::Index),
    }
}

pub(super) type Steps = std::iter::Peekable<std::vec::IntoIter<AddressStep>>;

/// The steps of an address whose keys may be expressions, its first name included.
pub(super) fn address_steps(expr: &Expr) -> Option<Steps> {
    let (root, mut steps) = expr.as_address()?;
    steps.insert(0, AddressStep::Attr(root));
    Some(steps.into_iter().peekable())
}

/// Takes `[MODE.]TYPE.NAME[KEY]` from the front.
pub(super) fn take_resource(steps: &mut Steps) -> Option<(ResourceName, Option<Expr>)> {
    let first = take_name(steps)?;
    let (mode, type_name) = match Mode::from_prefix(&first) {
        Some(mode) => (mode, take_name(steps)?),
        None if ["var", "local", "module", "count", "each", "self", "path", "terraform"].contains(&&*first) => {
            return None;
        }
        None => (Mode::Managed, first),
    };
    Some((ResourceName { mode, type_name, name: take_name(steps)? }, take_key(steps)))
}

pub(super) fn take_name(steps: &mut Steps) -> Option<hectare_value::Str> {
    match steps.next_if(|step| matches!(step, AddressStep::Attr(_)))? {
        AddressStep::Attr(name) => Some(name),
        AddressStep::Index(_) => None,
    }
}

pub(super) fn take_key(steps: &mut Steps) -> Option<Expr> {
    match steps.next_if(|step| matches!(step, AddressStep::Index(_)))? {
        AddressStep::Index(key) => Some(key),
        AddressStep::Attr(_) => None,
    }
}
