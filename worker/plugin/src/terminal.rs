//! How the programs of a run stand to the terminal, and how to kill one with all that it has started.
//!
//! A program may ask on `/dev/tty`, as ssh, sudo and aws-vault do. Only the terminal's foreground process group can
//! read there; any other is stopped when it tries. But that group also gets Ctrl-C, which must let running calls finish.

use std::fs::File;
use std::io;

use rustix::process::{Pid, Signal};
use tokio::process::Command;

/// In the foreground, the program stays there with us, and ignores the terminal's interrupts. Otherwise it gets a
/// session of its own, which has no terminal, so that a question fails and does not hang.
pub fn shield_from_interrupts(command: &mut Command) {
    let prepare = if is_in_foreground() { ignore_interrupts } else { start_session };
    // SAFETY: between fork and exec both only make system calls, and allocate nothing.
    unsafe { command.pre_exec(prepare) };
}

/// The process must not have been waited for, so that its id is still its own.
pub fn kill_with_descendants(id: u32) {
    let Some(process) = Pid::from_raw(id as i32) else { return };
    // Stopped, it starts no more children, and reaps none whose id could then be given to a stranger.
    _ = rustix::process::kill_process(process, Signal::STOP);
    hectare_os::children_of(id).into_iter().for_each(kill_with_descendants);
    // If it has a group of its own, that also holds the descendants whose parents have ended.
    _ = rustix::process::kill_process_group(process, Signal::KILL);
    _ = rustix::process::kill_process(process, Signal::KILL);
}

fn is_in_foreground() -> bool {
    let foreground = File::open("/dev/tty").ok().and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
    // SAFETY: getpgrp only reads. rustix's is undefined for the 0 of a group that lies outside our PID namespace.
    foreground.is_some_and(|group| group.as_raw_nonzero().get() == unsafe { libc::getpgrp() })
}

fn ignore_interrupts() -> io::Result<()> {
    for signal in [libc::SIGINT, libc::SIGHUP] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    Ok(())
}

fn start_session() -> io::Result<()> {
    Ok(rustix::process::setsid().map(drop)?)
}
