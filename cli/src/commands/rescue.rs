//! Keeps a state that its store did not take, as `errored.tfstate`.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::State;
use hectare_run::Saved;
use hectare_store::Cipher;

use crate::context::Context;
use crate::failure::Failure;
use crate::project::Project;

pub fn rescue(state: &State, saved: Saved, project: &Project, context: Context) -> Diagnostics {
    // One serial on, so that `state push` takes it.
    let mut next = state.clone();
    next.revision.serial += 1;
    let mut diagnostics = Diagnostics::default();
    // An embedded run has fetched its key before it began. The submitter of a cluster's run may be unable to.
    let encrypted = project.encryption(context).and_then(|it| Ok(it.state.encrypt_state(&next)?));
    let content = encrypted.or_else(|Failure(cause)| {
        diagnostics.extend(cause);
        let detail = "There is no key for it here, and the state would be lost otherwise.";
        diagnostics.push(Diagnostic::warning("The rescued state is not encrypted", detail));
        Cipher::default().encrypt_state(&next)
    });
    match content {
        Ok(content) => diagnostics.push(keep(&content, saved, context)),
        Err(error) => diagnostics.extend(Failure::from(error).0),
    }
    diagnostics
}

/// The state holds secrets, so it goes to the terminal only if it would otherwise be lost.
fn keep(content: &[u8], saved: Saved, Context { ui, workdir, .. }: Context) -> Diagnostic {
    let names = (0..).map(|n| if n == 0 { "errored.tfstate".into() } else { format!("errored.{n}.tfstate") });
    let name: String = names.into_iter().find(|name| !workdir.path(name).exists()).unwrap_or_default();
    let path = workdir.path(&name);
    let write = |mut file: File| {
        let written = file.write_all(content).and_then(|()| file.sync_all());
        // A file that is cut off must not pass for the state.
        written.inspect_err(|_| drop(std::fs::remove_file(&path)))
    };
    let written = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).and_then(write);
    let push = format!("`hectare state push {name}`");
    let summary = "The new state could not be stored";
    match (written, saved) {
        (Ok(()), Saved::Not) => Diagnostic::error(summary, format!("It was written to {name}."))
            .hint(format!("before anything else, run {push}")),
        (Ok(()), _) => Diagnostic::error(summary, format!("It was written to {name} too."))
            .hint(format!("if this working directory will be thrown away, keep that file for {push}")),
        (Err(error), Saved::Not) => {
            let _ = ui.stderr.lock().write_all(content);
            let detail =
                format!("Writing {name} failed too ({error}), so it was printed on stderr. Save it as that file.");
            Diagnostic::error(summary, detail).hint(format!("before anything else, run {push}"))
        }
        (Err(error), _) => Diagnostic::error(summary, format!("Writing {name} failed too ({error})."))
            .hint("keep this working directory, since its journal has the results"),
    }
}
