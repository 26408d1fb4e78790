//! An area's entries as pages that are named by their hash. An edit changes one page, so a submission sends little, and
//! the roots of one repository share nearly all of theirs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hectare_proto::cluster::{Entry, Inventory, Page, Tree};
use prost::Message;

use super::is_clean;
use crate::chunks;

/// A page ends after one path in this many, which its text chooses.
const USUAL_ENTRIES: u32 = 256;
/// With room under a chunk's limit for the entry of the largest file.
const FULL_PAGE_BYTES: usize = 128 << 10;

/// By their hashes.
pub type Pages = HashMap<Bytes, Arc<Page>>;

pub(super) struct EncodedPage {
    pub hash: Bytes,
    pub bytes: Bytes,
    pub page: Page,
}

/// `entries` are sorted, and their paths are what follows the area's.
pub(super) fn write(area: &str, entries: Vec<Entry>) -> (Inventory, Vec<EncodedPage>) {
    let mut inventory = Inventory { area: area.into(), ..Inventory::default() };
    let mut pages = Vec::new();
    let mut page = Page::default();
    let mut page_bytes = 0;
    let mut previous_time = 0_i64;
    let count = entries.len();
    for (index, mut entry) in entries.into_iter().enumerate() {
        let time = entry.modified.take().unwrap_or(previous_time);
        inventory.modified.push(time.wrapping_sub(previous_time));
        previous_time = time;
        page_bytes += entry.encoded_len();
        let ends_page = crc32fast::hash(entry.path.as_bytes()).is_multiple_of(USUAL_ENTRIES);
        page.entries.push(entry);
        if ends_page || page_bytes >= FULL_PAGE_BYTES || index + 1 == count {
            let bytes = Bytes::from(page.encode_to_vec());
            pages.push(EncodedPage { hash: chunks::hash(&bytes), bytes, page: std::mem::take(&mut page) });
            page_bytes = 0;
        }
    }
    inventory.pages = pages.iter().map(|page| page.hash.clone()).collect();
    (inventory, pages)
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
