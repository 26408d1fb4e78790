//! What the engine sees of the outside in a simulation: one file of configuration, a clock that stands still, and seeded randomness.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use hectare_config::{Config, LoadOptions, Purpose, SnapshotReader};
use hectare_engine::Environment;
use hectare_lang::functions::{EmptyHost, FileKind, Pattern};
use hectare_model::{ConfigSnapshot, Inputs, ModulePath, Provider, ProviderRelease};
use rand::RngCore;
use rand::rngs::StdRng;

pub struct Seeded(pub RefCell<StdRng>);

impl Environment for Seeded {
    fn read_file(&self, _: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_kind(&self, _: &str) -> io::Result<FileKind> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list_files(&self, _: &str, _: &Pattern) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.0.borrow_mut().fill_bytes(bytes);
    }
}

/// Loads a root module that has one file.
pub fn load(text: &str) -> Arc<Config> {
    let files = BTreeMap::from([("main.tf".into(), text.into())]);
    let snapshot =
        ConfigSnapshot { modules: [(ModulePath::default(), ".".into())].into(), folders: [(".".into(), files)].into() };
    let options =
        LoadOptions { purpose: Purpose::Run, workspace: "default", original_directory: "/", host: &EmptyHost };
    let (config, _, diagnostics) = hectare_config::load(&mut SnapshotReader(&snapshot), Vec::new(), options);
    assert!(!diagnostics.has_errors(), "{diagnostics}");
    Arc::new(config)
}

pub fn inputs() -> Inputs {
    let release = ProviderRelease { provider: Provider::implied("sim"), version: "1.0.0".into(), hashes: Vec::new() };
    Inputs { providers: vec![release], ..Inputs::default() }
}
