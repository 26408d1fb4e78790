//! The local store against real files: locks, crashes and other writers.

use std::fs;
use std::os::unix::fs::MetadataExt;

use hectare_model::{Attributes, InstanceState, Intent, Key, Object, ObjectData, ProviderConfig};
use hectare_value::Value;
use tempfile::TempDir;

use super::*;
use crate::commit;

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    fn file(&self, suffix: &str) -> PathBuf {
        self.0.path().join(format!("terraform.tfstate{suffix}"))
    }

    fn store(&self) -> LocalStore {
        LocalStore::new(self.file(""))
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    async fn state(&self) -> State {
        self.store().read().await.unwrap().unwrap()
    }

    async fn objects(&self) -> Vec<String> {
        self.state()
            .await
            .instances()
            .map(|(addr, ..)| addr.resource_addr().to_string().replace("null_resource.", ""))
            .collect()
    }
}

fn request(timeout: Duration) -> LockRequest {
    LockRequest { operation: "apply".into(), who: "tester@here".into(), timeout }
}

fn provider() -> ProviderConfig {
    "provider[\"hashicorp/null\"]".parse().unwrap()
}

fn intent(name: &str) -> Record {
    let intent = Intent {
        provider: provider(),
        provider_key: Key::default(),
        sent: Value::string(name),
        ticket: Default::default(),
    };
    Record::Intent(format!("null_resource.{name}").parse().unwrap(), intent)
}

fn created(name: &str) -> Record {
    let attributes = Attributes::Json("{\"id\":\"1\"}".into());
    let data = ObjectData {
        schema_version: 0,
        attributes,
        sensitive_paths: Vec::new(),
        private: Default::default(),
        identity: None,
    };
    let instance = InstanceState { current: Some(Arc::new(Object::new(data))), ..InstanceState::default() };
    Record::Settled { addr: format!("null_resource.{name}").parse().unwrap(), provider: provider(), instance }
}

#[tokio::test]
async fn a_finished_run_leaves_a_plain_state_in_the_same_file_and_a_backup() {
    let folder = Folder::new();
    commit(&folder.store(), State::default()).await.unwrap();
    let before = fs::read(folder.file("")).unwrap();
    let inode = fs::metadata(folder.file("")).unwrap().ino();

    let store = folder.store();
    store.lock(&request(Duration::ZERO)).await.unwrap();
    for name in ["a", "b"] {
        store.append(vec![intent(name), created(name)]).await.unwrap();
        commit(&store, folder.state().await).await.unwrap();
        assert!(matches!(folder.store().lock(&request(Duration::ZERO)).await, Err(StoreError::Locked(_))));
    }
    store.unlock().await.unwrap();

    assert_eq!(folder.names(), ["terraform.tfstate", "terraform.tfstate.backup"]);
    assert_eq!(fs::read(folder.file(".backup")).unwrap(), before);
    assert_eq!(fs::metadata(folder.file("")).unwrap().ino(), inode);
    assert_eq!(folder.objects().await, ["a", "b"]);
}

#[tokio::test]
async fn a_lock_names_its_holder_can_be_waited_for_and_leaves_nothing_behind() {
    let folder = Folder::new();
    let first = folder.store();
    let second = folder.store();
    first.lock(&request(Duration::ZERO)).await.unwrap();
    assert_eq!(first.read().await.unwrap(), None);
    assert!(second.lock(&request(Duration::ZERO)).await.unwrap_err().to_string().contains("tester@here"));

    let patient = request(Duration::from_secs(60));
    let (locked, unlocked) = tokio::join!(second.lock(&patient), first.unlock());
    locked.and(unlocked).and(second.unlock().await).unwrap();
    assert!(folder.names().is_empty());
}

#[tokio::test]
async fn a_journal_cut_anywhere_in_its_last_batch_is_replayed_and_continued() {
    let folder = Folder::new();
    let store = folder.store();
    store.append(vec![created("a")]).await.unwrap();
    let whole = fs::read(folder.file(".journal")).unwrap().len();
    store.append(vec![created("torn")]).await.unwrap();
    let bytes = fs::read(folder.file(".journal")).unwrap();

    for length in whole..bytes.len() {
        fs::write(folder.file(".journal"), &bytes[..length]).unwrap();
        assert_eq!(folder.objects().await, ["a"]);
    }
    folder.store().append(vec![created("b")]).await.unwrap();
    assert_eq!(folder.objects().await, ["a", "b"]);
    assert_eq!(folder.state().await.revision.journal_position, 2);
}

#[tokio::test]
async fn damage_before_the_last_batch_is_reported_and_nothing_is_overwritten() {
    let folder = Folder::new();
    let store = folder.store();
    store.append(vec![created("a")]).await.unwrap();
    let first = fs::read(folder.file(".journal")).unwrap().len();
    store.append(vec![created("b")]).await.unwrap();
    let bytes = fs::read(folder.file(".journal")).unwrap();

    for at in 0..first {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x40;
        fs::write(folder.file(".journal"), &damaged).unwrap();
        assert!(matches!(commit(&folder.store(), State::default()).await, Err(StoreError::Unreadable(_))));
        assert_eq!(fs::read(folder.file(".journal")).unwrap(), damaged);
    }
    assert_eq!(folder.names(), ["terraform.tfstate.journal"]);
}

#[tokio::test]
async fn a_journal_is_not_replayed_over_a_state_that_another_wrote() {
    let folder = Folder::new();
    let store = folder.store();
    commit(&store, State::default()).await.unwrap();
    store.append(vec![created("stranded")]).await.unwrap();
    let text = fs::read_to_string(folder.file("")).unwrap();
    fs::write(folder.file(""), text.replace("\"serial\": 1", "\"serial\": 2").replace("\"serial\":1", "\"serial\":2"))
        .unwrap();
    assert!(folder.store().read().await.unwrap_err().to_string().contains("null_resource.stranded"));
}

#[tokio::test]
async fn doubts_outlive_a_snapshot_and_a_crash_while_it_is_written() {
    let folder = Folder::new();
    let store = folder.store();
    commit(&store, State::default()).await.unwrap();
    store.append(vec![created("a"), intent("doubtful")]).await.unwrap();
    let old = (fs::read(folder.file("")).unwrap(), fs::read(folder.file(".journal")).unwrap());
    let committed = commit(&store, folder.state().await).await.unwrap();
    assert_eq!(folder.state().await, *committed);

    let new = (fs::read(folder.file("")).unwrap(), fs::read(folder.file(".journal")).unwrap());
    fs::write(folder.file(".journal"), [&old.1, &new.1[crate::journal::HEADER.len()..]].concat()).unwrap();
    for snapshot in [old.0, new.0] {
        fs::write(folder.file(""), snapshot).unwrap();
        assert_eq!(folder.objects().await, ["a"]);
        assert_eq!(folder.state().await.doubts, committed.doubts);
    }
}

#[tokio::test]
async fn a_state_that_is_a_link_stays_one() {
    let folder = Folder::new();
    let elsewhere = Folder::new();
    let first = commit(&elsewhere.store(), State::default()).await.unwrap();
    std::os::unix::fs::symlink(elsewhere.file(""), folder.file("")).unwrap();
    commit(&folder.store(), State::clone(&first)).await.unwrap();
    assert_eq!(elsewhere.state().await.revision.serial, 2);
}

#[tokio::test]
async fn workspaces_are_folders_with_safe_names() {
    let folder = Folder::new();
    let backend = LocalBackend::new(folder.file(""), folder.file(".d"));
    for name in ["prod", "a-test", "gone"] {
        backend.create_workspace(name).await.unwrap();
    }
    backend.delete_workspace("gone").await.unwrap();
    assert_eq!(backend.workspaces().await.unwrap(), ["default", "a-test", "prod"]);
    commit(&*backend.store("prod").unwrap(), State::default()).await.unwrap();
    assert!(folder.file(".d/prod/terraform.tfstate").is_file());
    for name in ["default", "", "..", "a/b", "a b"] {
        assert!(matches!(backend.delete_workspace(name).await, Err(StoreError::Refused(_))));
    }
}
