//! The `checksum` parameter of a module's source: `TYPE:HEX`, hex alone, or `file:URL` for a list of checksums.

use std::fs::File;
use std::io;
use std::path::Path;

use sha2::Digest;

use crate::{InstallError, Result, at};

/// Each with the length of its digest.
const TYPES: [(&str, usize); 4] = [("md5", 16), ("sha1", 20), ("sha256", 32), ("sha512", 64)];

pub(super) struct Checksum {
    kind: &'static str,
    digest: Vec<u8>,
}

impl Checksum {
    pub fn parse(text: &str) -> Result<Checksum> {
        let (named, hex) = text.split_once(':').map_or((None, text), |(kind, hex)| (Some(kind.to_lowercase()), hex));
        let digest = hex::decode(hex).unwrap_or_default();
        let fits =
            |(kind, length): &(&str, usize)| *length == digest.len() && named.as_ref().is_none_or(|it| it == kind);
        let invalid = "its checksum must be md5, sha1, sha256 or sha512, then a colon and the digest in hex";
        let (kind, _) = TYPES.into_iter().find(fits).ok_or_else(|| InstallError::new(invalid))?;
        Ok(Checksum { kind, digest })
    }

    /// The checksum of the file `name` in a list as `sha256sum` writes it, with or without `--tag`.
    pub fn in_list(list: &str, name: &str) -> Result<Checksum> {
        let is_named = |listed: &str| listed.trim_matches(['*', '(', ')']).rsplit('/').next() == Some(name);
        let mut lines = list.trim_start_matches('\u{feff}').lines();
        let found = lines.find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [hex] => Some(hex),
            [hex, listed] | [_, listed, "=", hex] => is_named(listed).then_some(hex),
            _ => None,
        });
        Checksum::parse(found.ok_or_else(|| InstallError::new(format!("its list of checksums has none for {name}")))?)
    }

    pub fn check(&self, file: &Path) -> Result<()> {
        let found = match self.kind {
            "md5" => digest::<md5::Md5>(file),
            "sha1" => digest::<sha1::Sha1>(file),
            "sha256" => digest::<sha2::Sha256>(file),
            _ => digest::<sha2::Sha512>(file),
        };
        match found.map_err(at(file))? {
            found if found == self.digest => Ok(()),
            found => Err(InstallError::new(format!(
                "its package has the checksum {}:{}, and not the one that its source gives",
                self.kind,
                hex::encode(found)
            ))),
        }
    }
}

fn digest<D: Digest + io::Write>(file: &Path) -> io::Result<Vec<u8>> {
    let mut hasher = D::new();
    io::copy(&mut File::open(file)?, &mut hasher).map(|_| hasher.finalize().to_vec())
}
