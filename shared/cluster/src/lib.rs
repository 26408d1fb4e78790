//! What submitters, coordinators and workers share: connections, a run's tree of files, and the worker's link.

pub mod chunks;
mod connect;
pub mod json;
pub mod link;
pub mod task_log;
pub mod tree;

pub use connect::{Connection, Dialer, describe, is_transient};
