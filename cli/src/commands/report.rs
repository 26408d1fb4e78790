//! `-report`: the timeline of an apply, as one HTML file.

use std::fs::{self, OpenOptions};

use hectare_lang::Diagnostic;

use crate::context::Context;
use crate::failure::{Result, cannot};
use crate::flags;
use crate::render;

/// A place that cannot be written is refused before anything is changed. An apply that fails gets its report too.
pub async fn of(Context { args, ui, .. }: Context<'_>, apply: impl Future<Output = Result>) -> Result {
    let Some(path) = args.value(flags::REPORT) else { return apply.await };
    args.at_most_one(&[&flags::DETACH, &flags::REPORT])?;
    OpenOptions::new().append(true).create(true).open(path).map_err(|error| cannot("write the report", path, error))?;
    let result = apply.await;
    if let Err(error) = fs::write(path, render::page::report(&ui.take_timeline())) {
        ui.report(Diagnostic::warning("Cannot write the report", format!("{path}: {error}")).into());
    }
    result
}
