//! Providers that someone else has started, as a debugger or a provider's own tests do: `TF_REATTACH_PROVIDERS`.

use std::collections::BTreeMap;

use hectare_model::Provider;
use serde::Deserialize;

use crate::process::{Handshake, parse_handshake};

pub type Attachments = BTreeMap<Provider, Attachment>;

/// Where a running provider listens.
#[derive(Clone)]
pub struct Attachment(pub(crate) Handshake);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    protocol: String,
    /// The older SDKs leave it out, or give 0.
    #[serde(default)]
    protocol_version: u32,
    addr: Address,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Address {
    network: String,
    string: String,
}

/// Reads the variable's value.
pub fn parse_attachments(text: &str) -> Result<Attachments, String> {
    let entries: BTreeMap<String, Entry> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let read = |(source, entry): (String, Entry)| {
        let provider = source.parse().map_err(|error| format!("{source:?} is no provider: {error}"))?;
        let version = if entry.protocol_version == 0 { 5 } else { entry.protocol_version };
        let line = format!("1|{version}|{}|{}|{}", entry.addr.network, entry.addr.string, entry.protocol);
        let handshake = parse_handshake(&line).map_err(|cause| format!("{source} cannot be used. {cause}"))?;
        Ok((provider, Attachment(handshake)))
    };
    entries.into_iter().map(read).collect()
}
