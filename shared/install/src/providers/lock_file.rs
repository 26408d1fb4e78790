//! `.terraform.lock.hcl`, written exactly as the peers write it.

use std::path::PathBuf;

use hectare_model::{Provider, ProviderRelease, TERRAFORM_REGISTRY};
use semver::Version;
use serde::Deserialize;

use crate::{InstallError, Project, Result, at, read_text, write_atomically};

pub(super) struct LockFile {
    path: PathBuf,
    /// The comment at the top, if the file has one.
    header: String,
    as_read: String,
    pub entries: Vec<Locked>,
}

#[derive(Clone)]
pub(super) struct Locked {
    pub provider: Provider,
    pub version: Version,
    pub constraints: String,
    pub hashes: Vec<String>,
}

#[derive(Deserialize)]
struct Arguments {
    version: Version,
    #[serde(default)]
    constraints: String,
    #[serde(default)]
    hashes: Vec<String>,
}

impl LockFile {
    pub fn read(project: &Project) -> Result<LockFile> {
        let path = project.root.join(".terraform.lock.hcl");
        let text = read_text(&path)?.unwrap_or_default();
        let entries = parse(&text).map_err(|error| at(&path)(error).while_doing("read the lock file"))?;
        let header = text.lines().take_while(|line| line.starts_with('#')).flat_map(|line| [line, "\n"]).collect();
        Ok(LockFile { path, header, as_read: render(&entries), entries })
    }

    /// Of entries for both public registries, the one with the provider's own host.
    pub fn get(&self, provider: &Provider) -> Option<&Locked> {
        self.entries
            .iter()
            .filter(|entry| entry.provider == *provider)
            .min_by_key(|entry| entry.provider.host() != provider.host())
    }

    /// Puts `changed` in, and writes the file unless it would say the same.
    pub fn update(mut self, changed: Vec<Locked>) -> Result<()> {
        self.entries.retain(|old| !changed.iter().any(|new| new.provider.to_string() == old.provider.to_string()));
        self.entries.extend(changed);
        let text = render(&self.entries);
        if text == self.as_read {
            return Ok(());
        }
        // Each peer would rewrite the other's header.
        let is_terraforms = self.entries.iter().any(|entry| entry.provider.host() == TERRAFORM_REGISTRY);
        let peer = if is_terraforms { "terraform" } else { "tofu" };
        let usual = format!(
            "# This file is maintained automatically by \"{peer} init\".\n# Manual edits may be lost in future updates.\n"
        );
        write_atomically(&self.path, &(if self.header.is_empty() { usual } else { self.header } + &text))
    }
}

impl Locked {
    pub fn release(&self) -> ProviderRelease {
        ProviderRelease {
            provider: self.provider.clone(),
            version: self.version.to_string(),
            hashes: self.hashes.clone(),
        }
    }

    pub fn add_hashes(&mut self, hashes: Vec<String>) {
        self.hashes.extend(hashes);
        self.hashes.sort();
        self.hashes.dedup();
    }
}

fn parse(text: &str) -> Result<Vec<Locked>> {
    let entry = |block: hcl::Block| {
        let address = block.labels.first().map_or("", |label| label.as_str());
        let invalid = |error: &dyn std::fmt::Display| InstallError::new(format!("in provider {address:?}: {error}"));
        let provider = address.parse().map_err(|error| invalid(&error))?;
        let Arguments { version, constraints, hashes } =
            hcl::from_body(block.body.clone()).map_err(|error| invalid(&error))?;
        let mut locked = Locked { provider, version, constraints, hashes: Vec::new() };
        locked.add_hashes(hashes);
        Ok(locked)
    };
    parse_hcl(text)?.into_blocks().filter(|block| block.identifier() == "provider").map(entry).collect()
}

fn parse_hcl(text: &str) -> Result<hcl::Body> {
    hcl::parse(&format!("{text}\n")).map_err(|error| match error {
        hcl::Error::Parse(error) => InstallError::new(format!("line {}: {}", error.location().line(), error.message())),
        other => InstallError::new(other.to_string()),
    })
}

fn render(entries: &[Locked]) -> String {
    let quoted = |text: &str| hcl::Expression::from(text).to_string();
    let mut sorted: Vec<_> = entries.iter().collect();
    sorted.sort_by_key(|entry| (entry.provider.host(), entry.provider.namespace(), entry.provider.name()));
    let mut out = String::new();
    for Locked { provider, version, constraints, hashes } in sorted {
        out += &format!("\nprovider \"{provider}\" {{\n");
        out += &match constraints.as_str() {
            "" => format!("  version = \"{version}\"\n"),
            _ => format!("  version     = \"{version}\"\n  constraints = {}\n", quoted(constraints)),
        };
        if !hashes.is_empty() {
            out += &format!(
                "  hashes = [\n{}  ]\n",
                hashes.iter().flat_map(|hash| ["    ".into(), quoted(hash), ",\n".into()]).collect::<String>()
            );
        }
        out += "}\n";
    }
    out
}
