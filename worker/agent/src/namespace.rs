//! Starts a run's program in a mount namespace of its own, where the run's copy lies at the submitter's paths and the
//! files of other runs are hidden.
//!
//! The worker starts itself again for that, as a launcher which makes the mounts and then becomes the program. It cannot
//! be done between fork and exec: the worker is not dumpable, so its child could not write its own map of users.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use clap::Parser;

/// The first argument of the launcher.
pub const COMMAND: &str = "enter-mount-namespace";

#[derive(Parser)]
pub struct Mounts {
    /// The run's own folder, which stays visible
    #[arg(long)]
    pub folder: PathBuf,
    /// What comes before the submitter's paths in the copy
    #[arg(long)]
    pub base: PathBuf,
    #[arg(long = "area")]
    pub areas: Vec<PathBuf>,
    /// Another path of one of their folders, where the copy has a link
    #[arg(long)]
    pub alias: Option<PathBuf>,
    /// Folders that are to look empty
    #[arg(long = "hide")]
    pub hidden: Vec<PathBuf>,
    /// Without one, it only shows that the mounts can be made
    #[arg(last = true)]
    pub program: Vec<OsString>,
}

impl Mounts {
    /// What goes before a program and its arguments.
    pub fn launcher(&self) -> Vec<OsString> {
        // This path leads to the worker's program also after an upgrade has replaced its file.
        let mut words: Vec<OsString> = vec!["/proc/self/exe".into(), COMMAND.into()];
        let mut add = |option: &str, path: &Path| words.extend([option.into(), path.into()]);
        add("--folder", &self.folder);
        add("--base", &self.base);
        self.areas.iter().for_each(|area| add("--area", area));
        self.alias.iter().for_each(|alias| add("--alias", alias));
        self.hidden.iter().for_each(|folder| add("--hide", folder));
        words.push("--".into());
        words
    }

    /// Fails with the reason if this system does not let the worker make them.
    pub fn try_out(&self) -> anyhow::Result<()> {
        let launcher = self.launcher();
        let ended = Command::new(&launcher[0]).args(&launcher[1..]).stdin(Stdio::null()).output()?;
        anyhow::ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
        Ok(())
    }

    /// Returns only on failure, or without a program.
    fn launch(self) -> anyhow::Result<()> {
        let directory = std::env::current_dir()?;
        let seen = directory.strip_prefix(&self.base).map(|rest| Path::new("/").join(rest));
        let seen = seen.ok().filter(|seen| self.areas.iter().any(|area| seen.starts_with(area)));
        platform::enter(&self).context("cannot make a mount namespace")?;
        std::env::set_current_dir(seen.unwrap_or(directory))?;
        let Some((program, arguments)) = self.program.split_first() else { return Ok(()) };
        let failure: io::Error = Command::new(program).args(arguments).exec();
        Err(failure).with_context(|| format!("cannot run {}", program.display()))
    }
}

/// The launcher's whole life. The process must have no other thread.
pub fn run_launcher() -> ! {
    let launched = Mounts::parse_from(std::env::args_os().skip(1)).launch();
    std::process::exit(launched.inspect_err(|error| eprintln!("{error:#}")).map_or(127, |()| 0))
}

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::{self, File, FileType, Metadata};
    use std::io;
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use rustix::mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change, mount_move, unmount,
    };
    use rustix::process::{getegid, geteuid, pivot_root};
    use rustix::thread::{UnshareFlags, unshare_unsafe};

    use super::Mounts;

    pub fn enter(mounts: &Mounts) -> io::Result<()> {
        unshare()?;
        // Mounts made here stay here, and those that the machine makes later still arrive.
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        for area in mounts.areas.iter().chain(&mounts.alias) {
            let copy = mounts.base.join(area.strip_prefix("/").unwrap_or(area));
            let copy = if mounts.alias.as_ref() == Some(area) { fs::read_link(copy)? } else { copy };
            // The copy is filled only for programs that may read it.
            let Ok(found) = copy.symlink_metadata() else { continue };
            if found.is_symlink() {
                continue;
            }
            if !find_mount_point(area, &found) {
                let nearest = area.ancestors().skip(1).find(|above| above.is_dir()).unwrap_or(Path::new("/"));
                make_writable(&nearest.canonicalize()?, area, &mounts.folder.join("mounts"))?;
                fs::create_dir_all(area.parent().unwrap_or(area))?;
                create_like(area, found.file_type())?;
            }
            mount_bind_recursive(&copy, area)?;
        }
        // The working directory still leads to the run's folder once that is covered.
        std::env::set_current_dir(&mounts.folder)?;
        mounts.hidden.iter().try_for_each(|folder| mount_memory(folder))?;
        fs::create_dir_all(&mounts.folder)?;
        Ok(mount_bind_recursive(".", &mounts.folder)?)
    }

    /// A worker that may mount needs no user namespace, in which `sudo` and `chown` would not work.
    fn unshare() -> io::Result<()> {
        let user = geteuid().as_raw();
        let group = getegid().as_raw();
        // SAFETY: the flags do not touch the table of descriptors, which is what makes the call unsafe.
        let unshare = |flags| unsafe { unshare_unsafe(flags) };
        if unshare(UnshareFlags::NEWNS).is_err() {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        }
        Ok(())
    }

    /// Where the worker may write, it makes the empty folders on its real disk. Covering such a place, as `/tmp`, would
    /// keep what one program puts there from the next. It leaves no empty file, which would mislead other programs.
    fn find_mount_point(place: &Path, copy: &Metadata) -> bool {
        if copy.is_dir() { fs::create_dir_all(place).is_ok() } else { place.is_file() }
    }

    fn create_like(place: &Path, kind: FileType) -> io::Result<()> {
        if kind.is_dir() { fs::create_dir(place) } else { File::create_new(place).map(drop) }
    }

    /// Covers a folder with one in memory that holds the same, but for what is in the way of `area`.
    fn make_writable(folder: &Path, area: &Path, staging: &Path) -> io::Result<()> {
        fs::create_dir_all(staging)?;
        mount_memory(staging)?;
        // A worker may be allowed to pass through a folder and not to list it.
        for child in fs::read_dir(folder).into_iter().flatten().flatten().filter(|child| child.path() != area) {
            let place = staging.join(child.file_name());
            let kind = child.file_type()?;
            if kind.is_symlink() {
                symlink(fs::read_link(child.path())?, place)?;
                continue;
            }
            create_like(&place, kind)?;
            match mount_bind_recursive(child.path(), &place) {
                Err(rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS) => {}
                bound => bound?,
            }
        }
        if folder.parent().is_some() {
            return Ok(mount_move(staging, folder)?);
        }
        std::env::set_current_dir(staging)?;
        pivot_root(".", ".")?;
        Ok(unmount(".", UnmountFlags::DETACH)?)
    }

    fn mount_memory(place: &Path) -> io::Result<()> {
        Ok(mount("tmpfs", place, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub fn enter(_: &super::Mounts) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
