//! Provisioners. Nothing that one prints is shown if its configuration holds a secret, since it may repeat that in any
//! form.

mod child;
mod local;

use hectare_model::{Finding, Reply, TaskId};
use hectare_plugin::Answer;
use hectare_value::{Marks, Value};

use crate::session::Shift;
use crate::task::Notes;

pub(crate) struct Request<'a> {
    pub task: TaskId,
    pub provisioner: &'a str,
    pub config: &'a Value,
    pub connection: Option<&'a Value>,
}

/// What a provisioner works with.
struct Stage<'a> {
    shift: &'a Shift,
    say: &'a dyn Fn(&str),
}

pub(crate) async fn run(request: Request<'_>, shift: &Shift, notes: &mut Notes) -> Answer<Reply> {
    request.connection.into_iter().for_each(|connection| notes.secrets.note(connection));
    let suppressed = suppression(request.config.deep_marks());
    suppressed.iter().for_each(|notice| shift.progress(request.task, notice.clone()));
    let say = |line: &str| {
        if suppressed.is_none() {
            shift.progress(request.task, notes.secrets.hide(line));
        }
    };
    let (stage, config) = (Stage { shift, say: &say }, request.config.unmark_deep());
    let result = match request.provisioner {
        "local-exec" => local::run(&config, &stage).await,
        other => Err(Fault::new(format!("hectare does not support the {other} provisioner."))),
    };
    let Err(Fault { cause, evidence }) = result else { return Ok(Reply::Done) };
    notes.secrets.note(request.config);
    let detail = format!("{cause}\n{}", suppressed.unwrap_or(evidence));
    notes.exchange.refuse(Finding::error(format!("{} provisioner error", request.provisioner), detail.trim_end()))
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

/// None if it is null or empty.
fn text<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object.get(name)?.as_str().filter(|text| !text.is_empty())
}

/// Without the nulls.
fn texts<'a>(object: &'a Value, name: &str) -> Vec<&'a str> {
    object.get(name).map_or(&[][..], Value::children).iter().filter_map(Value::as_str).collect()
}
