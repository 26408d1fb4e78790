//! The `check_results` of a state file.

use super::fields::Fields;
use crate::{CheckResult, CheckStatus, CheckSubject, InstanceAddr, Key, ModuleInstance, ObjectCheck, State};

pub fn read_result(mut fields: Fields, state: &mut State) -> Result<(), String> {
    let (kind, config_addr): (String, String) = (fields.take("object_kind")?, fields.take("config_addr")?);
    let (module, subject, _) = parse_address(&kind, &config_addr)?;
    let status = parse_status(&fields.take::<String>("status")?);
    let mut result = CheckResult { module: module.path(), subject, status, objects: Vec::new() };
    for mut fields in fields.take::<Option<Vec<Fields>>>("objects")?.into_iter().flatten() {
        let (module, _, key) = parse_address(&kind, &fields.take::<String>("object_addr")?)?;
        let status = parse_status(&fields.take::<String>("status")?);
        let failures = fields.take::<Option<_>>("failure_messages")?.unwrap_or_default();
        let object = ObjectCheck { module, key, status, failures };
        fields.keep_rest(state, || place_of_object(&object.address(&result.subject)));
        result.objects.push(object);
    }
    fields.keep_rest(state, || place_of_result(&result.address()));
    state.checks.push(result);
    Ok(())
}

pub fn place_of_result(address: &str) -> String {
    format!("check_results/{address}")
}

pub fn place_of_object(address: &str) -> String {
    format!("check_results/objects/{address}")
}

pub fn object_kind(subject: &CheckSubject) -> &'static str {
    match subject {
        CheckSubject::Resource(_) => "resource",
        CheckSubject::Output(_) => "output",
        CheckSubject::Check(_) => "check",
        CheckSubject::Variable(_) => "var",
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
