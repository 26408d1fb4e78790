//! Lists the submitter's disk by the rules, several folders at once. It reads no file's contents, so that a tree past
//! the limits is refused quickly. All of it blocks.

use std::borrow::Cow;
use std::fs;
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use hectare_proto::cluster::withheld::Reason;
use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, open, stat, statat};

use super::index::{HashedFile, Index, Record};
use super::rules::{Rules, Surrounding, Verdict};
use crate::disk::{self, Stamp};
use crate::{TooLarge, check_size, parent};

/// Folders are listed by recursion, and a link that is followed may lead to a folder above it.
const DEEPEST: usize = 100;

/// A file, a link or a folder.
pub(super) struct Node<'a> {
    pub name: Cow<'a, str>,
    pub stamp: Stamp,
    pub listed: Listed<'a>,
}

pub(super) enum Listed<'a> {
    Folder(Folder<'a>),
    /// Also a folder that is withheld as a whole. With what the index has of it, if that is still true.
    Leaf(Verdict, Option<HashedFile<'a>>),
}

pub(super) struct Folder<'a> {
    pub path: String,
    /// Sorted by name.
    pub children: Vec<Node<'a>>,
    /// False if a name could not be kept as it is, so that the index must not be trusted for the names.
    pub has_true_names: bool,
}

pub(super) struct Walk<'a> {
    rules: &'a Rules<'a>,
    index: &'a Index<'a>,
    count: AtomicUsize,
    bytes: AtomicU64,
}

impl<'a> Walk<'a> {
    /// Gives what each area has; none if it is gone.
    pub fn list(areas: &'a [String], rules: &'a Rules, index: &'a Index) -> Result<Vec<Option<Node<'a>>>, TooLarge> {
        let walk = Walk { rules, index, count: AtomicUsize::new(0), bytes: AtomicU64::new(0) };
        let list_area = |area: &'a String| {
            let name = area[parent(area).len() + 1..].into();
            stat(area).ok().map(|found| walk.visit(area, name, found.into(), Surrounding::default())).transpose()
        };
        areas.iter().map(list_area).collect()
    }

    fn visit(&self, path: &str, name: Cow<'a, str>, stamp: Stamp, around: Surrounding) -> Result<Node<'a>, TooLarge> {
        let verdict = match stamp.file_type() {
            FileType::Directory if path.split('/').count() > DEEPEST => Verdict::Withhold(Reason::Unreadable),
            FileType::Directory => match self.rules.enter(path, &name, around) {
                Ok(inside) => return Ok(Node { name, stamp, listed: self.list_folder(path, stamp, inside)? }),
                // Nothing in it is withheld, and a run may write there.
                Err(Reason::IgnoredByGit) if fs::read_dir(path).is_ok_and(|mut all| all.next().is_none()) => {
                    return Ok(Node { name, stamp, listed: self.list_folder(path, stamp, around)? });
                }
                Err(reason) => Verdict::Withhold(reason),
            },
            FileType::RegularFile | FileType::Symlink => self.rules.judge(path, &name, around),
            _ => Verdict::Withhold(Reason::Unreadable),
        };
        // Providers are installed as links to a cache.
        if stamp.file_type() == FileType::Symlink
            && matches!(verdict, Verdict::Withhold(Reason::ToolData))
            && let Some(target) = stat(path).map(Stamp::from).ok().filter(|it| it.file_type() == FileType::Directory)
        {
            return self.visit(path, name, target, around);
        }
        Ok(Node { name, stamp, listed: Listed::Leaf(verdict, None) })
    }

    fn list_folder(&self, folder: &str, stamp: Stamp, inside: Surrounding) -> Result<Listed<'a>, TooLarge> {
        let record = self.index.get(folder);
        let Ok((found, unnamed)) = look_into(folder, stamp, &record) else {
            return Ok(Listed::Leaf(Verdict::Withhold(Reason::Unreadable), None));
        };
        let (folders, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(_, stamp)| stamp.file_type() == FileType::Directory);
        let mut children = Vec::with_capacity(folders.len() + others.len());
        let mut path = format!("{folder}/");
        let mut bytes = 0;
        for (name, stamp) in others {
            path.truncate(folder.len() + 1);
            path.push_str(&name);
            let indexed = record.children.binary_search_by(|child| child.name.cmp(&name)).ok();
            let mut child = self.visit(&path, name, stamp, inside)?;
            if let Listed::Leaf(verdict, hashed) = &mut child.listed {
                *hashed = indexed.and_then(|at| record.children[at].file).filter(|file| file.stamp == stamp);
                bytes += if matches!(verdict, Verdict::Withhold(_)) { 0 } else { stamp.size };
            }
            children.push(child);
        }
        let count = children.len() + folders.len() + unnamed.len();
        let count_so_far = self.count.fetch_add(count, Ordering::Relaxed) + count;
        check_size(count_so_far, self.bytes.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes))?;

        let visit = |(name, stamp): (Cow<'a, str>, Stamp)| self.visit(&format!("{folder}/{name}"), name, stamp, inside);
        children.extend(folders.into_par_iter().map(visit).collect::<Result<Vec<_>, _>>()?);
        let has_true_names = unnamed.is_empty();
        let unreadable = || Listed::Leaf(Verdict::Withhold(Reason::Unreadable), None);
        children.extend(unnamed.into_iter().map(|name| Node {
            name: name.into(),
            stamp: Stamp::default(),
            listed: unreadable(),
        }));
        children.sort_by(|one, other| one.name.cmp(&other.name));
        children.dedup_by(|one, other| one.name == other.name);
        Ok(Listed::Folder(Folder { path: folder.into(), children, has_true_names }))
    }
}

type Stamped<'a> = Vec<(Cow<'a, str>, Stamp)>;

/// What a folder holds, and as near as they can be written, the names that are not UTF-8.
fn look_into<'a>(folder: &str, stamp: Stamp, record: &Record<'a>) -> io::Result<(Stamped<'a>, Vec<String>)> {
    let mut names = Vec::new();
    let mut unnamed = Vec::new();
    if record.stamp == Some(stamp) {
        names.extend(record.children.iter().map(|child| Cow::Borrowed(child.name)));
    } else {
        for child in fs::read_dir(folder)? {
            match child?.file_name().into_string() {
                Ok(name) => names.push(Cow::Owned(name)),
                Err(name) => unnamed.push(name.to_string_lossy().into_owned()),
            }
        }
    }
    let opened = open(folder, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut found = Vec::with_capacity(names.len());
    for name in names {
        match statat(&opened, &*name, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from) {
            Err(error) if disk::is_gone(&error) => {}
            child => found.push((name, child?.into())),
        }
    }
    Ok((found, unnamed))
}
