//! Turns each reference into an edge, and refuses those that can never be right.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{Condition, InstanceRef, ModuleId, Repetition};
use hectare_lang::schema::{Block, Nesting};
use hectare_lang::{BodyPlan, Diagnostic, Diagnostics, Expr, Severity, Span, Suggester, Traversal, TraversalStep};
use hectare_model::{ConfigResource, Key, Mode, ModulePath, ResourceName, TriggerEvent};
use hectare_value::{PathStep, Str};

use super::{CALLER, Graph, Kind, Name, Need, NodeId, Reference, ResourceNode, Subject, Via};
use crate::failure::Reports;

/// Returns the nodes that hold a wrong reference.
pub fn link(graph: &mut Graph, reports: &Reports) -> Vec<NodeId> {
    add_call_outputs(graph);
    let mut broken = Vec::new();
    let suggester = Suggester::default();
    for id in 0..graph.nodes.len() {
        let mut linker = Linker {
            graph,
            suggester: &suggester,
            id,
            needs: Vec::new(),
            mistakes: Diagnostics::default(),
            wrong_references: BTreeMap::new(),
            is_volatile: false,
        };
        linker.link_node();
        let Linker { mut needs, mut mistakes, wrong_references, is_volatile, .. } = linker;
        if let Kind::Provider(provider) = &mut graph.nodes[id].kind {
            provider.mistakes.extend(std::mem::take(&mut mistakes));
        }
        needs.sort_by(|a, b| (a.node, &a.key, &a.output, a.via).cmp(&(b.node, &b.key, &b.output, b.via)));
        needs.dedup_by(|b, a| a.node == b.node && a.key == b.key && a.output == b.output);
        if mistakes.has_errors() {
            broken.push(id);
        }
        reports.extend(mistakes.into_iter().map(|mistake| Diagnostic { context: graph.context(id), ..mistake }));
        for need in &needs {
            graph.nodes[need.node].watched.extend(need.key.clone());
        }
        graph.nodes[id].needs = needs;
        graph.nodes[id].is_volatile = is_volatile;
        graph.nodes[id].wrong_references = wrong_references;
    }
    link_imports(graph);
    for node in &mut graph.nodes {
        node.watched.sort();
        node.watched.dedup();
    }
    broken
}

fn add_call_outputs(graph: &mut Graph) {
    for expand in 0..graph.nodes.len() {
        let Kind::Expand(call, child) = &graph.nodes[expand].kind else { continue };
        let call = call.name.clone();
        let child = *child;
        let module = graph.nodes[expand].module;
        for name in graph.config.clone().modules[child].module.outputs.keys() {
            let Some(output) = graph.find(child, &Name::Output(name.clone())) else { continue };
            graph.add(module, Some(Name::CallOutput(call.clone(), name.clone())), Kind::CallOutput { expand, output });
        }
    }
}

fn link_imports(graph: &mut Graph) {
    for id in 0..graph.nodes.len() {
        let Kind::Import(import) = &graph.nodes[id].kind else { continue };
        let holder = graph.config.modules[graph.nodes[id].module].path.0.iter();
        let module = ModulePath(holder.chain(import.to.module.iter().map(|(name, _)| name)).cloned().collect());
        let need = Need { node: id, key: None, output: None, via: Via::Structure, span: Some(import.span) };
        if let Some(target) = graph.find_resource(&ConfigResource { module, resource: import.to.resource.clone() }) {
            graph.nodes[target].needs.push(need);
        }
    }
}

struct Linker<'a> {
    graph: &'a Graph,
    suggester: &'a Suggester,
    id: NodeId,
    needs: Vec<Need>,
    mistakes: Diagnostics,
    wrong_references: BTreeMap<Span, Vec<Diagnostic>>,
    is_volatile: bool,
}

/// Where an expression stands, which decides what it may refer to.
#[derive(Clone, Copy)]
struct Place<'a> {
    module: ModuleId,
    repetition: &'a Repetition,
    has_self: bool,
    via: Via,
}

impl<'a> Linker<'a> {
    fn link_node(&mut self) {
        let graph = self.graph;
        let module = self.graph.nodes[self.id].module;
        let plain = Place { module, repetition: &Repetition::Single, has_self: false, via: Via::Reference };
        if let Some((parent, call)) = graph.call_of(module) {
            self.need_named(parent, &Name::Expand(call.name.clone()), Via::Structure, Some(call.span));
        }
        match &graph.nodes[self.id].kind {
            Kind::Variable(variable) => {
                let Some((parent, call)) = graph.call_of(module) else { return };
                let argument = call.arguments.get(&variable.name).map(|argument| &argument.value);
                self.exprs(argument, Place { module: parent, repetition: &call.repetition, ..plain });
            }
            Kind::Validation(variable) => {
                self.need_named(module, &Name::Variable(variable.name.clone()), Via::Structure, None);
                self.conditions(&variable.validations, plain);
            }
            Kind::Local(local) => self.exprs([&local.value], plain),
            Kind::Output(output) => {
                self.exprs([&output.value], plain);
                self.conditions(&output.preconditions, plain);
                self.depends_on(&output.depends_on, plain);
            }
            Kind::Resource(resource) => self.link_resource(resource, plain),
            Kind::Triggers(resource) => self.link_triggers(*resource, plain),
            Kind::Provider(provider) => {
                let Some((block, body)) = &provider.block else { return };
                self.exprs(block.repetition.expr(), plain);
                self.body(body, Place { repetition: &block.repetition, ..plain });
            }
            Kind::Expand(call, _) => {
                self.exprs(call.repetition.expr(), plain);
                self.depends_on(&call.depends_on, plain);
                let keys = call.providers.iter().filter_map(|(_, reference)| reference.key.as_deref());
                self.exprs(keys, Place { repetition: &call.repetition, ..plain });
            }
            Kind::CallOutput { expand, output } => {
                self.need(*expand, Via::Structure, None);
                self.need(*output, Via::Inside, None);
            }
            Kind::Close { expand } => self.link_close(*expand),
            Kind::Check(check) => {
                self.conditions(&check.assertions, plain);
                if let Some(data) = &check.data {
                    self.need_named(module, &Name::Resource(data.clone()), Via::Structure, None);
                }
            }
            Kind::Import(import) => {
                self.exprs(import.repetition.expr(), plain);
                let (hectare_config::ImportBy::Id(source) | hectare_config::ImportBy::Identity(source)) =
                    &import.source;
                let keys = import.to.module.iter().filter_map(|(_, key)| key.as_ref()).chain(&import.to.key);
                self.exprs(keys.chain([source]), Place { repetition: &import.repetition, ..plain });
            }
        }
    }

    fn link_close(&mut self, expand: NodeId) {
        self.need(expand, Via::Structure, None);
        let Kind::Expand(_, child) = self.graph.nodes[expand].kind else { return };
        for &inner in &self.graph.modules[child].nodes {
            let kind = &self.graph.nodes[inner].kind;
            if !kind.runs_last() && !matches!(kind, Kind::CallOutput { .. } | Kind::Provider(_)) {
                self.need(inner, Via::Inside, None);
            }
        }
    }

    fn link_resource(&mut self, resource: &'a ResourceNode, plain: Place<'a>) {
        let block = &resource.block;
        let instance = Place { repetition: &block.repetition, ..plain };
        let with_self = Place { has_self: true, ..instance };
        self.need(resource.provider, Via::Structure, block.provider.span);
        self.exprs(block.repetition.expr(), plain);
        self.exprs(&block.lifecycle.prevent_destroy, plain);
        self.depends_on(&block.depends_on, plain);
        self.body(&resource.body, instance);
        if resource.uses_caller() {
            self.check_callers(resource);
        }
        self.exprs(
            block.provider.key.as_deref().into_iter().chain(&block.include_resource).chain(&block.limit),
            instance,
        );
        self.conditions(&block.preconditions, instance);
        self.conditions(&block.postconditions, with_self);
        for trigger in &block.lifecycle.replace_triggered_by {
            self.replace_trigger(trigger, instance);
        }
        for plan in &resource.provisioners {
            plan.connections.iter().chain([&plan.body]).for_each(|body| self.body(body, with_self));
        }
        for trigger in &block.lifecycle.action_triggers {
            if trigger
                .events
                .iter()
                .any(|event| matches!(event, TriggerEvent::BeforeCreate | TriggerEvent::BeforeUpdate))
            {
                for action in &trigger.actions {
                    self.instance_ref(action, Place { via: Via::Trigger, ..instance });
                }
            }
        }
    }

    /// What an action reads of `caller` must exist in each resource that triggers it.
    fn check_callers(&mut self, action: &ResourceNode) {
        let callers: Vec<_> = self.graph.callers_of(self.id).collect();
        action.body.traversals(&mut |traversal| {
            if traversal.root != CALLER {
                return;
            }
            if callers.is_empty() {
                let detail = format!("No action_trigger names {}, so it has no caller.", action.block.name);
                self.mistakes.push(Diagnostic::error("Invalid reference to \"caller\"", detail).at(traversal.span));
            }
            let mistakes = callers.iter().filter_map(|(caller, _)| check_steps(&caller.schema.block, &traversal.steps));
            self.mistakes.extend(mistakes.map(|mistake| mistake.at(traversal.span)));
        });
    }

    fn link_triggers(&mut self, id: NodeId, plain: Place<'a>) {
        self.need(id, Via::Structure, None);
        let Some(resource) = self.graph.resource(id) else { return };
        let instance = Place { repetition: &resource.block.repetition, via: Via::Trigger, ..plain };
        for trigger in &resource.block.lifecycle.action_triggers {
            self.exprs(&trigger.condition, instance);
            trigger.actions.iter().for_each(|action| self.instance_ref(action, instance));
        }
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, place: Place) {
        for expr in exprs {
            self.is_volatile |= expr.is_volatile();
            expr.traversals(&mut |traversal| self.traversal(traversal, place));
        }
    }

    fn body(&mut self, body: &BodyPlan, place: Place) {
        body.placed_traversals(&mut |traversal, dynamic| {
            let known = self.mistakes.len();
            self.traversal(traversal, place);
            if let Some(header) = dynamic.filter(|_| self.mistakes.len() > known) {
                let errors = self.mistakes.0.extract_if(known.., |mistake| mistake.is_error());
                self.wrong_references.entry(header).or_default().extend(errors);
            }
        });
    }

    fn conditions(&mut self, conditions: &[Condition], place: Place) {
        self.exprs(conditions.iter().flat_map(|rule| [&rule.condition, &rule.error_message]), place);
    }

    fn depends_on(&mut self, traversals: &[Traversal], place: Place) {
        for traversal in traversals {
            let into_resource = Reference::parse(traversal).is_ok_and(|reference| {
                matches!(reference.subject, Subject::Resource(_)) && !reference.split_index().1.is_empty()
            });
            if into_resource {
                let detail = "depends_on names a whole resource or instance, not an attribute of one.";
                self.mistakes.push(Diagnostic::error("Invalid depends_on reference", detail).at(traversal.span));
            } else {
                self.traversal(traversal, Place { via: Via::DependsOn, ..place });
            }
        }
    }

    /// As in Terraform, a wrong reference fails only a plan that has to follow it.
    fn replace_trigger(&mut self, trigger: &InstanceRef, place: Place) {
        self.exprs(&trigger.key, place);
        let known = self.mistakes.len();
        self.instance_ref(&InstanceRef { key: None, ..trigger.clone() }, place);
        if self.graph.resource(self.id).is_some_and(|own| own.block.name != trigger.resource) {
            for mistake in &mut self.mistakes.0[known..] {
                self.wrong_references.entry(trigger.span).or_default().push(mistake.clone());
                mistake.severity = Severity::Warning;
            }
        }
    }

    fn instance_ref(&mut self, reference: &InstanceRef, place: Place) {
        self.exprs(&reference.key, place);
        let found = self.declared(place.module, &reference.resource).and_then(|found| {
            let Some((id, resource)) = found else { return Ok(()) };
            if id == self.id {
                return Err(self_reference(&reference.resource));
            }
            self.need(id, place.via, Some(reference.span));
            check_path(&resource.schema.block, &reference.path.0).filter(Diagnostic::is_error).map_or(Ok(()), Err)
        });
        self.mistakes.extend(found.err().map(|mistake| mistake.at(reference.span)));
    }

    fn traversal(&mut self, traversal: &Traversal, place: Place) {
        let test_names = self.graph.nodes[self.id].kind.test_names();
        if self.graph.is_caller(self.id, traversal)
            || test_names.is_some_and(|names| names.contains_key(&traversal.root))
        {
            return;
        }
        let linked =
            Reference::parse(traversal).and_then(|reference| self.reference(&reference, place, traversal.span));
        self.mistakes.extend(linked.err().map(|mistake| mistake.or_at(traversal.span)));
    }

    fn reference(&mut self, reference: &Reference, place: Place, span: Span) -> Result<(), Diagnostic> {
        let module = &self.graph.config.modules[place.module].module;
        let misplaced = |name: &str, blocks: &str| {
            Err(Diagnostic::error(
                format!("Invalid reference to {name:?}"),
                format!("{name:?} can be used only {blocks}."),
            ))
        };
        match &reference.subject {
            Subject::Variable(name) => {
                // Only a variable's own rules see it before they have passed.
                let validated =
                    self.graph.find(place.module, &Name::Validation((*name).clone())).filter(|id| *id != self.id);
                let id = validated.or_else(|| self.graph.find(place.module, &Name::Variable((*name).clone())));
                let id = id.ok_or_else(|| self.undeclared_among("input variable", name, module.variables.keys()))?;
                self.need(id, place.via, Some(span));
            }
            Subject::Local(name) => {
                let id = self.graph.find(place.module, &Name::Local((*name).clone()));
                let id = id.ok_or_else(|| self.undeclared_among("local value", name, module.locals.keys()))?;
                self.need(id, place.via, Some(span));
            }
            Subject::Applying => self.is_volatile = true,
            Subject::Module(name) => self.module_reference(name, reference, place, span)?,
            Subject::Resource(name) => self.resource_reference(name, reference, place, span)?,
            Subject::CountIndex if !matches!(place.repetition, Repetition::Count(_)) => {
                return misplaced("count", "in a block that sets count");
            }
            Subject::EachKey | Subject::EachValue if !matches!(place.repetition, Repetition::ForEach(_)) => {
                return misplaced("each", "in a block that sets for_each");
            }
            Subject::Itself if !place.has_self => {
                return misplaced("self", "in provisioner, connection and postcondition blocks");
            }
            Subject::Itself => {
                let own = self.graph.resource(self.id);
                self.mistakes
                    .extend(own.and_then(|own| check_steps(&own.schema.block, reference.rest)).map(|d| d.at(span)));
            }
            _ => {}
        }
        Ok(())
    }

    fn module_reference(
        &mut self,
        name: &Str,
        reference: &Reference,
        place: Place,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let node = &self.graph.config.modules[place.module];
        let (Some(call), Some(&child)) = (node.module.calls.get(name), node.children.get(name)) else {
            return Err(self.undeclared_among("module", name, node.module.calls.keys()));
        };
        let output = self.graph.output_of(place.module, call, reference);
        let declared = reference.attribute().and_then(|name| self.graph.config.modules[child].module.outputs.get(name));
        if let Some(reason) = declared.filter(|_| output.is_some()).and_then(|output| output.deprecated.as_ref()) {
            self.mistakes.push(
                Diagnostic::warning("Deprecated value used", reason).at(span).of_kind(self.graph.deprecation_in(child)),
            );
        }
        match output {
            Some(output) => self.need(output, place.via, Some(span)),
            None => self.need_named(place.module, &Name::Close(name.clone()), place.via, Some(span)),
        }
        Ok(())
    }

    fn resource_reference(
        &mut self,
        name: &ResourceName,
        reference: &Reference,
        place: Place,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let Some((id, resource)) = self.declared(place.module, name)? else { return Ok(()) };
        self.check_visible(resource)?;
        let (index, rest) = reference.split_index();
        if id != self.id {
            let key = index.and_then(Key::from_value).filter(|_| matches!(name.mode, Mode::Managed | Mode::Data));
            let output = match rest {
                [TraversalStep::Attr(first), TraversalStep::Attr(name), ..] if first == "outputs" => Some(name.clone()),
                _ => None,
            };
            self.needs.push(Need { node: id, key, output, via: place.via, span: Some(span) });
        }
        let rest = match (&resource.block.repetition, index) {
            (Repetition::Count(_) | Repetition::ForEach(_), None) if !rest.is_empty() => {
                let example =
                    if matches!(resource.block.repetition, Repetition::Count(_)) { "count.index" } else { "each.key" };
                let detail = format!("{name} has many instances, so its attributes must be read from one of them.");
                return Err(
                    Diagnostic::error("Missing resource instance key", detail).hint(format!("use {name}[{example}]"))
                );
            }
            (Repetition::Single | Repetition::Enabled(_), Some(_)) => {
                let detail = format!("{name} sets neither count nor for_each, so it has no keys.");
                return Err(Diagnostic::error("Unexpected resource instance key", detail));
            }
            _ => rest,
        };
        if name.mode != Mode::List {
            self.mistakes.extend(check_steps(&resource.schema.block, rest).map(|mistake| mistake.at(span)));
        }
        let may_name_itself = place.has_self || place.via == Via::DependsOn;
        if id == self.id && !may_name_itself { Err(self_reference(name)) } else { Ok(()) }
    }

    /// None if its block is there but could not be compiled, which is reported already.
    fn declared(
        &mut self,
        module: ModuleId,
        name: &ResourceName,
    ) -> Result<Option<(NodeId, &'a ResourceNode)>, Diagnostic> {
        let graph = self.graph;
        let resources = &graph.config.modules[module].module.resources;
        if !resources.contains_key(name) {
            let text = name.to_string();
            let modes = [Mode::Data, Mode::Managed, Mode::Ephemeral, Mode::Action, Mode::List];
            let mut namesakes = modes.into_iter().map(|mode| ResourceName { mode, ..name.clone() });
            return Err(match namesakes.find(|other| resources.contains_key(other)) {
                Some(other) => undeclared("resource", &text).hint(format!("did you mean {other}?")),
                None => self.undeclared_among("resource", &text, resources.keys().map(ResourceName::to_string)),
            });
        }
        Ok(graph.find(module, &Name::Resource(name.clone())).and_then(|id| Some((id, graph.resource(id)?))))
    }

    fn undeclared_among(&self, kind: &str, name: &str, declared: impl Iterator<Item: AsRef<str>>) -> Diagnostic {
        self.suggester.suggest(undeclared(kind, name), name, declared)
    }

    fn check_visible(&self, resource: &ResourceNode) -> Result<(), Diagnostic> {
        let name = &resource.block.name;
        let in_check = |check: &Str| matches!(&self.graph.nodes[self.id].kind, Kind::Check(own) if own.name == *check);
        match &resource.block.check {
            Some(check)
                if !in_check(check)
                    && !self.graph.resource(self.id).is_some_and(|own| Arc::ptr_eq(&own.block, &resource.block)) =>
            {
                let detail = format!("{name} can be used only inside check {check:?}.");
                Err(Diagnostic::error("Reference to scoped resource", detail))
            }
            _ if name.mode == Mode::Action => {
                Err(Diagnostic::error("Invalid reference", format!("{name} can be named only in an action_trigger.")))
            }
            _ => Ok(()),
        }
    }

    fn need_named(&mut self, module: ModuleId, name: &Name, via: Via, span: Option<Span>) {
        if let Some(id) = self.graph.find(module, name) {
            self.need(id, via, span);
        }
    }

    fn need(&mut self, node: NodeId, via: Via, span: Option<Span>) {
        self.needs.push(Need { node, key: None, output: None, via, span });
    }
}

impl Graph {
    /// The one output that a reference to a module call is about, if it names one.
    pub fn output_of(
        &self,
        module: ModuleId,
        call: &hectare_config::ModuleCall,
        reference: &Reference,
    ) -> Option<NodeId> {
        let is_repeated = matches!(call.repetition, Repetition::Count(_) | Repetition::ForEach(_));
        let name = reference.attribute().filter(|_| is_repeated == reference.split_index().0.is_some())?;
        self.find(module, &Name::CallOutput(call.name.clone(), name.clone()))
    }
}

fn undeclared(kind: &str, name: &str) -> Diagnostic {
    Diagnostic::error(format!("Reference to undeclared {kind}"), format!("This module declares no {kind} {name:?}."))
}

fn self_reference(name: &ResourceName) -> Diagnostic {
    Diagnostic::error("Self-referential block", format!("The configuration of {name} may not refer to itself."))
}

fn check_steps(schema: &Block, steps: &[TraversalStep]) -> Option<Diagnostic> {
    let step = |step: &TraversalStep| match step {
        TraversalStep::Attr(name) => PathStep::Attr(name.clone()),
        TraversalStep::Index(index) => PathStep::Element(index.clone()),
    };
    check_path(schema, &steps.iter().map(step).collect::<Vec<_>>())
}

/// What the schema alone shows to be wrong with, or deprecated in, a path into a block.
pub(super) fn check_path(schema: &Block, steps: &[PathStep]) -> Option<Diagnostic> {
    let [PathStep::Attr(name), rest @ ..] = steps else { return None };
    if let Some(attribute) = schema.attributes.get(name) {
        let detail = || format!("The attribute {name:?} is deprecated. See the provider's documentation.");
        return attribute.deprecated.then(|| Diagnostic::warning("Deprecated attribute", detail()));
    }
    let Some(nested) = schema.blocks.get(name) else {
        let detail = format!("This object has no argument, nested block or exported attribute named {name:?}.");
        let names = schema.attributes.keys().chain(schema.blocks.keys());
        return Some(Diagnostic::error("Unsupported attribute", detail).suggest(name, names));
    };
    match (nested.nesting, rest) {
        (Nesting::Single | Nesting::Group, _) => check_path(&nested.block, rest),
        (_, []) => None,
        (Nesting::Set, _) => {
            let detail = format!("The {name:?} blocks are a set, and the elements of a set have no keys.");
            Some(Diagnostic::error("Cannot index a set value", detail).hint("use a for expression, or one()"))
        }
        (Nesting::List, [PathStep::Attr(_), ..]) => {
            let detail = format!("The {name:?} blocks are a list, so one must be chosen by its index.");
            Some(Diagnostic::error("Invalid operation", detail).hint(format!("use {name}[0]")))
        }
        (_, [_, rest @ ..]) => check_path(&nested.block, rest),
    }
}
