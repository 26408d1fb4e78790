//! What a user is told about a path that a run on a cluster does not have.

use std::io;

use hectare_lang::functions::Withheld;
use hectare_proto::cluster::withheld::Reason;

/// A path that was not sent, and why.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// As the root module would write it.
    pub path: String,
    pub reason: Reason,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Refusal { path, reason } = self;
        let why = match reason {
            Reason::NotIncluded => "it lies outside the git repository and the modules' folders",
            Reason::IgnoredByGit => "git ignores it",
            Reason::Terraformignore => ".terraformignore names it",
            Reason::Secret => "it looks like a state, a plan or a secret, and git does not track it",
            Reason::VariableFile => "it is a variable file of this run",
            Reason::FilteredByGit => "a git filter may have decrypted it",
            Reason::ToolData => "it holds the data of git, Terragrunt or hectare",
            Reason::Unreadable => "it is no regular file or folder that can be read, or its name is not UTF-8",
            Reason::LinkLeavesTree => "it is a link that leads out of the run's files",
            Reason::RepositoryTooLarge => "the repository passes the limits of a run's files",
        };
        write!(out, "on a cluster, {path:?} is not sent, because {why}")?;
        match reason {
            Reason::Terraformignore => write!(out, "; to send it, take it out of .terraformignore"),
            Reason::VariableFile => write!(out, "; use the values of its variables instead"),
            Reason::Unreadable => Ok(()),
            _ => write!(out, "; to send it, put `files {{ include = [{path:?}] }}` in the root module's hectare.hcl"),
        }
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> io::Error {
        io::Error::new(io::ErrorKind::PermissionDenied, Withheld(refusal.to_string()))
    }
}
