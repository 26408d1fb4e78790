//! Tests that drive the real binaries. They are one program, since each program is slow to link.

mod backends;
mod cluster;
mod code_map;
mod commands;
mod conformance;
mod deferral;
mod doubts;
mod examples;
mod exposed_secrets;
mod flags;
mod interruption;
mod linear;
mod links;
mod mistakes;
mod newer_releases;
mod observing;
mod ordering;
mod outcomes;
mod panics;
mod provider_memory;
mod providers;
mod roots;
mod since;
mod ssh;
mod testing;
mod trust;
