//! What people and their tools see of a run: metrics, health, logs, traces, the web page, reports and the terminal.

mod metrics;
pub mod page;
mod routes;
mod terminal;
mod traces;

use hectare_tests::fake::Cloud;
use hectare_tests::{free_address, http};

/// It must show nowhere.
pub const SECRET: &str = "swordfish-4711";

fn provider(cloud: &Cloud) -> String {
    format!("provider \"fake\" {{ cloud = {:?} }}\n", cloud.0)
}
