//! An area's entries as pages that are named by their hash. An edit changes one page, so a submission sends little, and
//! the roots of one repository share nearly all of theirs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{Entry, Inventory, Page, Tree};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use super::is_clean;
use crate::chunks;

/// A page ends after one path in this many, which its text chooses.
const USUAL_ENTRIES: u32 = 256;
/// With room under a chunk's limit for the entry of the largest file.
const FULL_PAGE_BYTES: usize = 128 << 10;

/// By their hashes.
pub type Pages = HashMap<Bytes, Arc<Page>>;

/// Writes the inventory of one area.
#[derive(Default)]
pub(super) struct Writer {
    modified: Vec<i64>,
    previous_time: i64,
    page: Vec<u8>,
    pages: Vec<Bytes>,
}

impl Writer {
    /// Entries must come sorted. `path` is what follows the area's, and `content` is from [`encode`].
    pub fn add(&mut self, path: &str, content: &[u8], modified: i64) {
        self.modified.push(modified.wrapping_sub(self.previous_time));
        self.previous_time = modified;
        // A message is its fields one after another, so the entry is written without being built.
        let path_bytes = 1 + encoded_len_varint(path.len() as u64) + path.len();
        self.begin_first_field(path_bytes + content.len());
        self.begin_first_field(path.len());
        self.page.extend_from_slice(path.as_bytes());
        self.page.extend_from_slice(content);
        if crc32fast::hash(path.as_bytes()) % USUAL_ENTRIES == 1 || self.page.len() >= FULL_PAGE_BYTES {
            self.pages.push(std::mem::take(&mut self.page).into());
        }
    }

    /// Also gives the pages.
    pub fn finish(mut self, area: &str) -> (Inventory, Vec<Bytes>) {
        if !self.page.is_empty() {
            self.pages.push(self.page.into());
        }
        let hashes = self.pages.iter().map(|page| chunks::hash(page)).collect();
        (Inventory { area: area.into(), pages: hashes, modified: self.modified }, self.pages)
    }

    /// `Page.entries` and `Entry.path` both have the number 1.
    fn begin_first_field(&mut self, length: usize) {
        encode_key(1, WireType::LengthDelimited, &mut self.page);
        encode_varint(length as u64, &mut self.page);
    }
}

/// An entry without its path.
pub(super) fn encode(kind: Kind) -> Vec<u8> {
    Entry { kind: Some(kind), ..Entry::default() }.encode_to_vec()
}

pub fn read_page(bytes: Bytes) -> anyhow::Result<Page> {
    let page = Page::decode(bytes)?;
    let is_sound = |entry: &Entry| entry.kind.is_some() && (entry.path.is_empty() || is_clean(&entry.path));
    ensure!(!page.entries.is_empty() && page.entries.iter().all(is_sound), "a page of the tree is malformed");
    ensure!(page.entries.is_sorted_by(|one, next| one.path < next.path), "a page of the tree is not sorted");
    Ok(page)
}

pub fn pages_of(tree: &Tree) -> impl Iterator<Item = &Bytes> {
    tree.inventories.iter().flat_map(|inventory| &inventory.pages)
}

/// The pages of an inventory, in order.
pub(super) fn open(inventory: &Inventory, pages: &Pages) -> anyhow::Result<Vec<Arc<Page>>> {
    let find = |hash| pages.get(hash).cloned().context("a page of the tree is missing");
    let found: Vec<_> = inventory.pages.iter().map(find).collect::<anyhow::Result<_>>()?;
    let is_in_order = |one: &Page, next: &Page| {
        one.entries.last().map(|entry| &entry.path) < next.entries.first().map(|entry| &entry.path)
    };
    ensure!(found.is_sorted_by(|one, next| is_in_order(one, next)), "the pages of the tree are not sorted");
    let count: usize = found.iter().map(|page| page.entries.len()).sum();
    ensure!(count == inventory.modified.len(), "the tree lacks the times of some entries");
    Ok(found)
}

/// Its entries with their whole paths and their times.
pub(super) fn expand(inventory: &Inventory, pages: &Pages) -> anyhow::Result<Vec<Entry>> {
    let pages = open(inventory, pages)?;
    let mut time = 0_i64;
    let whole = |(entry, step): (&Entry, &i64)| {
        time = time.wrapping_add(*step);
        let path = [inventory.area.as_str(), &entry.path].concat();
        Entry { path, kind: entry.kind.clone(), modified: Some(time), replaces: Bytes::new() }
    };
    Ok(pages.iter().flat_map(|page| &page.entries).zip(&inventory.modified).map(whole).collect())
}
