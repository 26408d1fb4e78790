//! Asks git which files belong to a repository.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashSet;

use crate::parent;

const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";

/// What git has said of a work tree. Paths are relative to its top, and each ends with a null byte.
pub(super) struct GitOutput {
    top: String,
    tracked: String,
    /// What a filter other than git-lfs changes on its way out of the history.
    filtered: String,
    /// A repository of dotfiles has all of its user's files around it, so only the tracked ones count.
    holds_home: bool,
}

/// Its methods take absolute paths.
pub(super) struct Repository<'a> {
    pub top: &'a str,
    holds_home: bool,
    tracked: FxHashSet<&'a str>,
    /// Those that hold a tracked file.
    folders: FxHashSet<&'a str>,
    filtered: FxHashSet<&'a str>,
    /// Started for the first untracked path. Asking about those few is quicker than having git search for them.
    ignore_check: Mutex<Option<IgnoreCheck>>,
}

struct IgnoreCheck {
    git: Child,
    answers: BufReader<ChildStdout>,
}

/// The top of the git work tree that holds a folder. Terragrunt's cache may hold clones, which do not count.
pub fn repository_of(folder: &Path) -> Option<&Path> {
    terragrunt_unit_of(folder).ancestors().find(|above| above.parent().is_some() && above.join(".git").exists())
}

/// Where git keeps the data of the work tree that holds a folder.
pub(super) fn git_folder_of(folder: &Path) -> Option<PathBuf> {
    let top = repository_of(folder)?;
    match top.join(".git") {
        folder if folder.is_dir() => Some(folder),
        _ => finish(start(top, &["rev-parse", "--absolute-git-dir"])).map(|line| line.trim_end_matches('\n').into()),
    }
}

/// The folder whose Terragrunt cache holds this one; or else, this one.
pub fn terragrunt_unit_of(folder: &Path) -> &Path {
    folder.ancestors().filter(|above| above.ends_with(TERRAGRUNT_CACHE)).last().and_then(Path::parent).unwrap_or(folder)
}

/// The whole source that Terragrunt copied for this working directory, two levels below its cache.
pub(super) fn terragrunt_download_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.ancestors().nth(2).is_some_and(|cache| cache.ends_with(TERRAGRUNT_CACHE)))
}

impl GitOutput {
    /// None outside git, or if git cannot tell. Then less is sent, and the rest is withheld.
    pub fn get(root: &str, home: Option<&str>) -> Option<GitOutput> {
        let top = repository_of(Path::new(root))?;
        let tracked = start(top, &["ls-files", "-z", "--cached", "--recurse-submodules"]);
        let filters = finish(start(top, &["config", "--name-only", "--get-regexp", r"^filter\..*\.(smudge|process)$"]));
        let tracked = finish(tracked)?;
        let has_filters = filters.is_some_and(|names| names.lines().any(|name| !name.starts_with("filter.lfs.")));
        Some(GitOutput {
            top: top.to_str()?.into(),
            tracked,
            filtered: if has_filters { filtered(top)? } else { String::new() },
            holds_home: home.is_some_and(|home| Path::new(home).starts_with(top)),
        })
    }

    pub fn repository(&self) -> Repository<'_> {
        let paths: Vec<_> = self.tracked.split_terminator('\0').collect();
        let mut folders = FxHashSet::default();
        for path in &paths {
            let mut folder = parent(path);
            while folders.insert(folder) {
                folder = parent(folder);
            }
        }
        Repository {
            top: &self.top,
            holds_home: self.holds_home,
            tracked: paths.into_iter().collect(),
            folders,
            filtered: self.filtered.split_terminator('\0').collect(),
            ignore_check: Mutex::default(),
        }
    }
}

impl Repository<'_> {
    pub fn tracks(&self, path: &str) -> bool {
        self.relative(path).is_some_and(|path| self.tracked.contains(path))
    }

    /// Whether a tracked file has the same name and content.
    pub fn tracks_same(&self, path: &str) -> bool {
        let name = Path::new(path).file_name();
        let mut namesakes = self.tracked.iter().map(Path::new).filter(|tracked| tracked.file_name() == name);
        let content = |path: &Path| std::fs::read(path).ok();
        namesakes.any(|tracked| {
            content(&Path::new(self.top).join(tracked)).is_some_and(|it| Some(it) == content(path.as_ref()))
        })
    }

    pub fn filters(&self, path: &str) -> bool {
        !self.filtered.is_empty() && self.relative(path).is_some_and(|path| self.filtered.contains(path))
    }

    /// Whether git tracks or would add something in a folder. A repository inside this one is not part of it.
    pub fn may_hold_files(&self, folder: &str) -> bool {
        folder == self.top
            || self.relative(folder).is_some_and(|folder| self.folders.contains(folder))
            || self.would_add(folder) && !Path::new(folder).join(".git").exists()
    }

    pub fn would_add(&self, path: &str) -> bool {
        let Some(path) = self.relative(path).filter(|_| !self.holds_home) else { return false };
        let mut check = self.ignore_check.lock().unwrap_or_else(PoisonError::into_inner);
        if check.is_none() {
            *check = IgnoreCheck::start(Path::new(self.top));
        }
        check.as_mut().and_then(|check| check.ignores(path)) == Some(false)
    }

    fn relative<'p>(&self, path: &'p str) -> Option<&'p str> {
        path.strip_prefix(self.top)?.strip_prefix('/')
    }
}

impl IgnoreCheck {
    fn start(top: &Path) -> Option<IgnoreCheck> {
        let mut git = start(top, &["check-ignore", "-z", "--stdin", "--no-index", "--verbose", "--non-matching"])?;
        Some(IgnoreCheck { answers: BufReader::new(git.stdout.take()?), git })
    }

    fn ignores(&mut self, path: &str) -> Option<bool> {
        // With the dot, no name is taken for one of git's special forms of a path.
        self.git.stdin.as_mut()?.write_all(format!("./{path}\0").as_bytes()).ok()?;
        let mut fields = (&mut self.answers).split(0);
        let [_source, _line, pattern, _path] = [(); 4].map(|()| fields.next()?.ok());
        pattern.map(|pattern| !pattern.is_empty() && !pattern.starts_with(b"!"))
    }
}

impl Drop for IgnoreCheck {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.git.wait();
    }
}

fn filtered(top: &Path) -> Option<String> {
    let paths = finish(start(top, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
    let mut git = start(top, &["check-attr", "-z", "--stdin", "filter"])?;
    let mut input = git.stdin.take()?;
    let answer = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(paths.as_bytes()));
        finish(Some(git))
    })?;
    let fields: Vec<_> = answer.split('\0').collect();
    let filtered = fields.chunks_exact(3).filter(|line| !matches!(line[2], "unspecified" | "unset" | "lfs"));
    Some(filtered.flat_map(|line| [line[0], "\0"]).collect())
}

/// CI jobs often run in a checkout that another user owns. That is safe here, as these commands run no hook but the
/// file monitor, which is turned off.
fn start(top: &Path, arguments: &[&str]) -> Option<Child> {
    let mut git = Command::new("git");
    git.current_dir(top).args(["-c", "safe.directory=*", "-c", "core.fsmonitor=false"]).args(arguments);
    // A hook that runs hectare has these set for its own repository and commit.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE").env_remove("GIT_FLUSH");
    git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

fn finish(git: Option<Child>) -> Option<String> {
    let output = git?.wait_with_output().ok().filter(|output| output.status.success())?;
    Some(
        String::from_utf8(output.stdout).unwrap_or_else(|other| String::from_utf8_lossy(other.as_bytes()).into_owned()),
    )
}
