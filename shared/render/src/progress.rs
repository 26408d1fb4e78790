//! The lines that say what a run is doing.

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};
use std::time::Duration;

use hectare_model::{Activity, Step};

use super::numbers::Seconds;
use super::{BOLD, Colour};

#[derive(Clone, Copy)]
pub enum Moment<'a> {
    Started,
    Continuing(Duration),
    Said(&'a str),
    Completed(Duration),
    Failed(Duration),
}

/// What there is to say of a step at one moment.
pub struct Line<'a>(pub &'a Step, pub Moment<'a>);

/// A failure is told by its diagnostic, and some steps end without a word.
pub fn write(step: &Step, moment: Moment, colour: Colour, out: &mut impl Write) -> io::Result<()> {
    match (&step.activity, moment) {
        (_, Moment::Failed(_)) | (Activity::Refresh | Activity::Provision(_), Moment::Completed(_)) => Ok(()),
        (_, Moment::Said(_)) => writeln!(out, "{}", Line(step, moment)),
        _ => writeln!(out, "{}", colour.paint(BOLD, Line(step, moment))),
    }
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Line(step, moment) = *self;
        let (doing, still, side_effect) = words(&step.activity);
        write!(f, "{}", step.addr)?;
        step.deposed.iter().try_for_each(|key| write!(f, " (deposed object {key})"))?;
        match (&step.activity, moment) {
            (Activity::Provision(kind), Moment::Started) => return write!(f, ": Provisioning with '{kind}'..."),
            (Activity::Provision(kind), Moment::Said(line)) => return write!(f, " ({kind}): {line}"),
            (_, Moment::Said(line)) => return write!(f, ": {line}"),
            (_, Moment::Failed(elapsed)) => return write!(f, ": {side_effect} errored after {}", Seconds(elapsed)),
            (_, Moment::Continuing(elapsed)) => {
                write!(f, ": Still {still}... [")?;
                step.label.iter().try_for_each(|(name, value)| write!(f, "{name}={value}, "))?;
                return write!(f, "{} elapsed]", Seconds(elapsed));
            }
            (_, Moment::Started) => write!(f, ": {doing}...")?,
            (Activity::Refresh | Activity::Import, Moment::Completed(_)) => write!(f, ": {side_effect} complete")?,
            (Activity::Destroy, Moment::Completed(elapsed)) => {
                return write!(f, ": {side_effect} complete after {}", Seconds(elapsed));
            }
            (_, Moment::Completed(elapsed)) => write!(f, ": {side_effect} complete after {}", Seconds(elapsed))?,
        }
        step.label.iter().try_for_each(|(name, value)| write!(f, " [{name}={value}]"))
    }
}

/// `creating`.
pub fn doing(activity: &Activity) -> &'static str {
    words(activity).1
}

fn words(activity: &Activity) -> (&'static str, &'static str, &'static str) {
    match activity {
        Activity::Refresh => ("Refreshing state", "refreshing", "Refresh"),
        Activity::Import => ("Importing", "importing", "Import"),
        Activity::Read => ("Reading", "reading", "Read"),
        Activity::Create => ("Creating", "creating", "Creation"),
        Activity::Update => ("Modifying", "modifying", "Modifications"),
        Activity::Destroy => ("Destroying", "destroying", "Destruction"),
        Activity::Open => ("Opening", "opening", "Opening"),
        Activity::Provision(_) => ("Provisioning", "provisioning", "Provisioning"),
        Activity::Invoke => ("Invoking", "invoking", "Invocation"),
    }
}
