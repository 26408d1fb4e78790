//! Turns what the walk has listed into inventories, and reads the files that the index does not have. All of it blocks.

use std::borrow::Cow;
use std::fs;
use std::io;
use std::path::Path;

use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::withheld::{Reason, Shape};
use hectare_proto::cluster::{Entry, Inventory, Withheld};
use prost::Message;
use rustc_hash::FxHashMap;
use rustix::fs::{FileType, stat};

use super::index::{Child, HashedFile, Record};
use super::rules::{Rules, Verdict};
use super::secrets::has_secret_content;
use super::walk::{Folder, Listed, Node};
use crate::disk::{self, Stamp};
use crate::inventory::{Writer, encode};
use crate::{Layout, digest, join, parent};

/// Below this, reading the same files again is as quick as saving the index, and none is left behind.
const LEAST_COST: u64 = 4 << 20;
/// What opening a file costs, in bytes read.
const OPENING_COST: u64 = 16 << 10;

pub(super) struct Contents<'a> {
    layout: &'a Layout,
    rules: &'a Rules<'a>,
    /// When the walk began.
    now: i64,
    /// The files that were read, by path.
    read: FxHashMap<String, Read>,
}

struct Read {
    content: Vec<u8>,
    is_secret: bool,
    size: u64,
}

impl<'a> Contents<'a> {
    pub fn new(layout: &'a Layout, rules: &'a Rules, now: i64) -> Contents<'a> {
        Contents { layout, rules, now, read: FxHashMap::default() }
    }

    /// Also gives its pages.
    pub fn inventory(&mut self, area: &str, top: &Node) -> (Inventory, Vec<Bytes>) {
        let mut writer = Writer::default();
        writer.add("", &self.content(area, top), top.stamp.modified);
        if let Listed::Folder(folder) = &top.listed {
            self.write_below(area, folder, &mut writer);
        }
        writer.finish(area)
    }

    /// What the index should hold of the areas' folders; nothing unless saving it is worth the time.
    pub fn records<'n>(&'n self, tops: &'n [Node<'n>]) -> Vec<(&'n str, Record<'n>)> {
        let cost: u64 = self.read.values().map(|read| OPENING_COST + read.size).sum();
        let mut ahead: Vec<_> = tops.iter().filter(|_| cost >= LEAST_COST).collect();
        let mut records = Vec::new();
        while let Some(node) = ahead.pop() {
            let Listed::Folder(folder) = &node.listed else { continue };
            let stamp = Some(node.stamp).filter(|stamp| folder.has_true_names && stamp.has_settled(self.now));
            let children = folder.children.iter().map(|it| Child { name: &it.name, file: self.hashed(folder, it) });
            records.push((folder.path.as_str(), Record { stamp, children: children.collect() }));
            ahead.extend(&folder.children);
        }
        records
    }

    fn hashed<'n>(&'n self, folder: &Folder, node: &Node<'n>) -> Option<HashedFile<'n>> {
        let Listed::Leaf(_, indexed) = &node.listed else { return None };
        indexed.or_else(|| {
            let read = self.read.get(&format!("{}/{}", folder.path, node.name))?;
            let file = HashedFile { stamp: node.stamp, content: &read.content, is_secret: read.is_secret };
            node.stamp.has_settled(self.now).then_some(file)
        })
    }

    /// By the bytes of their paths, `a.b` lies between the folder `a` and `a/b`. So a folder's contents wait for a name
    /// that is greater than theirs.
    fn write_below(&mut self, area: &str, folder: &Folder, writer: &mut Writer) {
        let mut waiting: Vec<&Folder> = Vec::new();
        let mut path = format!("{}/", folder.path);
        for child in &folder.children {
            path.truncate(folder.path.len() + 1);
            path.push_str(&child.name);
            let is_passed = |earlier: &mut &Folder| path.strip_prefix(&earlier.path).is_none_or(|rest| rest > "/");
            while let Some(earlier) = waiting.pop_if(is_passed) {
                self.write_below(area, earlier, writer);
            }
            writer.add(&path[area.len()..], &self.content(&path, child), child.stamp.modified);
            if let Listed::Folder(inner) = &child.listed {
                waiting.push(inner);
            }
        }
        waiting.into_iter().rev().for_each(|earlier| self.write_below(area, earlier, writer));
    }

    fn content<'n>(&mut self, path: &str, node: &Node<'n>) -> Cow<'n, [u8]> {
        match node.listed {
            Listed::Folder(_) => encode(node.stamp.directory()).into(),
            Listed::Leaf(Verdict::Send, Some(indexed)) => indexed.content.into(),
            Listed::Leaf(verdict, indexed) => {
                let kind = self.sent(path, node.stamp, verdict, indexed);
                encode(kind.unwrap_or_else(|reason| withheld(path, node.stamp, reason))).into()
            }
        }
    }

    fn sent(
        &mut self,
        path: &str,
        stamp: Stamp,
        verdict: Verdict,
        indexed: Option<HashedFile>,
    ) -> Result<Kind, Reason> {
        // What a run of this root has written, and is still the same, was on the cluster before.
        let returned = self.rules.returned.digest(path);
        match verdict {
            Verdict::Withhold(reason @ (Reason::VariableFile | Reason::Unreadable)) => return Err(reason),
            Verdict::Withhold(reason) if returned.is_none() || stamp.file_type() == FileType::Directory => {
                return Err(reason);
            }
            _ => {}
        }
        let (kind, is_secret) = self.read(path, stamp, indexed).map_err(|_| Reason::Unreadable)?;
        match (verdict, kind) {
            (_, kind) if returned.is_some() && digest(&kind) == returned => Ok(kind),
            (Verdict::Withhold(reason), _) => Err(reason),
            (Verdict::SendUnlessSecret, _) if is_secret && !self.rules.is_copy_of_tracked_file(path) => {
                Err(Reason::Secret)
            }
            (_, Kind::Link(target)) => self.link(path, target),
            (_, kind) => Ok(kind),
        }
    }

    fn link(&self, path: &str, target: String) -> Result<Kind, Reason> {
        if self.layout.is_link_target(&join(parent(path), &target)) {
            return Ok(Kind::Link(target));
        }
        // It may come back into the tree through another link.
        let end = Path::new(path).canonicalize().ok().and_then(|end| end.into_os_string().into_string().ok());
        end.filter(|end| self.layout.is_link_target(end)).map(Kind::Link).ok_or(Reason::LinkLeavesTree)
    }

    /// Also says whether its content is a secret.
    fn read(&mut self, path: &str, stamp: Stamp, indexed: Option<HashedFile>) -> io::Result<(Kind, bool)> {
        if stamp.file_type() == FileType::Symlink {
            let target = fs::read_link(path)?.into_os_string().into_string();
            return Ok((Kind::Link(target.map_err(|_| io::ErrorKind::InvalidFilename)?), false));
        }
        if let Some(indexed) = indexed {
            return Ok((Entry::decode(indexed.content)?.kind.ok_or(io::ErrorKind::InvalidData)?, indexed.is_secret));
        }
        let mut is_secret = None;
        let file = disk::read_file(Path::new(path), stamp, &mut |_, chunk| {
            is_secret.get_or_insert_with(|| has_secret_content(path, &chunk));
            Ok(())
        })?;
        let read =
            Read { content: encode(Kind::File(file.clone())), is_secret: is_secret == Some(true), size: file.size };
        self.read.insert(path.into(), read);
        Ok((Kind::File(file), is_secret == Some(true)))
    }
}

fn withheld(path: &str, stamp: Stamp, reason: Reason) -> Kind {
    let target = if stamp.file_type() == FileType::Symlink { stat(path).ok().map(Stamp::from) } else { Some(stamp) };
    let shape = match target.map(|target| target.file_type()) {
        Some(FileType::Directory) => Shape::Folder,
        Some(FileType::RegularFile) => Shape::File,
        _ => Shape::Unknown,
    };
    Kind::Withheld(Withheld { reason: reason.into(), shape: shape.into() })
}
