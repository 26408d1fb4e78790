//! The coordinator of a hectare cluster.

fn main() {}
