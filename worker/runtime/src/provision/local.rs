//! `local-exec`: runs a command on the worker.

use hectare_telemetry::trace;
use hectare_value::{Value, quote};

use super::{Fault, Stage, child, text, texts};

pub(super) async fn run(config: &Value, stage: &Stage<'_>) -> Result<(), Fault> {
    let script = text(config, "command").ok_or_else(|| Fault::new("The command must not be empty."))?;
    let mut words = texts(config, "interpreter");
    if words.is_empty() {
        words = vec!["/bin/sh", "-c"];
    }
    words.push(script);

    let process_settings = &stage.job.providers.settings;
    let mapped = |text| process_settings.relocation.for_program(text).into_owned();
    let mut command = child::command(&mapped(words[0]), stage);
    command.args(words[1..].iter().copied().map(mapped));
    if let Some(directory) = text(config, "working_dir") {
        command.current_dir(process_settings.directory.join(&*process_settings.relocation.on_disk(directory)));
    }
    // With TRACEPARENT, the command's own spans join the run's trace.
    command.envs(trace::carrier().into_iter().map(|(header, value)| (header.to_uppercase(), value)));
    let environment = config.get("environment").and_then(Value::as_entries).into_iter().flatten();
    command.envs(environment.filter_map(|(name, value)| Some((name.as_str(), mapped(value.as_str()?)))));

    if config.get("quiet").and_then(Value::as_bool) == Some(true) {
        (stage.say)("local-exec: Executing: Suppressed by quiet=true");
    } else {
        (stage.say)(&format!("Executing: [{}]", words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")));
    }
    let (cause, output) = match child::run(command, stage).await {
        Ok(ended) if ended.status.success() => return Ok(()),
        Ok(ended) => (format!("The command failed ({}).", ended.status), format!("Output: {}", ended.tail)),
        Err(error) => (format!("The command could not be run: {error}."), String::new()),
    };
    Err(Fault { cause, evidence: format!("Command: {script}\n{output}") })
}
