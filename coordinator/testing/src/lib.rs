//! Runs `.tftest.hcl` files, each against states of its own, and destroys what they made.
//!
//! A file's `run` blocks go one after another. For each, the module is loaded afresh and given the test's variables,
//! providers and overrides; it is planned, applied if the block says so, and judged by its assertions. [`Mocks`]
//! answers the tasks of mocked providers in the workers' place, so the engine plans them as it plans any other.
//!
//! This crate starts no worker, and reads no flag, environment variable or configuration file by itself. The caller's
//! [`TestHost`] does that, and its [`TestOutput`] takes the report.

mod config;
mod file;
mod file_run;
mod host;
pub mod junit;
mod mocks;
mod report;

pub use file::{HelperModule, Needs, Reading, is_hidden};
pub use file_run::run_files;
pub use host::{ModuleUnderTest, TestHost, TestOutput, TestRun};
pub use mocks::Mocks;
pub use report::{FileReport, ReportFormat, Reporter, RunReport, Verdict};
