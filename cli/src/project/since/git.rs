//! Asks git about the branch that is checked out. Nothing here writes to the repository.

use std::collections::hash_map::Entry;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::rc::Rc;

use hectare_model::Branch;

use crate::context::{Context, Shared};
use crate::failure::{Failure, Result, failed, sentence};

const SUMMARY: &str = "Cannot compare with git";

pub struct Git {
    /// The top of the work tree. Paths that git gives or takes are relative to it.
    pub top: String,
    /// Many roots ask the same of one repository.
    shared: Option<Rc<Shared>>,
}

/// The commit that is checked out.
pub struct Head {
    pub id: String,
    pub branch: Option<String>,
    pub subject: String,
}

/// A tracked path that differs between a commit and the working tree.
pub struct Changed {
    pub path: String,
    pub was: Was,
}

pub enum Was {
    Absent,
    File(Blob),
    LinkOrSubmodule,
}

#[derive(Clone)]
pub struct Blob {
    pub id: String,
    pub path: String,
    pub is_deleted: bool,
}

impl Git {
    pub fn at(top: &str, context: Context) -> Git {
        Git { top: top.into(), shared: context.estate.map(|estate| estate.shared.clone()) }
    }

    pub fn around_root(context: Context) -> Result<Git> {
        let root = context.workdir.root.as_str();
        let top = Git::at(root, context).line(&["rev-parse", "--show-toplevel"]);
        let top = top.map_err(|failure| failure.hint("-since needs git, and a work tree around the root"))?;
        let git = Git::at(&top, context);
        // Terragrunt runs in a copy, where every file would look unchanged.
        let is_copy = hectare_tree::terragrunt_unit_of(Path::new(root)) != Path::new(root);
        if is_copy || root != git.top && git.run(&["check-ignore", "--quiet", "--", root])?.status.success() {
            return Err(failed(SUMMARY, format!("-since needs a root module that git can track, and {root} is not.")));
        }
        Ok(git)
    }

    /// Also gives the commit that the reference names. Git gets the reference only after `--end-of-options`, so it is
    /// never taken for an option.
    pub fn branch(&self, reference: &str) -> Result<(Branch, String)> {
        let resolve = |name: &str| {
            let id =
                self.line(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]);
            id.ok().filter(|id| id.chars().all(|digit| digit.is_ascii_hexdigit()))
        };
        let other = resolve(reference).filter(|_| !reference.is_empty()).ok_or_else(|| {
            failed(SUMMARY, format!("-since={reference} names no commit of this repository."))
                .hint("if it is a remote's branch, fetch it, and name it as in origin/main")
        })?;
        let head = resolve("HEAD").ok_or_else(|| failed(SUMMARY, "The branch that is checked out has no commit."))?;
        let merge_base = self.line(&["merge-base", &other, &head]).map_err(|_| self.no_merge_base(reference))?;
        let name = self.line(&["symbolic-ref", "--quiet", "HEAD"]).unwrap_or(head);
        Ok((Branch { reference: reference.into(), name, merge_base }, other))
    }

    /// The newest commits that the branch has and the base lacks.
    pub fn commits_after(&self, base: &str, most: usize) -> Result<Vec<String>> {
        let ids = self.line(&["rev-list", &format!("--max-count={most}"), &format!("{base}..HEAD"), "--"])?;
        Ok(ids.lines().map(String::from).collect())
    }

    /// The commit that is checked out, and then its nearest ancestors.
    pub fn recent_commits(&self, most: usize) -> Result<Vec<String>> {
        let listed = self.line(&["rev-list", &format!("--max-count={most}"), "HEAD", "--"])?;
        let mut ids = Vec::from_iter(listed.lines().map(String::from));
        // A shallow clone lists no ancestor of its oldest commit, which still names its parents.
        if let Some(oldest) = ids.last().filter(|_| ids.len() < most) {
            let commit = self.line(&["cat-file", "commit", oldest])?;
            let header = commit.lines().take_while(|line| !line.is_empty());
            ids.extend(header.filter_map(|line| line.strip_prefix("parent ")).map(String::from));
        }
        Ok(ids)
    }

    pub fn head(&self) -> Option<Head> {
        let log = [
            "log",
            "--max-count=1",
            "--no-show-signature",
            "--decorate=short",
            "--format=%H%x00%D%x00%s%x00",
            "HEAD",
            "--",
        ];
        let [id, references, subject, ..] = &self.fields(&log).ok()?[..] else { return None };
        let branch = references.split(", ").find_map(|it| it.strip_prefix("HEAD -> ")).map(String::from);
        Some(Head { id: id.clone(), branch, subject: subject.clone() })
    }

    pub fn changed_since(&self, commit: &str) -> Result<Vec<Changed>> {
        let options = ["--raw", "-z", "--no-abbrev", "--no-renames", "--no-ext-diff", "--ignore-submodules=untracked"];
        let fields = self.fields(&[&["diff"], &options[..], &[commit, "--"]].concat())?;
        let changed = |entry: &[String; 2]| {
            let [modes, path] = entry.clone();
            let was = match Vec::from_iter(modes.split(' '))[..] {
                [":000000", ..] => Was::Absent,
                [":100644" | ":100755", _, id, _, status] => {
                    Was::File(Blob { id: id.into(), path: path.clone(), is_deleted: status == "D" })
                }
                _ => Was::LinkOrSubmodule,
            };
            Changed { path, was }
        };
        Ok(fields.as_chunks().0.iter().map(changed).collect())
    }

    pub fn changed_between(&self, one: &str, other: &str) -> Result<Vec<String>> {
        self.fields(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", one, other, "--"])
    }

    /// The files that git neither tracks nor ignores.
    pub fn untracked(&self) -> Result<Vec<String>> {
        self.fields(&["ls-files", "-z", "--others", "--exclude-standard"])
    }

    pub fn links(&self) -> Result<Vec<String>> {
        let entries = self.fields(&["ls-files", "-z", "--stage"])?;
        Ok(entries.iter().filter_map(|entry| Some(entry.strip_prefix("120000 ")?.split_once('\t')?.1.into())).collect())
    }

    /// The file as a checkout would write it: decrypted, and with this machine's line ends.
    pub fn checked_out(&self, blob: &Blob) -> Result<Vec<u8>> {
        self.bytes(&["cat-file", "--filters", &format!("--path={}", blob.path), &blob.id])
    }

    /// The file as the history holds it.
    pub fn committed(&self, blob: &Blob) -> Result<Vec<u8>> {
        self.bytes(&["cat-file", "blob", &blob.id])
    }

    fn no_merge_base(&self, reference: &str) -> Failure {
        let detail = format!("This branch and {reference} have no merge base");
        if self.line(&["rev-parse", "--is-shallow-repository"]).is_ok_and(|answer| answer == "true") {
            return failed(SUMMARY, detail + " in this shallow clone.").hint("run `git fetch --unshallow`");
        }
        failed(SUMMARY, detail + ", since they share no commit.")
    }

    fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments)?).trim_end_matches('\n').into())
    }

    fn fields(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments)?).split_terminator('\0').map(String::from).collect())
    }

    fn bytes(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = self.run(arguments)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(failed(SUMMARY, sentence(format_args!("git said: {}", String::from_utf8_lossy(&output.stderr).trim()))))
    }

    fn run(&self, arguments: &[&str]) -> Result<Output> {
        let Some(shared) = &self.shared else { return self.start(arguments) };
        let key = [self.top.as_str()].iter().chain(arguments).map(|word| word.to_string()).collect();
        Ok(match shared.git_outputs.borrow_mut().entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.start(arguments)?).clone(),
        })
    }

    fn start(&self, arguments: &[&str]) -> Result<Output> {
        let mut git = Command::new("git");
        git.current_dir(&self.top).args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).args(arguments);
        // A hook that runs hectare has these set for its own repository and commit.
        git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        git.stdin(Stdio::null()).output().map_err(|error| failed(SUMMARY, format!("Cannot run git: {error}.")))
    }
}
