//! The `check_results` of a state file.

use serde::{Deserialize, Serialize};

use crate::{CheckResult, CheckStatus, CheckSubject, InstanceAddr, Key, ModuleInstance, ObjectCheck};

#[derive(Serialize, Deserialize)]
pub struct StoredCheck {
    object_kind: String,
    config_addr: String,
    status: String,
    objects: Option<Vec<StoredObject>>,
}

#[derive(Serialize, Deserialize)]
struct StoredObject {
    object_addr: String,
    status: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    failure_messages: Vec<String>,
}

impl StoredCheck {
    pub fn new(result: &CheckResult) -> StoredCheck {
        let object_kind = match result.subject {
            CheckSubject::Resource(_) => "resource",
            CheckSubject::Output(_) => "output",
            CheckSubject::Check(_) => "check",
            CheckSubject::Variable(_) => "var",
        };
        let objects = result.objects.iter().map(|object| StoredObject {
            object_addr: object.address(&result.subject),
            status: object.status.as_str().into(),
            failure_messages: object.failures.clone(),
        });
        StoredCheck {
            object_kind: object_kind.into(),
            config_addr: result.address(),
            status: result.status.as_str().into(),
            objects: (!result.objects.is_empty()).then(|| objects.collect()),
        }
    }

    pub fn into_result(self) -> Result<CheckResult, String> {
        let (module, subject, _) = parse_address(&self.object_kind, &self.config_addr)?;
        let objects = self.objects.into_iter().flatten().map(|object| {
            let (module, _, key) = parse_address(&self.object_kind, &object.object_addr)?;
            Ok(ObjectCheck { module, key, status: parse_status(&object.status), failures: object.failure_messages })
        });
        let objects = objects.collect::<Result<_, String>>()?;
        Ok(CheckResult { module: module.path(), subject, status: parse_status(&self.status), objects })
    }
}

fn parse_address(kind: &str, text: &str) -> Result<(ModuleInstance, CheckSubject, Key), String> {
    let invalid = || format!("a check result has the invalid address {text:?}");
    let subject = match kind {
        "resource" => {
            let addr: InstanceAddr = text.parse().map_err(|_| invalid())?;
            return Ok((addr.module, CheckSubject::Resource(addr.resource), addr.key));
        }
        "output" => CheckSubject::Output,
        "check" => CheckSubject::Check,
        "var" => CheckSubject::Variable,
        _ => return Err(format!("a check result has the unknown kind {kind:?}")),
    };
    let (before, name) = text.rsplit_once('.').ok_or_else(invalid)?;
    let module = before.strip_suffix(kind).ok_or_else(invalid)?.trim_end_matches('.');
    Ok((module.parse().map_err(|_| invalid())?, subject(name.into()), Key::None))
}

/// A status that a later release adds is, to us, unknown.
fn parse_status(word: &str) -> CheckStatus {
    let known = [CheckStatus::Pass, CheckStatus::Fail, CheckStatus::Error];
    known.into_iter().find(|status| status.as_str() == word).unwrap_or(CheckStatus::Unknown)
}

impl CheckStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            CheckStatus::Pass => "pass",
            CheckStatus::Unknown => "unknown",
            CheckStatus::Fail => "fail",
            CheckStatus::Error => "error",
        }
    }
}

impl CheckResult {
    /// `module.a.var.b`.
    pub fn address(&self) -> String {
        if self.module.is_root() { self.subject.to_string() } else { format!("{}.{}", self.module, self.subject) }
    }
}

impl ObjectCheck {
    /// `module.a[0].b.c["k"]`.
    pub fn address(&self, subject: &CheckSubject) -> String {
        let dot = if self.module.is_root() { "" } else { "." };
        format!("{}{dot}{subject}{}", self.module, self.key)
    }
}
