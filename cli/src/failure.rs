//! How a command fails.

use std::fmt::Display;
use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_store::StoreError;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// What is still to be reported: nothing, if the user has been told already.
#[derive(Debug, Default)]
pub struct Failure(pub Diagnostics);

pub fn failed(summary: impl Into<String>, detail: impl Into<String>) -> Failure {
    Diagnostic::error(summary, detail).into()
}

pub fn cannot(verb: &str, path: impl AsRef<Path>, cause: impl Display) -> Failure {
    failed(format!("Cannot {verb} {}", path.as_ref().display()), sentence(cause))
}

/// The text with a full stop, and a capital unless it starts with a path or an address.
pub fn sentence(text: impl Display) -> String {
    let mut text = text.to_string();
    let starts_with_word = text.split([' ', ':', ',']).next().is_some_and(|word| word.chars().all(char::is_alphabetic));
    if let Some(first) = text.get_mut(..1).filter(|_| starts_with_word) {
        first.make_ascii_uppercase();
    }
    if text.ends_with(['.', '?', '\n']) { text } else { text + "." }
}

pub fn read_file(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    std::fs::read(&path).map_err(|error| cannot("read", path, error))
}

/// For a file that holds sensitive values in the clear. Only its owner may read it, also if it replaces a file.
pub fn create_privately(path: &str) -> io::Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let metadata = file.metadata()?;
    // A device, such as /dev/null, keeps its mode.
    if metadata.is_file() && metadata.permissions().mode() & 0o077 != 0 {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(file)
}

impl Failure {
    pub fn hint(mut self, hint: impl Into<String>) -> Failure {
        if let Some(last) = self.0.last_mut() {
            last.hint = Some(hint.into());
        }
        self
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Failure {
        Failure(diagnostic.into())
    }
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Failure {
        Failure(diagnostics)
    }
}

impl From<Failure> for Diagnostics {
    fn from(failure: Failure) -> Diagnostics {
        failure.0
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Failure {
        let summary = match error {
            StoreError::Locked(_) => "Error acquiring the state lock",
            StoreError::Unreadable(_) => "Unreadable state",
            StoreError::Unavailable(_) => "The state's storage failed",
            StoreError::Fenced(_) | StoreError::NoRoom(_) | StoreError::Forbidden { .. } | StoreError::Refused(_) => {
                "The state's storage refused the request"
            }
        };
        failed(summary, sentence(error))
    }
}

/// A reader such as `head` may stop listening; that is no failure.
pub fn of_output(result: io::Result<()>) -> Result {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot("write", "the output", error)),
        _ => Ok(()),
    }
}
