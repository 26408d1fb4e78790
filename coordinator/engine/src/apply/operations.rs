//! Follows the plan's operation graph: says when a write or a destroy may start, and passes failures on.

use std::cell::Cell;

use hectare_model::{Action, Operation, Plan};
use rustc_hash::FxHashMap;

use crate::failure::{Attempt, Failed};
use crate::signal::Once;

pub struct Operations {
    nodes: Vec<Node>,
    by_operation: FxHashMap<Operation, usize>,
    /// By change: how many of its operations have yet to succeed.
    undone: Vec<Cell<u8>>,
}

#[derive(Default)]
struct Node {
    is_barrier: bool,
    waits_for: Cell<usize>,
    next: Vec<usize>,
    /// The length of the longest chain of operations that waits for it.
    urgency: u32,
    /// Whether all that it waits for succeeded.
    turn: Once<bool>,
}

impl Operations {
    /// None if the graph names something that is not there.
    pub fn new(plan: &Plan) -> Option<Operations> {
        let graph = &plan.order;
        let mut nodes: Vec<Node> =
            graph.nodes.iter().map(|it| Node { is_barrier: *it == Operation::Barrier, ..Node::default() }).collect();
        for &(from, to) in &graph.edges {
            *nodes.get_mut(to as usize)?.waits_for.get_mut() += 1;
            nodes.get_mut(from as usize)?.next.push(to as usize);
        }
        measure_urgency(&mut nodes);
        let count = |action: Action| u8::from(action.writes() || action == Action::Read) + u8::from(action.destroys());
        let operations = Operations {
            nodes,
            by_operation: graph.nodes.iter().copied().zip(0..).filter(|(it, _)| *it != Operation::Barrier).collect(),
            undone: plan.changes.iter().map(|change| Cell::new(count(change.action))).collect(),
        };
        let free: Vec<usize> =
            (0..operations.nodes.len()).filter(|node| operations.nodes[*node].waits_for.get() == 0).collect();
        operations.release(free, true);
        Some(operations)
    }

    pub async fn turn(&self, operation: Operation) -> Attempt<()> {
        match self.by_operation.get(&operation) {
            Some(node) if !*self.nodes[*node].turn.wait().await => Err(Failed),
            _ => Ok(()),
        }
    }

    pub fn urgency(&self, operation: Operation) -> u32 {
        self.by_operation.get(&operation).map_or(0, |node| self.nodes[*node].urgency)
    }

    pub fn finish<T>(&self, operation: Operation, result: Attempt<T>) -> Attempt<T> {
        if let (Ok(_), Operation::Write(change) | Operation::Destroy(change)) = (&result, operation) {
            let undone = &self.undone[change as usize];
            undone.set(undone.get().saturating_sub(1));
        }
        if let Some(node) = self.by_operation.get(&operation) {
            self.release(self.successors(*node, result.is_ok()), result.is_ok());
        }
        result
    }

    pub fn abandon_the_rest(&self) {
        self.nodes.iter().for_each(|node| node.turn.set(false));
    }

    /// The changes with an operation that has not succeeded.
    pub fn undone(&self) -> impl Iterator<Item = usize> {
        (0..self.undone.len()).filter(|change| self.undone[*change].get() > 0)
    }

    /// Gives these their turn. A barrier's turn is all there is to it.
    fn release(&self, mut nodes: Vec<usize>, succeeded: bool) {
        while let Some(id) = nodes.pop() {
            let node = &self.nodes[id];
            if node.turn.get().is_none() {
                node.turn.set(succeeded);
                if node.is_barrier {
                    nodes.extend(self.successors(id, succeeded));
                }
            }
        }
    }

    /// Those whose turn this decides: after a failure, all of them.
    fn successors(&self, id: usize, succeeded: bool) -> Vec<usize> {
        let is_decided = |next: &usize| {
            let waits_for = &self.nodes[*next].waits_for;
            waits_for.set(waits_for.get().saturating_sub(1));
            !succeeded || waits_for.get() == 0
        };
        self.nodes[id].next.iter().copied().filter(is_decided).collect()
    }
}

fn measure_urgency(nodes: &mut [Node]) {
    let mut waits_for: Vec<usize> = nodes.iter().map(|node| node.waits_for.get()).collect();
    let mut order: Vec<usize> = (0..nodes.len()).filter(|id| waits_for[*id] == 0).collect();
    let mut done = 0;
    while let Some(&id) = order.get(done) {
        for &next in &nodes[id].next {
            waits_for[next] -= 1;
            order.extend((waits_for[next] == 0).then_some(next));
        }
        done += 1;
    }
    for id in order.into_iter().rev() {
        let behind = nodes[id].next.iter().map(|next| nodes[*next].urgency + u32::from(!nodes[*next].is_barrier));
        nodes[id].urgency = behind.max().unwrap_or(0);
    }
}
