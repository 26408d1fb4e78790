//! The process that holds the index. It has one thread, and forks for each query: the child has the index as it was at
//! that moment, can be killed at its limits, and holds up neither edits nor other queries.
//!
//! Requests come on the standard input. Answers go to the standard output as datagrams, so children can share it.

use std::io::{self, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

use hectare_inventory::{Answer, Edit, Home, Index, Query, TIME_LIMIT};
use hectare_model::codec;
use serde::{Deserialize, Serialize};

/// The only argument of a coordinator's program that is to hold the index.
pub const ARGUMENT: &str = "--index";

/// A datagram is the query's number in eight bytes, and at most this much of its answer. One with none ends the answer.
pub(super) const LARGEST_PIECE: usize = 32 << 10;
/// SQLite looks at the clock only between two of its instructions, and one of those can take long.
pub(super) const LONGEST_LIFE: u32 = TIME_LIMIT.as_secs() as u32 + 2;
/// Runs come first.
const NICENESS: i32 = 5;

/// Each is its length in eight bytes, and then its encoding.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The first, with the most bytes that the index may take.
    Open(u64),
    Edit(Home, Vec<Edit>),
    Query(u64, Query),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Answered(Answer),
    Refused(String),
    /// An edit has failed, so the index is of no more use.
    Broken(String),
}

pub fn become_index() -> ! {
    crate::runners::become_helper("hectare-index");
    // SAFETY: neither call takes any memory. With the signal ignored, the system clears away the children.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        libc::nice(NICENESS);
    }
    let outcome = serve().inspect_err(|error| eprintln!("error: the index cannot go on: {error:#}"));
    std::process::exit(outcome.is_err().into())
}

fn serve() -> anyhow::Result<()> {
    let mut input = BufReader::with_capacity(256 << 10, io::stdin().lock());
    let output = UnixDatagram::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut index = Err("it is not open".to_owned());
    while let Ok(message) = hectare_runner::read_message(input.by_ref()) {
        match (codec::decode(&message)?, &mut index) {
            (Request::Open(most_bytes), _) => index = Index::of_cluster(most_bytes).map_err(|error| error.to_string()),
            (Request::Edit(home, edits), Ok(open)) => {
                if let Err(error) = open.apply(&home, &edits) {
                    index = Err(error.to_string());
                }
            }
            (Request::Edit(..), Err(_)) => {}
            (Request::Query(number, query), Ok(open)) => answer_in_child(open, number, &query, &output)?,
            (Request::Query(number, _), Err(cause)) => send(number, &Reply::Broken(cause.clone()), &output)?,
        }
    }
    Ok(())
}

fn answer_in_child(index: &mut Index, number: u64, query: &Query, output: &UnixDatagram) -> anyhow::Result<()> {
    // SAFETY: this process has one thread, so the child may do all that the parent could.
    match unsafe { libc::fork() } {
        0 => {
            // SAFETY: the call takes no memory, and the signal ends the process.
            unsafe { libc::alarm(LONGEST_LIFE) };
            let sent = send(number, &index.answer(query).map_or_else(Reply::Refused, Reply::Answered), output);
            // SAFETY: nothing of the parent's is to be flushed or freed.
            unsafe { libc::_exit(sent.is_err().into()) }
        }
        -1 => send(
            number,
            &Reply::Refused(format!("no process can be started for it: {}", io::Error::last_os_error())),
            output,
        ),
        _ => Ok(()),
    }
}

fn send(number: u64, reply: &Reply, output: &UnixDatagram) -> anyhow::Result<()> {
    for piece in codec::encode(reply)?.chunks(LARGEST_PIECE).chain([&[][..]]) {
        output.send(&[&number.to_le_bytes(), piece].concat())?;
    }
    Ok(())
}
