//! The cells of a module call: its instances, one output over them, and its whole value.

use std::rc::Rc;

use hectare_config::{ModuleCall, ModuleId, Output, Repetition};
use hectare_value::{Type, Value, convert};

use super::frame::Siblings;
use super::{Detail, Flags, Frame, Sealed, Site};
use crate::failure::{Attempt, Failed};
use crate::graph::{Kind, NodeId, Via};

pub async fn expand(site: &Site<'_>, call: &ModuleCall, child: ModuleId) -> Attempt<Sealed> {
    let graph = site.graph();
    let expansion = site.expand(&call.repetition, graph.modules[child].nodes.len().max(1)).await?;
    let cache = site.frame.siblings.cache.clone();
    let siblings =
        Rc::new(Siblings { awaits_change: site.awaits_change(Via::DependsOn), cache, ..Siblings::default() });
    let frames =
        expansion.instances.iter().map(|repeat| site.frame.child(graph, child, repeat.clone(), siblings.clone()));
    let frames = frames.collect();
    let flags = Flags { deferred: !expansion.is_known(), ..Flags::default() };
    Ok(Sealed { value: Value::null(), flags, detail: Detail::Frames(Box::new(expansion), frames) })
}

pub async fn output(site: &Site<'_>, expand: NodeId, output: NodeId) -> Attempt<Sealed> {
    gather(site, expand, &[output]).await
}

pub async fn close(site: &Site<'_>, expand: NodeId) -> Attempt<Sealed> {
    let needs = site.node().into_iter().flat_map(|node| &node.needs);
    let inside: Vec<NodeId> = needs.filter(|need| need.via == Via::Inside).map(|need| need.node).collect();
    let sealed = gather(site, expand, &inside).await?;
    Ok(Sealed { value: as_collection(site, expand, sealed.value), ..sealed })
}

/// The instances of a module whose outputs all have exact types are a list or a map, not a tuple or an object.
fn as_collection(site: &Site, expand: NodeId, value: Value) -> Value {
    let Kind::Expand(call, child) = &site.graph().nodes[expand].kind else { return value };
    let exact =
        |output: &Output| output.constraint.as_ref().map(|it| it.ty.without_optional()).filter(|ty| !ty.has_dynamic());
    let outputs = site.graph().config.modules[*child].module.outputs.iter();
    let attributes: Option<Vec<_>> = outputs.map(|(name, output)| Some((name.clone(), exact(output)?))).collect();
    let ty = match (attributes, &call.repetition) {
        (Some(attributes), Repetition::Count(_)) => Type::list(Type::object(attributes)),
        (Some(attributes), Repetition::ForEach(_)) => Type::map(Type::object(attributes)),
        _ => return value,
    };
    convert(&value, &ty).unwrap_or(value)
}

/// Waits for `inside` in each instance of the call, and gives the outputs among them.
async fn gather(site: &Site<'_>, expand: NodeId, inside: &[NodeId]) -> Attempt<Sealed> {
    let call = site.sealed(expand).ok_or(Failed)?;

    let mut flags = Flags::default();
    let mut values = Vec::with_capacity(call.frames().len());
    for frame in call.frames() {
        values.push(outputs(site, frame, inside, &mut flags).await?);
    }
    Ok(Sealed { value: call.expansion().ok_or(Failed)?.assemble(values), flags, detail: Detail::None })
}

async fn outputs(site: &Site<'_>, frame: &Frame, inside: &[NodeId], flags: &mut Flags) -> Attempt<Value> {
    let mut outputs = Vec::new();
    for node in inside.iter().map(|id| &site.graph().nodes[*id]) {
        let sealed = frame.cell(node).ok_or(Failed)?.sealed.wait().await.as_ref().map_err(|_| Failed)?;
        *flags = flags.and(sealed.flags.downstream());
        if let Kind::Output(output) = &node.kind {
            // As in the peers, validation does not rely on a constant that a module happens to give.
            let is_hidden = site.walk.is_validating() && !sealed.value.contains_marks();
            outputs.push((output.name.clone(), if is_hidden { Value::dynamic() } else { sealed.value.clone() }));
        }
    }
    Ok(Value::object(outputs))
}
