//! The note that says who holds a lock, in the form that the peers read and write.

use std::fmt;

use hectare_model::statefile::TERRAFORM_VERSION;
use serde::{Deserialize, Serialize};

use crate::{Claim, LockRequest};

/// The operation of the lock that a cluster keeps on a place that it has adopted.
const ADOPTED: &str = "moved-to-cluster";
const REASON_SEPARATOR: &str = " | ";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct LockInfo {
    #[serde(rename = "ID")]
    pub id: String,
    operation: String,
    pub info: String,
    who: String,
    version: String,
    created: String,
    pub path: String,
}

impl LockInfo {
    pub fn new(request: &LockRequest, path: String) -> LockInfo {
        LockInfo {
            id: uuid::Uuid::new_v4().to_string(),
            operation: request.operation.clone(),
            info: "hectare".into(),
            who: request.who.clone(),
            version: TERRAFORM_VERSION.into(),
            created: jiff::Timestamp::now().to_string(),
            path,
        }
    }

    pub fn of_cluster(claim: &Claim, path: String) -> LockInfo {
        let request = LockRequest { operation: ADOPTED.into(), who: "hectare".into(), timeout: Default::default() };
        LockInfo { id: claim.id.clone(), info: claim.note(), ..LockInfo::new(&request, path) }
    }

    pub fn is_clusters(&self) -> bool {
        self.operation == ADOPTED
    }

    /// A note that cannot be read still stands for a lock, with an empty ID.
    pub fn from_json(bytes: &[u8]) -> LockInfo {
        serde_json::from_slice(bytes).unwrap_or_default()
    }

    /// For a lock that has only a text for people to read.
    pub fn to_reason(&self) -> String {
        let LockInfo { id, operation, who, created, info, .. } = self;
        [id, operation, who, created, info].map(String::as_str).join(REASON_SEPARATOR)
    }

    pub fn from_reason(reason: &str) -> Option<LockInfo> {
        let parts = Vec::from_iter(reason.splitn(5, REASON_SEPARATOR).map(String::from));
        let [id, operation, who, created, info] = parts.try_into().ok()?;
        Some(LockInfo { id, operation, who, created, info, ..LockInfo::default() })
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl fmt::Display for LockInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.id.as_str(), self.who.as_str()) {
            ("", _) => write!(out, "someone unknown"),
            (id, "") => write!(out, "someone unknown (lock ID {id})"),
            (id, who) => write!(out, "{who} since {} (operation {}, lock ID {id})", self.created, self.operation),
        }
    }
}
