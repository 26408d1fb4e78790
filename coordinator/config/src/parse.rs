//! Parses the files of one folder, on several threads if there is enough text to pay for starting them.

use hectare_lang::{Body, Diagnostic, Diagnostics, FileId, Sources, parse_added};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::folder::Role;

const WORTH_THREADS: usize = 256 << 10;
/// The parser recurses as deep as brackets may nest.
const STACK_BYTES: usize = 64 << 20;

/// The bodies and the mistakes are in the order of the files.
pub(crate) fn parse_all(
    sources: &Sources,
    files: Vec<(Role, Result<FileId, Diagnostic>)>,
) -> (Vec<(Role, Body)>, Diagnostics) {
    let bytes: usize = files.iter().flat_map(|(_, added)| added).map(|file| sources.text(*file).len()).sum();
    let parse = |(role, added)| (role, parse_added(sources, added));
    let threads =
        (bytes > WORTH_THREADS && files.len() > 1).then(|| ThreadPoolBuilder::new().stack_size(STACK_BYTES).build());
    let parsed: Vec<_> = match threads {
        Some(Ok(threads)) => threads.install(|| files.into_par_iter().map(parse).collect()),
        _ => files.into_iter().map(parse).collect(),
    };
    let mut mistakes = Diagnostics::default();
    let mut bodies = Vec::new();
    for (role, (body, found)) in parsed {
        mistakes.extend(found);
        bodies.push((role, body));
    }
    (bodies, mistakes)
}
