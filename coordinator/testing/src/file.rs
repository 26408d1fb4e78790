//! A test file, as it is written.

mod decode;
mod mock_blocks;

use std::collections::BTreeMap;

use hectare_config::{Condition, ProviderName};
use hectare_lang::{Attribute, Block, Body, Diagnostic, Diagnostics, Expr, Sources, Span, load_file};
use hectare_model::{Address, Mode, PlanOptions, ResourceName};
use hectare_render::diagnostic::Quotable;
use hectare_value::Str;

use self::decode::Decoder;
use crate::host::{Result, TestHost, TestOutput};

#[derive(Default)]
pub struct TestFile {
    /// The file's `variable` blocks.
    pub declarations: Vec<Block>,
    pub variables: Vec<Attribute>,
    pub providers: Vec<TestProvider>,
    pub overrides: Vec<Override>,
    pub runs: Vec<RunBlock>,
    /// None if the file could be meant for either peer.
    pub dialect: Option<Dialect>,
    /// These keep the file from running. As in the peers, they do not keep `init` from installing what it needs.
    pub wrong_references: Diagnostics,
}

/// What a test file needs to have installed.
pub struct Needs {
    /// The name and the module of each run that has a `module` block.
    pub modules: Vec<(Str, HelperModule)>,
    /// The local names of the file's `provider` blocks.
    pub providers: Vec<Str>,
}

/// Which of a test file's mistakes count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    ToInstall,
    ToRun,
}

/// Whose rules a run follows where the peers differ.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// A mocked object gets its values when it is created: not in the plan before that, and not anew in later runs.
    #[default]
    Terraform,
    /// A mocked object has its values in every plan, and an earlier run's output passes on no sensitivity.
    OpenTofu,
}

pub struct TestProvider {
    pub name: ProviderName,
    pub span: Span,
    pub for_each: Option<Expr>,
    pub version: Option<String>,
    pub body: Body,
    pub mock: Option<Mock>,
}

#[derive(Default)]
pub struct Mock {
    /// The values of computed attributes, by type.
    pub defaults: BTreeMap<(Mode, Str), GivenValues>,
    pub overrides: Vec<Override>,
}

/// An override of a resource of any mode, or of a module.
pub struct Override {
    pub span: Span,
    pub target: Address,
    pub given: GivenValues,
}

pub struct GivenValues {
    pub expr: Option<Expr>,
    pub timing: Timing,
}

/// `override_during`: when a new object's computed values become known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    Plan,
    Apply,
}

#[derive(Default)]
pub struct RunBlock {
    pub name: Str,
    pub applies: bool,
    pub options: PlanOptions,
    pub module: Option<HelperModule>,
    pub state_key: Option<String>,
    pub variables: Vec<Attribute>,
    /// The module's name for a provider, and the test file's. Without any, the run gets all of the file's providers.
    pub providers: Vec<(ProviderName, ProviderName)>,
    pub overrides: Vec<Override>,
    pub assertions: Vec<Condition>,
    pub expected: Vec<Expected>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HelperModule {
    pub source: String,
    pub version: Option<String>,
}

pub struct Expected {
    pub span: Span,
    /// The header of the block that is expected to fail, as a diagnostic's context gives it.
    pub block: String,
    /// The address of the instance, if only one is expected to fail.
    pub instance: Option<String>,
}

impl TestFile {
    /// Reads a test file without its module, and gives the sources that its mistakes point into.
    pub fn read_alone(host: &dyn TestHost, path: &str, reading: Reading) -> (Result<TestFile>, Quotable) {
        let mut sources = Sources::default();
        let file = TestFile::read(host, path, &mut sources).and_then(|file| match reading {
            Reading::ToInstall => Ok(file),
            Reading::ToRun => file.wrong_references.clone().into_result(file),
        });
        (file, Quotable { sources, secret: Default::default() })
    }

    pub fn read(host: &dyn TestHost, path: &str, sources: &mut Sources) -> Result<TestFile> {
        let unreadable = |error| Diagnostic::error(format!("Cannot read {path}"), format!("{error}."));
        let (body, mistakes) = load_file(sources, path, host.read_file(path).map_err(unreadable)?);
        let dialect = path.contains(".tofutest.").then_some(Dialect::OpenTofu);
        let mut decoder = Decoder { host, mistakes, wrong_references: Diagnostics::default(), sources, dialect };
        let file = decoder.file(&body);
        decoder.mistakes.into_result(file)
    }
}

impl Needs {
    /// After a failure, `output` quotes from the test file.
    pub fn read(host: &dyn TestHost, output: &dyn TestOutput, path: &str, reading: Reading) -> Result<Needs> {
        let (file, quotable) = TestFile::read_alone(host, path, reading);
        let file = file.inspect_err(|_| output.quote_from(quotable))?;
        let real = file.providers.into_iter().filter(|provider| provider.mock.is_none());
        Ok(Needs {
            modules: file.runs.into_iter().filter_map(|run| Some((run.name, run.module?))).collect(),
            providers: real.map(|provider| provider.name.local).collect(),
        })
    }
}

impl HelperModule {
    /// The source, in one spelling for each local folder.
    pub fn identity(&self) -> String {
        if !self.source.starts_with('.') {
            return self.source.clone();
        }
        let steps = self.source.split('/').filter(|step| !matches!(*step, "" | "."));
        ["."].into_iter().chain(steps).collect::<Vec<_>>().join("/")
    }
}

/// Editors and version control leave such files beside the real ones.
pub fn is_hidden(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with('.'))
}

/// The header of a resource's block, as a diagnostic's context gives it.
pub fn header_of(resource: &ResourceName) -> String {
    format!("{} {:?} {:?}", resource.mode.keyword(), resource.type_name, resource.name)
}
