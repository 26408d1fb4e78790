//! Which elements of two sequences belong together.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

/// An element's position before and after; one of them may be missing.
pub type Link = (Option<usize>, Option<usize>);

/// The table of a longest common subsequence grows with the product of the lengths.
const LARGEST_TABLE: usize = 1 << 22;

/// Lists of one length are compared place by place, unless every old element is still there somewhere.
pub fn as_lists<T: Hash + Eq>(before: &[T], after: &[T]) -> Vec<Link> {
    let present: HashSet<_> = after.iter().collect();
    match before.len() == after.len() && !before.iter().all(|element| present.contains(element)) {
        true => by_position(before.len(), after.len()),
        false => in_order(before, after),
    }
}

/// Links equal elements in order. Within each gap, what goes comes before what comes.
pub fn in_order<T: Hash + Eq>(before: &[T], after: &[T]) -> Vec<Link> {
    let small = before.len().saturating_mul(after.len()) <= LARGEST_TABLE;
    let common = if small { longest_common(before, after) } else { long_common(before, after) };
    let mut links = Vec::with_capacity(before.len().max(after.len()));
    let mut old = 0;
    let mut new = 0;
    for kept in common.into_iter().map(Some).chain([None]) {
        while old < before.len() && kept != Some(&before[old]) {
            links.push((Some(old), None));
            old += 1;
        }
        while new < after.len() && kept != Some(&after[new]) {
            links.push((None, Some(new)));
            new += 1;
        }
        if kept.is_some() {
            links.push((Some(old), Some(new)));
            (old, new) = (old + 1, new + 1);
        }
    }
    links
}

/// Links equal elements wherever they are: all that was there in its order, then what is new.
pub fn in_any_order<T: Hash + Eq>(before: &[T], after: &[T]) -> Vec<Link> {
    let mut unclaimed = HashMap::<&T, VecDeque<usize>>::new();
    for (at, element) in after.iter().enumerate() {
        unclaimed.entry(element).or_default().push_back(at);
    }
    let mut claim = |element| unclaimed.get_mut(element).and_then(VecDeque::pop_front);
    let mut links: Vec<Link> = before.iter().enumerate().map(|(at, element)| (Some(at), claim(element))).collect();
    let mut new: Vec<usize> = unclaimed.into_values().flatten().collect();
    new.sort_unstable();
    links.extend(new.into_iter().map(|at| (None, Some(at))));
    links
}

pub fn by_position(before: usize, after: usize) -> Vec<Link> {
    (0..before.max(after)).map(|at| ((at < before).then_some(at), (at < after).then_some(at))).collect()
}

fn longest_common<'a, T: Eq>(before: &'a [T], after: &[T]) -> Vec<&'a T> {
    let width = after.len() + 1;
    let mut lengths = vec![0u32; (before.len() + 1) * width];
    for (row, old) in before.iter().enumerate() {
        for (column, new) in after.iter().enumerate() {
            let corner = row * width + column;
            lengths[corner + width + 1] =
                if old == new { lengths[corner] + 1 } else { lengths[corner + 1].max(lengths[corner + width]) };
        }
    }
    let mut row = before.len();
    let mut column = after.len();
    let mut common = Vec::new();
    while row > 0 && column > 0 {
        if before[row - 1] == after[column - 1] {
            common.push(&before[row - 1]);
            (row, column) = (row - 1, column - 1);
        } else if lengths[(row - 1) * width + column] > lengths[row * width + column - 1] {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    common.reverse();
    common
}

/// The longest rising run among the links of equal elements: the best there is, unless elements repeat.
fn long_common<'a, T: Hash + Eq>(before: &'a [T], after: &[T]) -> Vec<&'a T> {
    let pairs: Vec<_> = in_any_order(before, after).into_iter().filter_map(|(old, new)| old.zip(new)).collect();
    let mut run_ends = Vec::<usize>::new();
    let mut previous = Vec::with_capacity(pairs.len());
    for (at, &(_, new)) in pairs.iter().enumerate() {
        let length = run_ends.partition_point(|&end| pairs[end].1 < new);
        previous.push(length.checked_sub(1).map(|shorter| run_ends[shorter]));
        match run_ends.get_mut(length) {
            Some(end) => *end = at,
            None => run_ends.push(at),
        }
    }
    let run = std::iter::successors(run_ends.last().copied(), |&at| previous[at]);
    let mut common: Vec<_> = run.map(|at| &before[pairs[at].0]).collect();
    common.reverse();
    common
}
