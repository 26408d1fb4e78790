//! A saved plan's file, encrypted if the root's configuration asks for that.

use bytes::Bytes;
use hectare_model::Plan;
use hectare_proto::planfile;
use hectare_store::Cipher;

use crate::context::Context;
use crate::failure::{Result, cannot};
use crate::project::{Encryption, Project};

pub fn encode(context: Context, project: &Project, plan: &Plan, path: &str) -> Result<Vec<u8>> {
    let file = planfile::write(plan).map_err(|error| cannot("write", path, error))?;
    Ok(project.encryption(context)?.plan().encrypt(file)?)
}

pub fn decode(context: Context, file: impl Into<Bytes>, path: &str) -> Result<Plan> {
    planfile::read(&decrypt(context, file.into(), path)?).map_err(|error| cannot("use the plan", path, error))
}

/// The keys are those of the working directory's configuration, since the plan's own is encrypted with it.
fn decrypt(context: Context, file: Bytes, path: &str) -> Result<Bytes> {
    let cipher = match (Cipher::is_encrypted(&file), Encryption::of_folder(context)) {
        (true, encryption) => encryption?.plan().clone(),
        // A `plan` block refuses a plan in the clear. Otherwise such a one needs nothing of the folder.
        (false, Ok(encryption)) if encryption.has_plan_block() => encryption.plan().clone(),
        (false, _) => return Ok(file),
    };
    if cipher.scheme().is_empty() {
        return Err(cannot("use the plan", path, hectare_model::statefile::StateFileError::Encrypted));
    }
    Ok(cipher.decrypt(file).map_err(|error| cannot("use the plan", path, error))?.content)
}
