//! Notices when a provider is handed an absolute path into the submitter's folders, which a worker does not have.

use std::collections::BTreeSet;

use hectare_cluster::tree::Layout;
use hectare_lang::Diagnostic;
use hectare_model::{ConfigResource, Goal, PlanWork, Task, Work};
use hectare_value::Value;

pub struct Strays {
    layout: Layout,
    blocks: BTreeSet<ConfigResource>,
}

impl Strays {
    pub fn new(layout: Layout) -> Strays {
        Strays { layout, blocks: BTreeSet::new() }
    }

    pub fn inspect(&mut self, task: &Task) {
        let Some(call) = task.instance().filter(|_| !task.setup.release.provider.is_effect_free()) else { return };
        let config = match &call.work {
            Work::Plan(PlanWork { goal: Goal::Match(desired), .. }) => &desired.config,
            Work::Read { config } | Work::Open { config, .. } | Work::PlanAction { config } => config,
            _ => return,
        };
        if self.is_in(config) {
            self.blocks.insert(call.addr.config());
        }
    }

    pub fn warnings(&mut self) -> Vec<Diagnostic> {
        let warning = |block| {
            let detail =
                format!("{block} is given an absolute path on your machine, but its provider runs on a worker.");
            Diagnostic::warning("Path is not the worker's", detail).hint("start the path with path.module or path.root")
        };
        std::mem::take(&mut self.blocks).into_iter().map(warning).collect()
    }

    fn is_in(&self, value: &Value) -> bool {
        let value = value.unmark().0;
        value.as_str().is_some_and(|text| self.layout.is_above(text))
            || value.children().iter().any(|it| self.is_in(it))
    }
}
