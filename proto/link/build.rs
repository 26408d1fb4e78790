//! Takes a checksum of the source that decides how tasks and frames are encoded, for the handshake.

use std::path::Path;
use std::{fs, io};

const SOURCES: [&str; 5] =
    ["../../shared/value/src", "../../shared/lang/src", "../../shared/model/src", "../schema/cluster.proto", "src"];

fn main() -> io::Result<()> {
    let mut checksum = crc32fast::Hasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        add(Path::new(source), &mut checksum)?;
    }
    println!("cargo::rustc-env=ENCODING_CHECKSUM={:08x}", checksum.finalize());
    Ok(())
}

fn add(path: &Path, checksum: &mut crc32fast::Hasher) -> io::Result<()> {
    if path.is_dir() {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        return entries.iter().try_for_each(|entry| add(entry, checksum));
    }
    if path.extension().is_some_and(|extension| extension == "rs" || extension == "proto") {
        // Git may check the same source out with other line endings.
        fs::read_to_string(path)?.lines().for_each(|line| checksum.update(line.as_bytes()));
    }
    Ok(())
}
