//! The objects in doubt, in a field of the state file that the peers pass over.

use std::collections::BTreeMap;

use hectare_value::json;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fields::provider_instance;
use crate::{InstanceAddr, Intent, Ticket};

pub const FIELD: &str = "hectare_doubts";

#[derive(Serialize, Deserialize)]
pub struct StoredDoubt {
    address: String,
    provider: String,
    sent: Box<RawValue>,
    /// The token is hexadecimal text, since tools that rewrite JSON round large numbers.
    token: String,
    sent_to: String,
    tainted: bool,
    create_before_destroy: bool,
    dependencies: Vec<String>,
}

pub fn to_stored(doubts: &BTreeMap<InstanceAddr, Intent>) -> Result<Vec<StoredDoubt>, String> {
    let stored = |(addr, intent): (&InstanceAddr, &Intent)| {
        let sent = json::encode_plain(&intent.sent).map_err(|error| error.to_string())?;
        Ok(StoredDoubt {
            address: addr.to_string(),
            provider: format!("{}{}", intent.provider, intent.provider_key),
            sent: RawValue::from_string(sent).map_err(|error| error.to_string())?,
            token: format!("{:016x}", intent.ticket.token),
            sent_to: intent.ticket.worker.to_string(),
            tainted: intent.ticket.tainted,
            create_before_destroy: intent.ticket.create_before_destroy,
            dependencies: intent.ticket.dependencies.iter().map(ToString::to_string).collect(),
        })
    };
    doubts.iter().map(stored).collect()
}

pub fn from_stored(stored: Option<Vec<StoredDoubt>>) -> Result<BTreeMap<InstanceAddr, Intent>, String> {
    let read = |doubt: StoredDoubt| {
        let invalid = |part: &str| format!("the entry {:?} of {FIELD} has an invalid {part}", doubt.address);
        let (provider, provider_key) = provider_instance(&doubt.provider).ok_or_else(|| invalid("provider"))?;
        let dependencies: Result<_, _> = doubt.dependencies.iter().map(|block| block.parse()).collect();
        let ticket = Ticket {
            token: u64::from_str_radix(&doubt.token, 16).map_err(|_| invalid("token"))?,
            worker: doubt.sent_to.as_str().into(),
            tainted: doubt.tainted,
            create_before_destroy: doubt.create_before_destroy,
            dependencies: dependencies.map_err(|_| invalid("dependency"))?,
        };
        let sent = json::decode_implied(doubt.sent.get().as_bytes()).map_err(|_| invalid("value for sent"))?;
        Ok((doubt.address.parse().map_err(|_| invalid("address"))?, Intent { provider, provider_key, sent, ticket }))
    };
    stored.into_iter().flatten().map(read).collect()
}
