//! The inventory: states as tables of SQLite, which `hectare sql` and the web page query.
//!
//! [`edits`] turns a state into rows, from which `masking` has taken every sensitive value. An [`Index`] keeps rows in
//! memory, and answers a [`Query`] through views that hold only the caller's states.

mod catalog;
pub mod edits;
mod index;
mod masking;
mod query;
mod tables;
#[cfg(test)]
mod tests;

pub use catalog::merge_catalogs;
pub use index::Index;
pub use masking::{lacks_schemas, warning_of_schemas};
pub use query::{Answer, Query, TIME_LIMIT};
pub use tables::{Cell, Edit, Home, Row, Table};
