//! A tree in memory, in which paths resolve as they would on a disk that held nothing else.

use std::collections::BTreeMap;
use std::io;

use hectare_proto::cluster::Entry;
use hectare_proto::cluster::entry::Kind;

use super::{Layout, is_within};

const MOST_LINKS: usize = 40;

pub struct Listing {
    pub layout: Layout,
    entries: BTreeMap<String, Kind>,
}

impl Listing {
    pub fn new(layout: Layout) -> Listing {
        Listing { layout, entries: BTreeMap::new() }
    }

    pub fn change(&mut self, changes: &[Entry]) {
        for Entry { path, kind } in changes {
            match kind {
                Some(kind) => self.entries.insert(path.clone(), kind.clone()),
                None => self.entries.remove(path),
            };
        }
    }

    /// Parents come before what they hold.
    pub fn entries(&self) -> Vec<Entry> {
        self.entries.iter().map(|(path, kind)| Entry { path: path.clone(), kind: Some(kind.clone()) }).collect()
    }

    pub fn contains(&self, path: &str) -> bool {
        self.entries.contains_key(path)
    }

    /// The file or directory that a path leads to, from the root module's folder and through links, with its own path.
    pub fn resolve(&self, path: &str) -> io::Result<(&str, &Kind)> {
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut here = if path.starts_with('/') { String::new() } else { self.layout.root.clone() };
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            let parent = here.len();
            match name {
                "" | "." => continue,
                ".." => here.truncate(here.rfind('/').unwrap_or(0)),
                _ => here.extend(["/", name]),
            }
            if let Some(Kind::Link(target)) = self.entries.get(&here).filter(|_| name != "..") {
                links += 1;
                if links > MOST_LINKS {
                    return Err(io::Error::other("too many levels of symbolic links"));
                }
                here.truncate(if target.starts_with('/') { 0 } else { parent });
                ahead.extend(target.rsplit('/'));
            }
        }
        match self.entries.get_key_value(&here) {
            Some((path, kind)) => Ok((path, kind)),
            None if self.layout.area_of(&here).is_some() => Err(io::ErrorKind::NotFound.into()),
            // Not "no such file": `fileexists` would then answer false for a file that the submitter has.
            None => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "on a cluster, only the root module's folder and those of its modules can be read",
            )),
        }
    }

    /// The files at any depth below a directory, relative to it. Links to files count; links to directories do not.
    pub fn files_below(&self, directory: &str) -> io::Result<Vec<String>> {
        let (directory, _) = self.resolve(directory)?;
        let below = self.entries.range(format!("{directory}/")..).take_while(|(path, _)| is_within(path, directory));
        let files = below.filter(|(path, kind)| match kind {
            Kind::Link(_) => matches!(self.resolve(path), Ok((_, Kind::File(_)))),
            other => matches!(other, Kind::File(_)),
        });
        Ok(files.map(|(path, _)| path[directory.len() + 1..].to_owned()).collect())
    }
}
