//! macOS: libproc tells of processes. It has no containers, and cannot end a program with its parent.

use std::io;
use std::path::Path;
use std::process::Command;

use crate::Change;

/// No process of a run has more children.
const MOST_CHILDREN: usize = 4096;

/// In bytes.
pub fn resident_memory(process: u32) -> Option<u64> {
    let size = size_of::<libc::proc_taskinfo>() as libc::c_int;
    // SAFETY: the struct holds only numbers, and the call writes at most `size` bytes into it.
    unsafe {
        let mut task: libc::proc_taskinfo = std::mem::zeroed();
        let filled = libc::proc_pidinfo(process as i32, libc::PROC_PIDTASKINFO, 0, (&raw mut task).cast(), size);
        (filled == size).then_some(task.pti_resident_size)
    }
}

pub fn children_of(process: u32) -> Vec<u32> {
    let mut children = vec![0_u32; MOST_CHILDREN];
    let size = size_of_val(&children[..]) as libc::c_int;
    // SAFETY: the call writes at most `size` bytes of process ids.
    unsafe { libc::proc_listchildpids(process as i32, children.as_mut_ptr().cast(), size) };
    children.retain(|child| *child != 0);
    children
}

/// The program outlives a parent that is killed, as the peers' providers do.
pub fn die_with_parent(_: &mut Command) {}

pub fn container_memory() -> Option<u64> {
    None
}

/// There is none, so its caller looks at every file.
pub enum Watcher {}

impl Watcher {
    pub fn new() -> io::Result<Watcher> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn add(&mut self, _: &Path, _: &str) -> io::Result<()> {
        match *self {}
    }

    pub fn changes(&mut self) -> Option<Vec<Change>> {
        match *self {}
    }
}
