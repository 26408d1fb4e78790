//! Provisioners. Nothing that one prints is shown if its configuration holds a secret, since it may repeat that in any
//! form.

mod child;
mod local;
mod remote;
mod ssh;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;

use hectare_model::{Finding, Reply, TaskId, connection_mistake, provisioner_mistake};
use hectare_plugin::CallResult;
use hectare_value::{Marks, Value};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::session::Job;
use crate::task::Notes;

const LONGEST_LINE: u64 = 64 << 10;
const TAIL_BYTES: usize = 8 << 10;

pub(crate) struct Request<'a> {
    pub task: TaskId,
    pub provisioner: &'a str,
    pub config: &'a Value,
    pub connection: Option<&'a Value>,
}

/// What a provisioner works with.
struct Stage<'a> {
    job: &'a Job,
    say: &'a dyn Fn(&str),
}

pub(crate) async fn run(request: Request<'_>, job: &Job, notes: &mut Notes) -> CallResult<Reply> {
    request.connection.into_iter().for_each(|connection| notes.secrets.note(connection));
    let suppressed = suppression(request.config.deep_marks());
    suppressed.iter().for_each(|notice| job.progress(request.task, notice.clone()));
    let say = |line: &str| {
        if suppressed.is_none() {
            job.progress(request.task, notes.secrets.hide(&job.providers.settings.relocation.for_submitter(line)));
        }
    };
    let result = perform(&request, &Stage { job, say: &say }).await;
    let Err(Fault { cause, evidence }) = result else { return Ok(Reply::Done) };
    notes.secrets.note(request.config);
    let detail = format!("{cause}\n{}", suppressed.unwrap_or(evidence));
    notes.exchange.refuse(Finding::error(format!("{} provisioner error", request.provisioner), detail.trim_end()))
}

async fn perform(request: &Request<'_>, stage: &Stage<'_>) -> Result<(), Fault> {
    let config = request.config.unmark_deep();
    if request.provisioner == "local-exec" {
        return local::run(&config, stage).await;
    }
    let connection = request.connection.ok_or_else(|| Fault::new("It needs a connection block."))?.unmark_deep();
    if let Some(mistake) = provisioner_mistake(request.provisioner, &config).or(connection_mistake(&connection)) {
        return Err(Fault::new(mistake));
    }
    let work = async {
        match request.provisioner {
            "file" => remote::copy(&config, &connection, stage).await,
            _ => remote::execute(&config, &connection, stage).await,
        }
    };
    stage.job.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Fault::new("The run was stopped.")))
}

impl Stage<'_> {
    /// From the environment that the run's programs get; none if it is empty.
    fn variable(&self, name: &str) -> Option<&OsStr> {
        let found = self.job.providers.settings.environment.iter().rfind(|(key, _)| key == name);
        found.map(|(_, value)| value.as_os_str()).filter(|value| !value.is_empty())
    }
}

struct Fault {
    cause: String,
    /// The command and the end of its output.
    evidence: String,
}

impl Fault {
    fn new(cause: impl Into<String>) -> Fault {
        Fault { cause: cause.into(), evidence: String::new() }
    }
}

fn suppression(marks: Marks) -> Option<String> {
    let kind = if marks.contains(Marks::SENSITIVE) { "sensitive" } else { "ephemeral" };
    (!marks.is_empty()).then(|| format!("(output suppressed due to {kind} value in config)"))
}

/// Says each line, and gives the last few.
async fn relay(output: impl AsyncRead + Unpin, stage: &Stage<'_>) -> io::Result<String> {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    let mut tail = VecDeque::<u8>::new();
    while (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0 {
        stage.job.until_output_has_room().await;
        (stage.say)(String::from_utf8_lossy(&line).trim_end());
        tail.extend(line.drain(..));
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    Ok(String::from_utf8_lossy(tail.make_contiguous()).into_owned())
}

/// None if it is null or empty.
fn text<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object.get(name)?.as_str().filter(|text| !text.is_empty())
}

/// Without the nulls.
fn texts<'a>(object: &'a Value, name: &str) -> Vec<&'a str> {
    object.get(name).map_or(&[][..], Value::children).iter().filter_map(Value::as_str).collect()
}
