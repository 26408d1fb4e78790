//! A worker that joins a hectare cluster.

fn main() {}
