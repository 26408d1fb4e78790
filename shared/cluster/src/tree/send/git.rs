//! Asks git which files belong to a repository.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustc_hash::FxHashSet;

use crate::tree::parent;

const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";

/// Paths are what follows the top's: a slash and names.
#[derive(Default)]
pub(super) struct Repository {
    pub top: String,
    pub git_folder: PathBuf,
    tracked: FxHashSet<Box<str>>,
    /// What `git add` would take.
    addable: FxHashSet<Box<str>>,
    /// Those that hold any of these.
    folders: FxHashSet<Box<str>>,
    /// What a filter other than git-lfs has changed on its way out of the history.
    filtered: FxHashSet<Box<str>>,
}

/// The top of the git work tree that holds a folder. Terragrunt's cache may hold clones, which do not count.
pub fn repository_of(folder: &Path) -> Option<&Path> {
    terragrunt_unit_of(folder).ancestors().find(|above| above.parent().is_some() && above.join(".git").exists())
}

/// The folder whose Terragrunt cache holds this one; or else, this one.
pub fn terragrunt_unit_of(folder: &Path) -> &Path {
    folder.ancestors().filter(|above| above.ends_with(TERRAGRUNT_CACHE)).last().and_then(Path::parent).unwrap_or(folder)
}

/// The whole source that Terragrunt copied for this working directory, two levels below its cache.
pub(super) fn terragrunt_download_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.ancestors().nth(2).is_some_and(|cache| cache.ends_with(TERRAGRUNT_CACHE)))
}

impl Repository {
    /// None outside git, or if git cannot tell. Then less is sent, and the rest is withheld.
    pub fn read(root: &str, home: Option<&str>) -> Option<Repository> {
        let top = repository_of(Path::new(root))?;
        let tracked = start(top, &["ls-files", "-z", "--cached", "--recurse-submodules"]);
        // A repository of dotfiles has all of its user's files around it.
        let holds_home = home.is_some_and(|home| Path::new(home).starts_with(top));
        let addable = (!holds_home).then(|| start(top, &["ls-files", "-z", "--others", "--exclude-standard"]));
        let filters = start(top, &["config", "--name-only", "--get-regexp", r"^filter\..*\.(smudge|process)$"]);
        let git_folder = start(top, &["rev-parse", "--absolute-git-dir"]);

        let git_folder = finish(git_folder);
        let has_filters = finish(filters).is_some_and(|names| names.lines().any(|it| !it.starts_with("filter.lfs.")));
        let tracked = finish(tracked).map(|listed| paths(&listed));
        let addable = addable.map_or(Some(String::new()), finish).map(|listed| paths(&listed));
        let mut repository = Repository {
            top: top.to_str()?.into(),
            git_folder: git_folder?.trim_end_matches('\n').into(),
            tracked: tracked?,
            addable: addable?,
            ..Repository::default()
        };
        for path in repository.tracked.iter().chain(&repository.addable) {
            let mut folder = parent(path);
            while !repository.folders.contains(folder) {
                repository.folders.insert(folder.into());
                folder = parent(folder);
            }
        }
        if has_filters {
            repository.filtered = filtered(top, repository.tracked.iter().chain(&repository.addable))?;
        }
        Some(repository)
    }

    pub fn tracks(&self, path: &str) -> bool {
        self.has(&self.tracked, path)
    }

    pub fn would_add(&self, path: &str) -> bool {
        self.has(&self.addable, path)
    }

    pub fn has_files_below(&self, folder: &str) -> bool {
        self.has(&self.folders, folder)
    }

    pub fn filters(&self, path: &str) -> bool {
        self.has(&self.filtered, path)
    }

    fn has(&self, paths: &FxHashSet<Box<str>>, path: &str) -> bool {
        path.strip_prefix(&self.top).is_some_and(|rest| paths.contains(rest))
    }
}

fn filtered<'a>(top: &Path, paths: impl Iterator<Item = &'a Box<str>>) -> Option<FxHashSet<Box<str>>> {
    let question: String = paths.flat_map(|path| [&path[1..], "\0"]).collect();
    let mut git = start(top, &["check-attr", "-z", "--stdin", "filter"])?;
    let mut input = git.stdin.take()?;
    let answer = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(question.as_bytes()));
        finish(Some(git))
    })?;
    let fields: Vec<_> = answer.split('\0').collect();
    let filtered = fields.chunks_exact(3).filter(|line| !matches!(line[2], "unspecified" | "unset" | "lfs"));
    Some(filtered.map(|line| format!("/{}", line[0]).into()).collect())
}

/// A repository inside this one is listed with a final slash, and is not part of it.
fn paths(listed: &str) -> FxHashSet<Box<str>> {
    listed.split_terminator('\0').filter(|path| !path.ends_with('/')).map(|path| ["/", path].concat().into()).collect()
}

/// CI jobs often run in a checkout that another user owns. That is safe here, as these commands run no hook but the
/// file monitor, which is turned off.
fn start(top: &Path, arguments: &[&str]) -> Option<Child> {
    let mut git = Command::new("git");
    git.current_dir(top).args(["-c", "safe.directory=*", "-c", "core.fsmonitor=false"]).args(arguments);
    // A hook that runs hectare has these set for its own repository and commit.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

fn finish(git: Option<Child>) -> Option<String> {
    let output = git?.wait_with_output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
