//! Generates the Rust for every file in `schema/`, with protox, so that no `protoc` is needed.

use std::error::Error;
use std::fs;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut files = fs::read_dir("schema")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["schema"])?;
    // Openings, copy orders and bundles are rare, and would otherwise set the size of every frame.
    tonic_prost_build::configure()
        .bytes(".")
        .boxed(".hectare.cluster.Frame.body.open")
        .boxed(".hectare.cluster.Frame.body.copy_order")
        .boxed(".hectare.cluster.Frame.body.recalled")
        .boxed(".hectare.cluster.RootUpdate.root")
        .boxed(".hectare.cluster.Frame.body.check_order")
        .boxed(".hectare.cluster.Frame.body.identity")
        .extern_path(".hectare.cluster.Events", "crate::cluster::Events")
        .compile_fds(descriptors)?;
    Ok(())
}
