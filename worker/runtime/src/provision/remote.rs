//! `remote-exec` and `file`: run scripts on another machine, and copy files to it.

use std::path::PathBuf;

use hectare_value::Value;

use super::ssh::{Client, PackedOrder, Platform, Settings};
use super::{Fault, Stage, text, texts};

pub(super) async fn execute(config: &Value, connection: &Value, stage: &Stage<'_>) -> Result<(), Fault> {
    let settings = Settings::read(connection, stage)?;
    let scripts = scripts(config, settings.platform, stage).await?;
    let client = Client::connect(&settings, stage).await?;
    for script in scripts {
        let path = settings.script_path.replace("%RAND%", &rand::random::<u32>().to_string());
        client.upload(PackedOrder::Bytes { name: "script", content: &script, mode: 0o700 }, &path).await?;
        let result = client.run_script(&path, stage).await;
        // It may hold secrets. The machine may also be rebooting by now, which is no failure.
        let _ = client.upload(PackedOrder::Bytes { name: "script", content: b"", mode: 0o700 }, &path).await;
        result?;
    }
    client.leave().await;
    Ok(())
}

pub(super) async fn copy(config: &Value, connection: &Value, stage: &Stage<'_>) -> Result<(), Fault> {
    let settings = Settings::read(connection, stage)?;
    let destination = text(config, "destination").ok_or_else(|| Fault::new("The destination must not be empty."))?;
    let packed = match (config.get("content").and_then(Value::as_str), text(config, "source")) {
        (Some(content), _) => PackedOrder::Bytes { name: "tf-file-content", content: content.as_bytes(), mode: 0o644 },
        (_, Some(source)) => {
            let path = local_path(source, stage);
            match tokio::fs::metadata(&path).await.map_err(|error| unreadable(source, &error))?.is_dir() {
                true if source.ends_with('/') || path.file_name().is_none() => PackedOrder::Contents(path),
                true => PackedOrder::Folder(path),
                false => PackedOrder::File(path),
            }
        }
        _ => return Err(Fault::new("The source must not be empty.")),
    };
    let client = Client::connect(&settings, stage).await?;
    client.upload(packed, destination).await?;
    client.leave().await;
    Ok(())
}

/// All are read before the first runs, so that a missing one changes nothing.
async fn scripts(config: &Value, platform: Platform, stage: &Stage<'_>) -> Result<Vec<Vec<u8>>, Fault> {
    let mut scripts = Vec::new();
    let inline = texts(config, "inline");
    if !inline.is_empty() {
        scripts.push((inline.join("\n") + "\n").into_bytes());
    }
    for path in config.get("script").and_then(Value::as_str).into_iter().chain(texts(config, "scripts")) {
        scripts.push(tokio::fs::read(local_path(path, stage)).await.map_err(|error| unreadable(path, &error))?);
    }
    for script in scripts.iter_mut().filter(|script| platform == Platform::Unix && !script.starts_with(b"#!")) {
        script.splice(..0, *b"#!/bin/sh\n");
    }
    Ok(scripts)
}

fn local_path(given: &str, stage: &Stage) -> PathBuf {
    let process_settings = &stage.job.providers.settings;
    match given.strip_prefix("~/").zip(stage.variable("HOME")) {
        Some((rest, home)) => PathBuf::from(home).join(rest),
        None => process_settings.directory.join(&*process_settings.relocation.on_disk(given)),
    }
}

fn unreadable(path: &str, error: &std::io::Error) -> Fault {
    Fault::new(format!("Cannot read {path:?}: {error}."))
}
