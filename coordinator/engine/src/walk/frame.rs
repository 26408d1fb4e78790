//! One instance of a module, and its cells.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use hectare_config::ModuleId;
use hectare_lang::{Cache, Memo};
use hectare_model::{Key, ModuleInstance, ProviderSetup};
use hectare_value::Value;
use rustc_hash::FxHashMap;

use super::{Expansion, Repeat};
use crate::failure::{Attempt, Failed};
use crate::graph::{Graph, Node, NodeId};
use crate::signal::Once;

pub struct Frame {
    pub module: ModuleId,
    pub addr: ModuleInstance,
    pub parent: Weak<Frame>,
    /// What `count` and `each` are in the arguments of its call.
    pub repeat: Repeat,
    pub siblings: Rc<Siblings>,
    cells: Box<[Cell]>,
}

/// What all instances of one call share.
#[derive(Default)]
pub struct Siblings {
    /// For the call's arguments.
    pub memo: Memo,
    /// Each variable's last argument and what it was converted to, since most instances are given the same.
    pub conversions: RefCell<FxHashMap<NodeId, (Value, Value)>>,
    /// This call, or one above it, has `depends_on` something that will change.
    pub awaits_change: bool,
    /// Every call gets this from its caller, so a walk has only one.
    pub cache: Rc<Cache>,
}

pub struct Cell {
    pub sealed: Once<Attempt<Sealed>>,
    /// One for each of the node's watched keys; none inside if the whole cell must be waited for after all.
    instances: Box<[Once<Attempt<Option<Value>>>]>,
}

pub struct Sealed {
    pub value: Value,
    pub flags: Flags,
    pub detail: Detail,
}

pub enum Detail {
    None,
    /// A module call's instances, in the order of their keys.
    Frames(Box<Expansion>, Vec<Rc<Frame>>),
    /// In validation, what a call gives a variable. Only the variable's own rules see it.
    Argument(Value),
    Provider(BTreeMap<Key, Arc<ProviderSetup>>),
    /// A resource's instances, each with its place among the plan's changes if it has one.
    Instances(Arc<Expansion>, Vec<Option<usize>>),
}

#[derive(Clone, Copy, Default)]
pub struct Flags {
    /// This is a managed resource with a change to make.
    pub changes: bool,
    /// And one of its instances is updated or replaced.
    pub updates: bool,
    /// Something that it rests on has a change to make.
    pub upstream_changes: bool,
    /// It, or something that it rests on, is left for a later plan.
    pub deferred: bool,
}

impl Frame {
    pub fn root(graph: &Graph) -> Rc<Frame> {
        Rc::new(Frame { cells: cells(graph, 0), ..Frame::bare(0, ModuleInstance::default()) })
    }

    pub fn child(
        self: &Rc<Self>,
        graph: &Graph,
        module: ModuleId,
        repeat: Repeat,
        siblings: Rc<Siblings>,
    ) -> Rc<Frame> {
        let name = graph.config.modules[module].path.0.last().cloned().unwrap_or_default();
        let addr = self.addr.child(name, repeat.key.clone());
        Rc::new(Frame { module, addr, parent: Rc::downgrade(self), repeat, siblings, cells: cells(graph, module) })
    }

    /// For an instance that the configuration may no longer have. Nothing in it can be referred to.
    pub fn bare(module: ModuleId, addr: ModuleInstance) -> Frame {
        Frame {
            module,
            addr,
            parent: Weak::new(),
            repeat: Repeat::SINGLE,
            siblings: Rc::default(),
            cells: Box::default(),
        }
    }

    pub fn is_bare(&self) -> bool {
        self.cells.is_empty()
    }

    /// This frame, or the one above it that is an instance of `module`.
    pub fn ancestor(self: &Rc<Self>, module: ModuleId) -> Option<Rc<Frame>> {
        let mut frame = self.clone();
        while frame.module != module {
            frame = frame.parent.upgrade()?;
        }
        Some(frame)
    }

    pub fn cell(&self, node: &Node) -> Option<&Cell> {
        self.cells.get(node.slot)
    }

    /// None if the cell failed, or was not selected.
    pub fn sealed(&self, node: &Node) -> Option<&Sealed> {
        self.cell(node)?.sealed.get()?.as_ref().ok()
    }

    /// It stands for instances whose keys are not known.
    pub fn is_stand_in(&self) -> bool {
        self.addr.0.iter().any(|step| step.key == Key::Unknown)
    }

    /// This frame and all below it.
    pub fn descendants(self: &Rc<Self>) -> Vec<Rc<Frame>> {
        let mut frames = vec![self.clone()];
        let mut next = 0;
        while let Some(frame) = frames.get(next).cloned() {
            let sealed = frame.cells.iter().filter_map(|cell| cell.sealed.get()?.as_ref().ok());
            frames.extend(sealed.flat_map(Sealed::frames).cloned());
            next += 1;
        }
        frames
    }
}

fn cells(graph: &Graph, module: ModuleId) -> Box<[Cell]> {
    let cell = |node: &NodeId| Cell {
        sealed: Once::default(),
        instances: graph.nodes[*node].watched.iter().map(|_| Once::default()).collect(),
    };
    graph.modules[module].nodes.iter().map(cell).collect()
}

impl Cell {
    pub fn instance(&self, node: &Node, key: &Key) -> Option<&Once<Attempt<Option<Value>>>> {
        self.instances.get(node.watched.binary_search(key).ok()?)
    }

    pub fn seal(&self, sealed: Attempt<Sealed>) {
        for instance in &self.instances {
            instance.set(sealed.as_ref().map(|_| None).map_err(|_| Failed));
        }
        self.sealed.set(sealed);
    }
}

impl Sealed {
    pub fn of(value: Value) -> Sealed {
        Sealed { value, flags: Flags::default(), detail: Detail::None }
    }

    pub fn empty() -> Sealed {
        Sealed::of(Value::null())
    }

    pub fn expansion(&self) -> Option<&Expansion> {
        match &self.detail {
            Detail::Frames(expansion, _) => Some(expansion),
            Detail::Instances(expansion, _) => Some(expansion),
            Detail::None | Detail::Argument(_) | Detail::Provider(_) => None,
        }
    }

    pub fn frames(&self) -> &[Rc<Frame>] {
        match &self.detail {
            Detail::Frames(_, frames) => frames,
            _ => &[],
        }
    }

    pub fn frame(&self, key: &Key) -> Option<&Rc<Frame>> {
        self.frames().get(self.expansion()?.position(key)?)
    }

    /// Each instance that has a change, with that change's place in the plan.
    pub fn changes(&self) -> impl Iterator<Item = (&Repeat, usize)> {
        let (instances, changes) = match &self.detail {
            Detail::Instances(expansion, changes) => (&expansion.instances[..], &changes[..]),
            _ => Default::default(),
        };
        instances.iter().zip(changes).filter_map(|(repeat, change)| Some((repeat, (*change)?)))
    }

    pub fn change(&self, key: &Key) -> Option<usize> {
        let Detail::Instances(expansion, changes) = &self.detail else { return None };
        *changes.get(expansion.position(key)?)?
    }
}

impl Flags {
    pub fn and(self, other: Flags) -> Flags {
        Flags {
            changes: self.changes || other.changes,
            updates: self.updates || other.updates,
            upstream_changes: self.upstream_changes || other.upstream_changes,
            deferred: self.deferred || other.deferred,
        }
    }

    /// What a cell that needs this one inherits.
    pub fn downstream(self) -> Flags {
        Flags { upstream_changes: self.changes || self.upstream_changes, deferred: self.deferred, ..Flags::default() }
    }
}
