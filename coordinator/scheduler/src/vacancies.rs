//! The workers that can take a task, the least busy first, so that choosing one does not look at them all.

use std::collections::BTreeSet;

use crate::{Serves, WorkerId};

/// By what they serve: there are few pools, and many workers.
#[derive(Default)]
pub struct Vacancies(Vec<(Serves, BTreeSet<(usize, WorkerId)>)>);

impl Vacancies {
    pub fn add(&mut self, serves: &Serves, running: usize, id: WorkerId) {
        match self.0.iter_mut().find(|(known, _)| known == serves) {
            Some((_, workers)) => drop(workers.insert((running, id))),
            None => self.0.push((serves.clone(), [(running, id)].into())),
        }
    }

    pub fn remove(&mut self, serves: &Serves, running: usize, id: WorkerId) {
        if let Some((_, workers)) = self.0.iter_mut().find(|(known, _)| known == serves) {
            workers.remove(&(running, id));
        }
    }

    pub fn of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = WorkerId> {
        self.0.iter().filter(|(serves, _)| serves.includes(pool)).flat_map(|(_, workers)| workers).map(|(_, id)| *id)
    }
}
