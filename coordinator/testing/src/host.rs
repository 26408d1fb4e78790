//! What the test runner needs of the program that it runs in.

use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;
use hectare_config::{Config, VariableSource};
use hectare_lang::Diagnostics;
use hectare_lang::functions::Phase;
use hectare_model::{Plan, PlanOptions, State, Variables};
use hectare_render::diagnostic::Quotable;
use hectare_run::{Applied, EarlyHost, Evaluation};
use hectare_store::Store;
use hectare_value::Value;
use tempfile::TempDir;

use crate::file::HelperModule;
use crate::mocks::Mocks;

pub type Result<T = (), E = Diagnostics> = std::result::Result<T, E>;

/// The root module's surroundings: its files, its variables, and runs with workers. Paths are relative to that module.
pub trait TestHost {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>>;

    /// The paths of the folder's files, each starting with the folder's own.
    fn list_folder(&self, folder: &str) -> io::Result<Vec<String>>;

    /// The values that the user gave for variables, in rising precedence. None need be declared.
    fn variables(&self) -> Result<Vec<VariableSource>>;

    /// The variable files of the test folder that are read without being named.
    fn test_folder_variables(&self) -> Result<Vec<VariableSource>>;

    /// Loads the root module, or a helper module. Whether or not that succeeds, the
    /// [`TestOutput`] must quote from that module's files afterwards.
    fn load(&self, helper: Option<&HelperModule>, given: Vec<VariableSource>) -> Result<(Config, Variables)>;

    /// Serves the functions that a test file's own expressions call.
    fn early_host(&self, phase: Phase) -> EarlyHost<'_>;

    /// An empty folder for one state. It is kept if the state's objects cannot be destroyed.
    fn new_state_folder(&self) -> Result<TempDir>;

    /// Starts a run whose tasks are offered to `mocks` before any worker, and whose workers' reports `mocks` amends.
    fn start_run(&self, mocks: Arc<Mocks>) -> Result<Box<dyn TestRun + '_>>;
}

/// A configuration with the values of its variables.
#[derive(Clone)]
pub struct ModuleUnderTest {
    pub config: Arc<Config>,
    pub variables: Variables,
}

/// A run with its workers. Planning and evaluating install the providers that they need.
#[async_trait(?Send)]
pub trait TestRun {
    async fn plan(
        &self,
        module: &ModuleUnderTest,
        options: PlanOptions,
        store: &dyn Store,
    ) -> Result<(Plan, Diagnostics)>;

    async fn apply(&self, module: &ModuleUnderTest, plan: Arc<Plan>, store: Arc<dyn Store>) -> Result<Applied>;

    /// Gives a result for each expression, and the diagnostics of the module itself.
    async fn evaluate(
        &self,
        module: &ModuleUnderTest,
        state: State,
        evaluation: Evaluation,
    ) -> Result<(Vec<Result<Value>>, Diagnostics)>;
}

/// Where the report goes.
pub trait TestOutput {
    fn write(&self, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result;

    /// Shows diagnostics as text.
    fn report(&self, diagnostics: Diagnostics);

    /// The files that diagnostics point into at present.
    fn quotable(&self) -> Quotable;

    /// Sets the files that later diagnostics point into.
    fn quote_from(&self, quotable: Quotable);
}
