//! The signals by which a user, a terminal or Kubernetes asks a program to stop.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Gives one message for each SIGTERM and SIGINT from now on, and one for the first SIGHUP.
pub fn termination_signals() -> std::io::Result<UnboundedReceiver<()>> {
    let (sender, receiver) = unbounded_channel();
    forward_terminations(&sender)?;
    if !ignores_hangups() {
        let mut hangups = signal(SignalKind::hangup())?;
        // A terminal that closes may send several, and a second message would ask providers to stop.
        tokio::spawn(async move { hangups.recv().await.map(|()| sender.send(())) });
    }
    Ok(receiver)
}

/// For a process to which SIGHUP means something else.
pub fn termination_signals_but_hangups() -> std::io::Result<UnboundedReceiver<()>> {
    let (sender, receiver) = unbounded_channel();
    forward_terminations(&sender).map(|()| receiver)
}

fn forward_terminations(sender: &UnboundedSender<()>) -> std::io::Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind)?;
        let sender = sender.clone();
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(()).is_ok() {} });
    }
    Ok(())
}

/// Whether the process was started by `nohup`, and so is meant to outlive its terminal.
fn ignores_hangups() -> bool {
    // SAFETY: all zeros is a valid `sigaction`. Given no new action, the call only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
