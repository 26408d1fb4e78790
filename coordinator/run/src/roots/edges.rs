//! The order of many roots, which never has a cycle.

use std::collections::{BTreeSet, HashMap, VecDeque};

/// For each root, the positions of those that come before it.
#[derive(Clone, Default)]
pub struct Edges(Vec<BTreeSet<usize>>);

impl Edges {
    pub fn none(roots: usize) -> Edges {
        Edges(vec![BTreeSet::new(); roots])
    }

    pub fn before(&self, root: usize) -> impl Iterator<Item = usize> {
        self.0[root].iter().copied()
    }

    pub fn after(&self, root: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |later| self.0[*later].contains(&root))
    }

    /// An edge that would close a cycle is not added. The error has that cycle, from `root` back to itself.
    pub fn add(&mut self, root: usize, earlier: usize) -> Result<(), Vec<usize>> {
        if root == earlier || self.0[root].contains(&earlier) {
            return Ok(());
        }
        let mut reached_from = HashMap::from([(earlier, root)]);
        let mut ahead = VecDeque::from([earlier]);
        while let Some(next) = ahead.pop_front() {
            if next == root {
                let way = std::iter::successors(Some(reached_from[&root]), |it| {
                    Some(reached_from[it]).filter(|it| *it != root)
                });
                let mut cycle = Vec::from_iter([root].into_iter().chain(way).chain([root]));
                cycle.reverse();
                return Err(cycle);
            }
            for further in self.before(next) {
                reached_from.entry(further).or_insert_with(|| {
                    ahead.push_back(further);
                    next
                });
            }
        }
        self.0[root].insert(earlier);
        Ok(())
    }

    /// For each root, how many come directly before it.
    pub fn counts(&self) -> Vec<usize> {
        self.0.iter().map(BTreeSet::len).collect()
    }

    pub fn reversed(&self) -> Edges {
        let mut reversed = Edges::none(self.0.len());
        for (root, earlier) in self.0.iter().enumerate() {
            earlier.iter().for_each(|earlier| _ = reversed.0[*earlier].insert(root));
        }
        reversed
    }

    /// All roots, each after those that come before it.
    pub fn in_order(&self) -> Vec<usize> {
        let after = self.reversed();
        let mut missing = self.counts();
        let mut order = Vec::from_iter((0..missing.len()).filter(|root| missing[*root] == 0));
        let mut position = 0;
        while let Some(root) = order.get(position).copied() {
            for later in after.before(root) {
                missing[later] -= 1;
                order.extend((missing[later] == 0).then_some(later));
            }
            position += 1;
        }
        order
    }
}

pub fn describe_cycle<'a>(cycle: &[usize], name: impl Fn(usize) -> &'a str) -> String {
    let path = Vec::from_iter(cycle.iter().map(|root| name(*root))).join(" -> ");
    format!("These roots form a cycle, in which each needs the next: {path}")
}
