//! A plan as text or as JSON, for people and for checks.

use std::io::{BufWriter, Write};

use anyhow::{Context, ensure};
use bytes::Bytes;
use hectare_config::{LoadOptions, Purpose, SnapshotReader, VariableSource};
use hectare_json::plan::{Document, MaskedDocument};
use hectare_lang::functions::EmptyHost;
use hectare_model::{Plan, State};
use hectare_render::Colour;
use hectare_render::secrets::masked_plan;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Text,
    MaskedJson,
    /// Without its base, a delta lacks the unchanged objects.
    Json,
    /// It fails rather than lack them.
    WholeJson,
}

impl Format {
    pub fn needs_base(self) -> bool {
        matches!(self, Format::Json | Format::WholeJson)
    }
}

/// The text is compressed with zstd.
pub(crate) fn show(plan: &Plan, base: Option<State>, format: Format) -> anyhow::Result<Bytes> {
    let mut out = BufWriter::with_capacity(1 << 16, zstd::Encoder::new(Vec::new(), 1)?);
    match format {
        Format::Text => hectare_render::plan::write(plan, Colour::Off, &mut out)?,
        Format::MaskedJson => serde_json::to_writer(&mut out, &MaskedDocument(&masked_plan(plan)))?,
        Format::Json | Format::WholeJson => write_json(&joined(plan.clone(), base, format)?, &mut out)?,
    }
    Ok(out.into_inner().map_err(|error| error.into_error())?.finish()?.into())
}

fn joined(plan: Plan, base: Option<State>, format: Format) -> anyhow::Result<Plan> {
    let is_of_empty_state = plan.delta.as_ref().is_none_or(|delta| delta.base_size == 0);
    let empty = is_of_empty_state.then(|| State { revision: plan.prior.revision.clone(), ..State::default() });
    match empty.or(base) {
        Some(base) => Ok(plan.join(base)?),
        None => (format == Format::Json).then_some(plan).context("the state that it was made from is no longer kept"),
    }
}

fn write_json(plan: &Plan, out: &mut impl Write) -> anyhow::Result<()> {
    let inputs = &plan.inputs;
    let options = LoadOptions {
        purpose: Purpose::Run,
        workspace: &inputs.workspace,
        original_directory: &inputs.original_directory,
        host: &EmptyHost,
    };
    let variables = vec![VariableSource::Values(inputs.variables.clone())];
    let (config, _, diagnostics) = hectare_config::load(&mut SnapshotReader(&plan.config), variables, options);
    ensure!(!diagnostics.has_errors(), "its configuration cannot be loaded without its files");
    Ok(serde_json::to_writer(out, &Document { plan, config: &config })?)
}
