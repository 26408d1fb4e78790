//! What can be wrong with `moved` blocks, and which `removed` block speaks for a resource.

use std::rc::Rc;

use hectare_config::{Config, Moved, Removed};
use hectare_lang::Diagnostic;
use hectare_model::{Address, ConfigResource, Key, ModuleInstance, ModulePath, ModuleStep};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Graph, Name};
use crate::walk::{Frame, Walk};

/// The mistakes that show without a state.
pub fn check_refactoring(config: &Config) -> Vec<Diagnostic> {
    let mut mistakes = Vec::new();
    for node in &config.modules {
        check_moves(&node.module.moves, &mut mistakes);
    }
    mistakes
}

fn check_moves(moves: &[Moved], mistakes: &mut Vec<Diagnostic>) {
    let mut by_source = FxHashMap::default();
    let mut by_target = FxHashMap::default();
    for moved in moves {
        let from = &moved.from;
        let to = &moved.to;
        let mut refuse =
            |summary: &str, detail: String| mistakes.push(Diagnostic::error(summary, detail).at(moved.span));
        if from == to {
            refuse("Redundant move statement", format!("This moves {from} to where it already is."));
            continue;
        }
        let level = is_instance_level(moved);
        if let Some(other) = by_source.insert((from, level), moved).filter(|other| other.to != *to) {
            refuse("Ambiguous move statements", format!("{from} cannot move both to {} and to {to}.", other.to));
        }
        if let Some(other) = by_target.insert((to, level), moved).filter(|other| other.from != *from) {
            refuse("Ambiguous move statements", format!("{} and {from} cannot both move to {to}.", other.from));
        }
    }
    let mut cleared = FxHashSet::default();
    for first in moves.iter().filter(|moved| moved.from != moved.to) {
        let mut chain = FxHashSet::default();
        let mut next = Some(first);
        while let Some(moved) = next.filter(|moved| !cleared.contains(&std::ptr::from_ref(*moved))) {
            if !chain.insert(std::ptr::from_ref(moved)) {
                let detail = format!("Following the moves from {} leads back to it.", moved.from);
                mistakes.push(Diagnostic::error("Cyclic dependency in move statements", detail).at(moved.span));
                break;
            }
            next = by_source.get(&(&moved.to, is_instance_level(moved))).copied();
        }
        cleared.extend(chain);
    }
}

/// With a key at either end, an end without one means the instance that has none, and not all instances.
fn is_instance_level(moved: &Moved) -> bool {
    [&moved.from, &moved.to].into_iter().any(|end| match end.resource {
        Some(_) => end.key != Key::None,
        None => end.module.0.last().is_some_and(|step| step.key != Key::None),
    })
}

/// A move away from something that is still declared would only have it made again.
pub fn check_sources_are_gone(walk: &Walk) {
    let config = &walk.job.graph.config;
    if config.modules.iter().all(|node| node.module.moves.is_empty()) {
        return;
    }
    for frame in walk.root.descendants() {
        for moved in config.modules[frame.module]
            .module
            .moves
            .iter()
            .filter(|moved| source_exists(walk, &frame, moved) == Some(true))
        {
            let detail = format!("This moves {} away, but it is still declared.", moved.from);
            let mistake = Diagnostic::error("Moved object still exists", detail).at(moved.span);
            walk.job.reports.add(mistake.hint(format!("declare it as {} instead", moved.to)));
        }
    }
}

fn source_exists(walk: &Walk, holder: &Rc<Frame>, moved: &Moved) -> Option<bool> {
    let graph = walk.job.graph;
    let cell = |frame: &'_ Rc<Frame>, name: Name| graph.find(frame.module, &name).map(|id| &graph.nodes[id]);
    let (steps, name, key) = match (&moved.from.resource, moved.from.module.0.split_last()) {
        (Some(resource), _) => (&moved.from.module.0[..], Name::Resource(resource.clone()), &moved.from.key),
        (None, Some((last, outer))) => (outer, Name::Expand(last.name.clone()), &last.key),
        (None, None) => return None,
    };
    let mut frame = holder;
    for step in steps {
        frame = frame.sealed(cell(frame, Name::Expand(step.name.clone()))?)?.frame(&step.key)?;
    }
    let expansion = frame.sealed(cell(frame, name)?)?.expansion()?;
    Some(!is_instance_level(moved) || expansion.position(key).is_some())
}

/// The `removed` block for a resource itself, or else for the innermost module around it.
pub fn removal<'a>(graph: &'a Graph, block: &ConfigResource) -> Option<&'a Removed> {
    let names = &block.module.0[..];
    let find = |base: usize, end: usize, resource| {
        let holder = &graph.modules[graph.config.find(&ModulePath(names[..base].into()))?];
        let steps = names[base..end].iter().map(|name| ModuleStep { name: name.clone(), key: Key::None });
        let from = Address { module: ModuleInstance(steps.collect()), resource, key: Key::None };
        holder.removals.get(&from).map(|removal| &**removal)
    };
    let own = (0..=names.len()).find_map(|base| find(base, names.len(), Some(block.resource.clone())));
    own.or_else(|| (1..=names.len()).rev().find_map(|end| (0..end).find_map(|base| find(base, end, None))))
}
