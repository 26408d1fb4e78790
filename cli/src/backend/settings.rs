//! The settings of the `local` backend: as its block declares them, and as `init` last recorded them.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use hectare_lang::{BodyReader, Diagnostic, Diagnostics, evaluate_constant, load_file};
use hectare_store::LocalBackend;
use hectare_value::{Type, Value, convert};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::commands::Context;
use crate::failure::{Failure, Outcome, cannot, failed, read_file};
use crate::project::{Project, Workdir};
use crate::render::diagnostic::Quotable;

pub const LOCAL: &str = "local";

/// In the data folder, in the form that the peers give it, so that either can follow the other's `init`.
const RECORD_FILE: &str = "terraform.tfstate";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    path: Option<String>,
    workspace_dir: Option<String>,
}

/// What `init` settled.
pub struct Record {
    /// With `-backend-config` applied.
    pub settings: Settings,
    /// What the block said then; the peers keep only a hash of it.
    pub declared: Option<Settings>,
}

impl Settings {
    /// None without a backend block.
    pub fn declared(project: &Project, workdir: &Workdir) -> Outcome<Option<Settings>> {
        let Some(block) = &project.config.root().module.backend else { return Ok(None) };
        if block.kind != LOCAL {
            return Err(unsupported(&block.kind).at(block.span).into());
        }
        let (mut settings, mut diagnostics) = (Settings::default(), Diagnostics::default());
        for argument in BodyReader::new(&block.body).all_attributes(&mut diagnostics) {
            if let Some(value) = diagnostics.keep(project.evaluate_early(&argument.expr, workdir)) {
                diagnostics.keep(settings.set(&argument.name, &value).map_err(|why| invalid(why).at(argument.span())));
            }
        }
        Ok(diagnostics.into_result(Some(settings))?)
    }

    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let setting = match name {
            "path" => &mut self.path,
            "workspace_dir" => &mut self.workspace_dir,
            _ => return Err(format!("The local backend has no argument {name:?}, only path and workspace_dir.")),
        };
        *setting = match convert(value, &Type::String) {
            Ok(Value::Null(_)) => None,
            Ok(Value::String(text)) if !text.is_empty() => Some(text.into()),
            _ => return Err(format!("The {name} must be a string that is known, not empty and not sensitive.")),
        };
        Ok(())
    }

    /// One `-backend-config`: `name=value`, or a file of such settings.
    pub fn override_with(&mut self, given: &str, context: Context) -> Outcome {
        if let Some((name, text)) = given.split_once('=') {
            return Ok(self.set(name.trim(), &text.into()).map_err(invalid)?);
        }
        let mut sources = context.ui.quotable().sources;
        let (body, mut diagnostics) = load_file(&mut sources, given, read_file(given)?);
        for argument in BodyReader::new(&body).all_attributes(&mut diagnostics) {
            if let Some(value) = diagnostics.keep(evaluate_constant(&argument.expr)) {
                diagnostics.keep(self.set(&argument.name, &value).map_err(|why| invalid(why).at(argument.name_span)));
            }
        }
        if diagnostics.has_errors() {
            // Such files often hold credentials.
            context.ui.quote_from(Quotable { secret: sources.ids().collect(), sources });
        }
        Ok(diagnostics.into_result(())?)
    }

    pub fn open(&self) -> LocalBackend {
        let [path, workspace_dir] = self.places();
        LocalBackend::new(path, workspace_dir)
    }

    /// The default workspace's state, and the folder of the others.
    pub fn places(&self) -> [&Path; 2] {
        let path = self.path.as_deref().unwrap_or("terraform.tfstate");
        [path, self.workspace_dir.as_deref().unwrap_or("terraform.tfstate.d")].map(Path::new)
    }
}

impl Record {
    /// A record of another backend is an error: its states cannot be reached.
    pub fn read(workdir: &Workdir) -> Outcome<Option<Record>> {
        #[derive(Deserialize)]
        struct File {
            backend: Option<Backend>,
        }
        #[derive(Deserialize)]
        struct Backend {
            #[serde(rename = "type")]
            kind: String,
            #[serde(default)]
            config: serde_json::Value,
            declared: Option<Settings>,
        }
        let path = workdir.data.join(RECORD_FILE);
        let unreadable = |cause: &dyn ToString| {
            cannot("read", &path, cause.to_string()).hint("`hectare init -reconfigure` replaces it")
        };
        let file: File = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))?,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(&error)),
        };
        let Some(Backend { kind, config, declared }) = file.backend else { return Ok(None) };
        if kind != LOCAL {
            return Err(unsupported(&kind).into());
        }
        Ok(Some(Record { settings: serde_json::from_value(config).map_err(|error| unreadable(&error))?, declared }))
    }

    /// Whether `block` is still the block that this was recorded for.
    pub fn fits(&self, block: &Settings) -> bool {
        let agrees = |declared: &Option<String>, recorded| declared.is_none() || declared == recorded;
        match &self.declared {
            Some(declared) => declared == block || self.settings == *block,
            None => {
                agrees(&block.path, &self.settings.path) && agrees(&block.workspace_dir, &self.settings.workspace_dir)
            }
        }
    }

    /// None records that there is no backend block.
    pub fn write(record: Option<&Record>, workdir: &Workdir) -> Outcome {
        let backend =
            record.map(|it| json!({"type": LOCAL, "config": it.settings, "declared": it.declared, "hash": 0}));
        workdir.save(RECORD_FILE, format!("{:#}\n", json!({"version": 3, "backend": backend})).as_bytes())
    }
}

pub fn needs_init(why: &str) -> Failure {
    failed("Backend configuration changed", why)
        .hint("`hectare init -migrate-state` copies the states over; `hectare init -reconfigure` leaves them")
}

fn invalid(why: String) -> Diagnostic {
    Diagnostic::error("Invalid backend configuration", why)
}

fn unsupported(kind: &str) -> Diagnostic {
    Diagnostic::error("Unsupported backend", format!("hectare cannot keep states in the backend {kind:?}.")).hint(
        "to bring a state over, run `tofu state pull > old.tfstate`, remove the block, \
         run `hectare init -reconfigure` and then `hectare state push old.tfstate`",
    )
}
