//! Finds the `hectare.hcl` files between the root module and the top of its repository.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use hectare_config::SETTINGS_FILE;
use hectare_tree::{repository_of, terragrunt_unit_of};

/// Adds the inherited settings files to those of the root, under names such as `../hectare.hcl`.
pub fn add_inherited(root: &Path, files: &mut BTreeMap<String, Vec<u8>>) -> Result<(), String> {
    let unit = terragrunt_unit_of(root);
    let top = repository_of(root).unwrap_or(unit);
    let mut originals = Vec::new();
    let folders: Vec<_> = root.ancestors().take_while(|folder| folder.starts_with(top)).collect();
    for (levels, folder) in folders.into_iter().enumerate().rev() {
        let name = format!("{}{SETTINGS_FILE}", "../".repeat(levels));
        let bytes = match fs::read(root.join(&name)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => continue,
            read => read.map_err(|error| format!("{name}: {error}"))?,
        };
        if unit.starts_with(folder) {
            originals.push(bytes.clone());
        } else if originals.contains(&bytes) {
            // Terragrunt copied it here, where its relative paths lead elsewhere.
            files.remove(&name);
            continue;
        }
        files.insert(name, bytes);
    }
    Ok(())
}
