//! The JSON formats that the peers publish, so that tools written for them read ours unchanged, and the JSON of a
//! cluster's runs and workers.

pub mod cluster;
pub mod configuration;
pub mod diagnostic;
pub mod events;
pub mod plan;
pub mod schemas;
pub mod state;
pub mod value;

use std::fmt::Display;

use serde::{Serialize, Serializer};

/// An array whose elements are made as they are written, since there may be a million.
struct Streamed<F>(F);

impl<F: Fn() -> I, I: IntoIterator<Item: Serialize>> Serialize for Streamed<F> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0())
    }
}

/// A string, from something that can be displayed.
struct Shown<T>(T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.0)
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}
