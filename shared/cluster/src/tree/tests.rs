//! Trees between real folders, with the chunks in a map.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

/// A submitter's disk, with the root module in `root`, and a worker's copy.
fn disks(files: &[&str]) -> (TempDir, PathBuf, Mirror, Mirror) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap().join("root");
    for file in files {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), if *file == ".terraformignore" { "skipped/\n" } else { file }).unwrap();
    }
    let layout = Layout::new(root.to_str().unwrap().into(), []).unwrap();
    let original = Mirror::original(layout.clone(), vec![root.join("values")]).unwrap();
    let copy = Mirror::copy(layout, folder.path().join("worker")).unwrap();
    (folder, root, original, copy)
}

fn carry(from: &mut Mirror, to: &mut Mirror) -> Vec<Entry> {
    let mut store = HashMap::new();
    let mut keep = |hash, chunk| {
        store.insert(hash, chunk);
        Ok(())
    };
    let (changes, known) = from.scan(&mut keep).unwrap();
    from.remember(known);
    let mut hashes = chunks_of(&changes);
    to.write(&changes, &mut || Ok(store[hashes.next().unwrap()].clone())).unwrap();
    drop(hashes);
    changes
}

fn listing(original: &mut Mirror, copy: &mut Mirror) -> Listing {
    let mut listing = Listing::new(original.layout().clone());
    listing.change(&carry(original, copy));
    listing
}

#[test]
fn what_is_private_or_ignored_stays_behind() {
    let kept = [".terraform/modules/m/main.tf", ".terraformignore", "main.tf", "other.tfstate"];
    let left = [".git/config", ".terraform/providers/p", "a.tfvars", "skipped/x", "terraform.tfstate.backup", "values"];
    let (_folder, _, mut original, mut copy) = disks(&[kept.as_slice(), &left].concat());
    assert_eq!(listing(&mut original, &mut copy).files_below(".").unwrap(), kept);
}

#[test]
fn only_changes_come_back() {
    let (_folder, root, mut original, mut copy) = disks(&["same", "edited", "gone/file"]);
    carry(&mut original, &mut copy);
    let large: Vec<u8> = (0..2_000_000_u32).map(|n| (n % 251) as u8).collect();
    fs::write(copy.root().join("edited"), &large).unwrap();
    fs::remove_dir_all(copy.root().join("gone")).unwrap();
    symlink(copy.root().join("same"), copy.root().join("link")).unwrap();

    assert_eq!(carry(&mut copy, &mut original).len(), 4);
    assert_eq!(fs::read(root.join("edited")).unwrap(), large);
    assert_eq!(fs::read_link(root.join("link")).unwrap(), root.join("same"));
    assert!(!root.join("gone").exists());
    assert_eq!(carry(&mut copy, &mut original), []);
}

#[test]
fn nothing_is_written_outside_the_areas() {
    let (folder, root, mut original, _) = disks(&["main.tf"]);
    symlink(folder.path(), root.join("up")).unwrap();
    for path in ["../out", "up/out", ".git/hooks/out", "terraform.tfstate"] {
        let kind = Some(Kind::File(Default::default()));
        let change = Entry { path: format!("{}/{path}", root.display()), kind };
        assert!(original.write(&[change], &mut || unreachable!()).is_err(), "{path}");
        assert!(!root.join(path).exists());
    }
}

#[test]
fn links_resolve_only_inside_the_tree() {
    let (folder, root, mut original, mut copy) = disks(&["sub/file"]);
    fs::write(folder.path().join("outside"), "").unwrap();
    for (link, target) in
        [("near", Path::new("sub")), ("far", &folder.path().join("outside")), ("loop", "loop".as_ref())]
    {
        symlink(target, root.join(link)).unwrap();
    }
    let listing = listing(&mut original, &mut copy);
    let error = |path| listing.resolve(path).unwrap_err().kind();
    assert!(matches!(listing.resolve("../root/near/./file"), Ok((_, Kind::File(_)))));
    assert_eq!(error("sub/none"), ErrorKind::NotFound);
    assert_eq!([error("far"), error("../outside")], [ErrorKind::PermissionDenied; 2]);
    assert_eq!(error("loop"), ErrorKind::Other);
}
