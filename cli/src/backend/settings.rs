//! A backend's settings: as its block declares them, and as `init` last recorded them.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

use hectare_lang::{
    Body, BodyReader, Diagnostic, Diagnostics, Expr, Span, evaluate_constant, load_file, parse_expression,
};
use hectare_store::{BackendKind, Settings};
use hectare_value::{Str, Value};
use serde::Deserialize;
use serde_json::{Map, json};

use crate::context::Context;
use crate::failure::{Failure, Result, cannot, failed, read_file};
use crate::project::Project;
use crate::render::diagnostic::Quotable;
use crate::workdir::Workdir;

/// This file of the data folder has the form that the peers give it, so that hectare and a peer can each follow the
/// other's `init`.
const RECORD_FILE: &str = "terraform.tfstate";

const BRINGING_OVER: &str = "to bring a state over, run `tofu state pull > old.tfstate` (or `terraform`), \
    change or remove the block, run `hectare init -reconfigure` and then `hectare state push old.tfstate`";

/// What `init` settled.
pub struct Record {
    /// The backend's settings, with `-backend-config` applied.
    pub settings: Settings,
    /// What the block said then; the peers keep only a hash of it.
    pub declared: Option<Settings>,
}

/// The settings in the backend block, or none if there is no such block.
pub fn declared(project: &Project, workdir: &Workdir) -> Result<Option<Settings>> {
    let Some(block) = &project.config.root().module.backend else { return Ok(None) };
    let kind = BackendKind::named(&block.kind).ok_or_else(|| unsupported(&block.kind).at(block.span))?;
    let mut settings = Settings::new(kind);
    let mut diagnostics = Diagnostics::default();
    let evaluate = |expr: &Expr| project.evaluate_early(expr, workdir);
    for (name, span, value) in arguments(&block.body, kind, evaluate, &mut diagnostics) {
        // The excerpt of a remote backend's argument could show a credential.
        let place = if kind == BackendKind::Local { span } else { block.span };
        diagnostics.keep(settings.set_value(&name, &value).map_err(|why| invalid(why).at(place)));
    }
    Ok(diagnostics.into_result(Some(settings))?)
}

/// One `-backend-config`: `name=value`, or a file of such settings.
pub fn override_with(settings: &mut Settings, given: &str, context: Context) -> Result {
    if let Some((name, text)) = given.split_once('=') {
        let name = name.trim();
        let value = match settings.takes_expression(name) {
            true => parse_expression(text, Default::default()).and_then(|expr| evaluate_constant(&expr)).ok(),
            false => Some(text.into()),
        };
        let value =
            value.ok_or_else(|| invalid(format!("The value given for {name} is not a constant expression.")))?;
        return Ok(settings.set_value(name, &value).map_err(invalid)?);
    }
    let mut sources = context.ui.quotable().sources;
    let (body, mut diagnostics) = load_file(&mut sources, given, read_file(given)?);
    for (name, span, value) in arguments(&body, settings.kind(), evaluate_constant, &mut diagnostics) {
        diagnostics.keep(settings.set_value(&name, &value).map_err(|why| invalid(why).at(span)));
    }
    if diagnostics.has_errors() {
        // Such files often hold credentials.
        context.ui.quote_from(Quotable { secret: sources.ids().collect(), sources });
    }
    Ok(diagnostics.into_result(())?)
}

/// Each argument with its place and its value. A nested block counts as an object.
fn arguments<E: Into<Diagnostics>>(
    body: &Body,
    kind: BackendKind,
    evaluate: impl Fn(&Expr) -> Result<Value, E>,
    diagnostics: &mut Diagnostics,
) -> Vec<(Str, Span, Value)> {
    let values = |reader: BodyReader, diagnostics: &mut Diagnostics| {
        let arguments = reader.all_attributes(diagnostics).into_iter();
        Vec::from_iter(
            arguments.filter_map(|it| Some((it.name.clone(), it.span(), diagnostics.keep(evaluate(&it.expr))?))),
        )
    };
    let mut reader = BodyReader::new(body);
    let blocks = Vec::from_iter(kind.blocks().iter().filter_map(|name| reader.block(name, &[])));
    let mut all = values(reader, diagnostics);
    for block in blocks {
        let members = values(BodyReader::new(&block.body), diagnostics).into_iter();
        all.push((block.kind, block.header, Value::object(members.map(|(name, _, value)| (name, value)))));
    }
    all
}

impl Record {
    /// A record of a backend that hectare lacks is an error: its states cannot be reached.
    pub fn read(workdir: &Workdir) -> Result<Option<Record>> {
        #[derive(Deserialize)]
        struct File {
            backend: Option<Backend>,
        }
        #[derive(Deserialize)]
        struct Backend {
            #[serde(rename = "type")]
            kind: String,
            config: Option<Map<String, serde_json::Value>>,
            declared: Option<Settings>,
        }
        let path = workdir.data.join(RECORD_FILE);
        let unreadable = |cause: String| cannot("read", &path, cause).hint("`hectare init -reconfigure` replaces it");
        let file: File = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map_err(|error| unreadable(format!("it is damaged on line {}", error.line())))?,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(error.to_string())),
        };
        let Some(Backend { kind, config, declared }) = file.backend else { return Ok(None) };
        let mut settings = Settings::new(BackendKind::named(&kind).ok_or_else(|| unsupported(&kind))?);
        config.into_iter().flatten().try_for_each(|(name, value)| settings.set(&name, value)).map_err(unreadable)?;
        Ok(Some(Record { settings, declared }))
    }

    /// Whether `block` is still the block that this was recorded for.
    pub fn fits(&self, block: &Settings) -> bool {
        let agrees = |(name, value)| self.settings.arguments().get::<String>(name) == Some(value);
        match &self.declared {
            Some(declared) => declared == block || self.settings == *block,
            None => block.kind() == self.settings.kind() && block.arguments().iter().all(agrees),
        }
    }

    /// None records that there is no backend block. If it holds credentials, only its owner can read it.
    pub fn write(record: Option<&Record>, workdir: &Workdir) -> Result {
        let backend = record.map(|Record { settings, declared }| {
            json!({"type": settings.kind(), "config": settings.arguments(), "declared": declared, "hash": 0})
        });
        let path = workdir.data.join(RECORD_FILE);
        workdir.save(RECORD_FILE, b"")?;
        if record.is_some_and(|record| !record.settings.secrets().is_empty()) {
            fs::set_permissions(&path, Permissions::from_mode(0o600))
                .map_err(|error| cannot("protect", path, error))?;
        }
        workdir.save(RECORD_FILE, format!("{:#}\n", json!({"version": 3, "backend": backend})).as_bytes())
    }
}

pub fn needs_init(why: &str) -> Failure {
    failed("Backend configuration changed", why)
        .hint("`hectare init -migrate-state` copies the states over; `hectare init -reconfigure` leaves them")
}

pub fn invalid(why: String) -> Diagnostic {
    Diagnostic::error("Invalid backend configuration", why)
}

fn unsupported(kind: &str) -> Diagnostic {
    let detail = format!("hectare cannot keep states in the backend {kind:?}, only in {}.", BackendKind::NAMES);
    Diagnostic::error("Unsupported backend", detail).hint(BRINGING_OVER)
}
