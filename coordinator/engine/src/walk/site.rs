//! One cell at work: where its expressions are evaluated and its mistakes are reported.

use std::rc::Rc;

use hectare_lang::{BodyPlan, Diagnostic, DiagnosticKind, Memo, Severity};
use hectare_model::{Finding, InstanceAddr, Key, Mode, ResourceName};
use hectare_value::Value;

use super::{Flags, Frame, Repeat, Scope, Sealed, Walk};
use crate::failure::{Attempt, Failed, diagnose};
use crate::graph::{Graph, Kind, Need, Node, NodeId, Via};

pub struct Site<'a> {
    pub walk: &'a Walk<'a>,
    pub frame: Rc<Frame>,
    /// None for an object whose block is gone, and in the console.
    id: Option<NodeId>,
    pub upstream: Flags,
    /// For an action, the instance that triggers it.
    pub caller: Option<Value>,
    memo: Memo,
}

impl<'a> Site<'a> {
    pub fn new(walk: &'a Walk<'a>, frame: Rc<Frame>, id: impl Into<Option<NodeId>>, upstream: Flags) -> Site<'a> {
        Site { walk, frame, id: id.into(), upstream, caller: None, memo: Memo::default() }
    }

    /// For an object that the configuration may no longer have.
    pub fn detached(walk: &'a Walk<'a>, addr: &InstanceAddr) -> Site<'a> {
        let graph = walk.job.graph;
        let block = addr.config();
        let frame = Frame::bare(graph.config.find(&block.module).unwrap_or(0), addr.module.clone());
        Site::new(walk, Rc::new(frame), graph.find_resource(&block), Flags::default())
    }

    /// The site of an action, for one instance that triggers it. Nothing that was evaluated for another is kept.
    pub fn called_by(&self, caller: Value) -> Site<'a> {
        Site { caller: Some(caller), ..Site::new(self.walk, self.frame.clone(), self.id, self.upstream) }
    }

    pub fn graph(&self) -> &'a Graph {
        self.walk.job.graph
    }

    pub fn id(&self) -> Option<NodeId> {
        self.id
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.id.map(|id| &self.graph().nodes[id])
    }

    pub fn urgency(&self) -> u32 {
        self.node().map_or(0, |node| node.urgency)
    }

    pub fn scope<'b>(&'b self, repeat: &'b Repeat) -> Scope<'b> {
        Scope::new(self, self.frame.clone(), repeat, &self.memo)
    }

    /// Where the arguments of the call that made `callee` are evaluated.
    pub fn call_scope<'b>(&'b self, callee: &'b Frame) -> Attempt<Scope<'b>> {
        Ok(Scope::new(self, callee.parent.upgrade().ok_or(Failed)?, &callee.repeat, &callee.siblings.memo))
    }

    pub fn addr(&self, resource: &ResourceName, key: &Key) -> InstanceAddr {
        InstanceAddr { module: self.frame.addr.clone(), resource: resource.clone(), key: key.clone() }
    }

    /// Another cell of this module instance.
    pub fn sealed(&self, id: NodeId) -> Option<&Sealed> {
        let node = &self.graph().nodes[id];
        self.frame.sealed(node).filter(|_| node.module == self.frame.module)
    }

    /// Whether this block names, or has `depends_on`, a resource with a change to make. A value that merely passes
    /// through a local or an output does not count.
    pub fn awaits_change(&self, least: Via) -> bool {
        let pending = |need: &Need| {
            self.sealed(need.node).is_some_and(|sealed| match &self.graph().nodes[need.node].kind {
                Kind::Resource(resource) => resource.addr.resource.mode == Mode::Managed && sealed.flags.changes,
                Kind::Close { .. } | Kind::CallOutput { .. } => {
                    need.via == Via::DependsOn && sealed.flags.upstream_changes
                }
                _ => false,
            })
        };
        let needs = self.node().into_iter().flat_map(|node| &node.needs);
        self.frame.siblings.awaits_change || needs.filter(|need| need.via <= least).any(pending)
    }

    pub fn report(&self, key: &Key, mut diagnostic: Diagnostic) {
        if let Some(id) = self.id {
            let graph = self.graph();
            diagnostic.span = diagnostic.span.or(graph.span(id));
            diagnostic.context = diagnostic.context.or_else(|| graph.context(id));
            if !self.walk.is_validating() {
                diagnostic.address = diagnostic.address.or_else(|| self.instance_name(id, key));
                // A check must never stop a run, so its data source can only warn.
                if let Some(check) = graph
                    .resource(id)
                    .and_then(|resource| resource.block.check.as_ref())
                    .filter(|_| diagnostic.is_error())
                {
                    self.fail_check(check, diagnostic.to_string());
                    diagnostic.severity = Severity::Warning;
                    diagnostic.kind = DiagnosticKind::CheckFailed;
                }
            }
        }
        self.walk.job.reports.add(diagnostic);
    }

    pub fn fail(&self, key: &Key, diagnostic: Diagnostic) -> Failed {
        self.report(key, diagnostic);
        Failed
    }

    /// Reports what a provider found, each at the argument that it is about.
    pub fn report_findings(&self, key: &Key, body: Option<&BodyPlan>, findings: Vec<Finding>) -> Attempt<()> {
        let has_errors = findings.iter().any(Finding::is_error);
        for finding in findings {
            let span = body.zip(finding.path.as_ref()).and_then(|(body, path)| body.span_of(path));
            self.report(key, diagnose(finding).at(span));
        }
        if has_errors { Err(Failed) } else { Ok(()) }
    }

    /// The same for an object, which may have no block to name it.
    pub fn report_findings_of(&self, addr: &InstanceAddr, findings: Vec<Finding>) -> Attempt<()> {
        let has_errors = findings.iter().any(Finding::is_error);
        findings.into_iter().for_each(|finding| self.report(&addr.key, diagnose(finding).address(addr)));
        if has_errors { Err(Failed) } else { Ok(()) }
    }

    /// None where the block's place says all.
    fn instance_name(&self, id: NodeId, key: &Key) -> Option<String> {
        let graph = self.graph();
        let module = &self.frame.addr;
        match module.is_root() {
            true if graph.resource(id).is_none() && *key == Key::None => None,
            true => Some(format!("{}{key}", graph.local_name(id))),
            false => Some(format!("{module}.{}{key}", graph.local_name(id))),
        }
    }
}
