//! The limit on open files. Each provider process takes several, so the usual soft limit of 1,024 is too low for
//! hectare. Other programs may rely on it, as those that call `select` do.

use std::sync::OnceLock;

/// macOS refuses a soft limit above what the kernel allows, even where the hard one is unlimited.
const ALWAYS_ALLOWED: libc::rlim_t = 10_240;

static ORIGINAL: OnceLock<libc::rlimit> = OnceLock::new();

/// Raises this process's soft limit to the hard one. If the system refuses, the limit stays.
pub fn raise_open_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes into `limit`.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return;
    }
    let raise_to = |rlim_cur| limit.rlim_cur < rlim_cur && set(&libc::rlimit { rlim_cur, ..limit });
    if raise_to(limit.rlim_max) || raise_to(ALWAYS_ALLOWED) {
        ORIGINAL.get_or_init(|| limit);
    }
}

/// Gives a child the limit that hectare was started with. It takes no lock and allocates nothing, so it may be called
/// between fork and exec.
pub fn restore_open_file_limit() {
    ORIGINAL.get().map(set);
}

fn set(limit: &libc::rlimit) -> bool {
    // SAFETY: the call only reads `limit`.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, limit) == 0 }
}
