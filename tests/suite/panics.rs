//! A run that panics ends with an error and with what it made in the state, and leaves its process standing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hectare_config::{LoadOptions, Purpose, SnapshotReader};
use hectare_lang::functions::{FileKind, Pattern, Phase};
use hectare_model::{Activity, ConfigSnapshot, Event, Inputs, ModulePath, Provider, ProviderRelease, State, Variables};
use hectare_run::{EarlyHost, Files, RemoteStates, Run, RunSetup, Serves, WorkerId, WorkerInfo};
use hectare_runtime::{Session, SessionSetup};
use hectare_store::{LocalStore, LockRequest, Store};
use hectare_value::Value;

const MAIN: &str = r#"
    provider "fake" { cloud = "cloud" }
    resource "fake_thing" "a" { name = "a" }
    resource "fake_thing" "b" { name = "after-${fake_thing.a.id}" }
    resource "fake_thing" "c" { name = file(fake_thing.b.id) }"#;

struct Mine;

#[test]
fn a_panic_in_evaluation_ends_the_run() {
    let state = apply_until_it_panics(|_| {});
    assert_eq!((state.instances().count(), state.doubts.len()), (2, 0));
}

#[test]
fn a_panic_in_the_actor_ends_the_run() {
    let state = apply_until_it_panics(|events| {
        let starts_b = |event: &Event| matches!(event, Event::Started(step) if step.activity == Activity::Create && step.addr.to_string() == "fake_thing.b");
        assert!(!events.iter().any(starts_b), "a bug");
    });
    assert_eq!(state.instances().map(|(addr, ..)| addr.to_string()).collect::<Vec<_>>(), ["fake_thing.a"]);
    assert_eq!(state.doubts.keys().map(ToString::to_string).collect::<Vec<_>>(), ["fake_thing.b"]);
}

/// Gives what the store holds afterwards.
fn apply_until_it_panics(events: fn(Vec<Event>)) -> State {
    let folder = tempfile::TempDir::new().unwrap();
    let snapshot = ConfigSnapshot {
        modules: [(ModulePath::default(), ".".into())].into(),
        folders: [(".".into(), [("main.tf".into(), MAIN.into())].into())].into(),
    };
    let host = &EarlyHost { files: Arc::new(Mine), root: "/", home: None, phase: Phase::Validate };
    let options = LoadOptions { purpose: Purpose::Run, workspace: "default", original_directory: "/", host };
    let config = Arc::new(hectare_config::load(&mut SnapshotReader(&snapshot), Vec::new(), options).0);
    let release = ProviderRelease { provider: Provider::implied("fake"), version: "1.0.0".into(), hashes: Vec::new() };
    actix::System::new().block_on(async {
        let run = start(folder.path(), events);
        let store = Arc::new(LocalStore::new(folder.path().join("state")));
        store
            .lock(&LockRequest { operation: "apply".into(), who: "test".into(), timeout: Duration::ZERO })
            .await
            .unwrap();
        let inputs = Inputs { providers: vec![release], ..Inputs::default() };
        let (plan, diagnostics) = run.plan(config.clone(), inputs, State::default()).await;
        assert!(!plan.errored, "{diagnostics}");
        let applied = run.apply(config, Arc::new(plan), Variables::new(), State::default(), store.clone()).await;
        assert!(
            applied.saved == hectare_run::Saved::InSnapshot
                && applied.diagnostics.to_string().contains("Internal error"),
            "{}",
            applied.diagnostics
        );
        store.read().await.unwrap().unwrap()
    })
}

fn start(folder: &std::path::Path, events: fn(Vec<Event>)) -> Run {
    let files = Arc::new(Mine);
    let remote_states = Arc::new(Mine);
    let events = Box::new(events);
    let loads = Box::new(drop);
    let run = Run::start(RunSetup { files, remote_states, events, loads, parallelism: None, pool: "default".into() });
    let id = WorkerId(0);
    let listener = run.clone();
    let session = Session::start(SessionSetup {
        directory: folder.into(),
        environment: Vec::new(),
        relocation: Default::default(),
        binaries: Arc::new(|_| Ok(hectare_tests::binary("terraform-provider-fake"))),
        attached: Default::default(),
        schema_cache: None,
        reports: Box::new(move |report| listener.report(id, report)),
    });
    let worker = WorkerInfo { id, name: "w".into(), incarnation: "w".into(), serves: Serves::Everything, slots: 10 };
    run.worker_joined(worker, Box::new(move |order| session.order(order)));
    run
}

impl Files for Mine {
    fn read_file(&self, _: &str) -> io::Result<Vec<u8>> {
        panic!("a bug")
    }

    fn file_kind(&self, _: &str) -> io::Result<FileKind> {
        panic!("a bug")
    }

    fn list_files(&self, _: &str, _: &Pattern) -> io::Result<Vec<String>> {
        panic!("a bug")
    }
}

#[async_trait::async_trait]
impl RemoteStates for Mine {
    async fn read(
        &self,
        _: &hectare_model::InstanceAddr,
        _: &str,
        _: &Value,
        _: &str,
    ) -> Result<Option<State>, String> {
        panic!("a bug")
    }
}
