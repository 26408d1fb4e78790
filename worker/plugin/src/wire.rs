//! Values, paths and diagnostics to and from the provider protocols' messages.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hectare_model::{Attributes, DeferralReason, Finding};
use hectare_proto::provider::path_step::Selector;
use hectare_proto::provider::{self as proto, DynamicValue};
use hectare_value::{Path, PathStep, Type, Value, json, msgpack};

use crate::{CallResult, Exchange, Failure, Kind};

const MSGPACK_NULL: &[u8] = &[0xc0];
const WARNING: i32 = 2;

impl Exchange {
    pub(crate) fn encode(&mut self, value: &Value, ty: &Type) -> CallResult<Option<DynamicValue>> {
        let translated = self.translation.as_ref().map(|translation| translation.to_provider(value));
        match msgpack::encode(translated.as_ref().unwrap_or(value), ty) {
            Ok(encoded) => Ok(Some(DynamicValue { msgpack: encoded.into(), json: Bytes::new() })),
            Err(error) => self
                .refuse(Finding::error("Value does not fit the provider's schema", error.with_path()).at(error.path)),
        }
    }

    /// No value at all is null.
    pub(crate) fn decode(&mut self, value: Option<DynamicValue>, ty: &Type) -> CallResult<Value> {
        let decoded = match value {
            Some(value) if !value.msgpack.is_empty() => msgpack::decode(&value.msgpack, ty),
            Some(value) if !value.json.is_empty() => json::decode(&value.json, ty),
            _ => Ok(Value::Null(ty.clone())),
        };
        let translation = self.translation.as_ref();
        let decoded = decoded.map(|value| translation.map(|it| it.to_engine(&value)).unwrap_or(value));
        decoded.map_err(|error| {
            let detail = format!("It does not fit the provider's own schema: {}.", error.with_path());
            self.findings.push(Finding::error("Provider produced an invalid value", detail));
            Failure::Unanswered
        })
    }

    pub(crate) fn encode_identity(
        &mut self,
        kind: &Kind,
        identity: Option<&Value>,
    ) -> CallResult<Option<proto::Identity>> {
        let Some((identity, ty)) = identity.zip(kind.identity_ty.as_ref()) else { return Ok(None) };
        Ok(Some(proto::Identity { data: self.encode(identity, ty)? }))
    }

    pub(crate) fn decode_identity(
        &mut self,
        kind: &Kind,
        identity: Option<proto::Identity>,
    ) -> CallResult<Option<Value>> {
        let Some((identity, ty)) = identity.zip(kind.identity_ty.as_ref()) else { return Ok(None) };
        Ok(Some(self.decode(identity.data, ty)?).filter(|identity| !identity.is_null()))
    }

    pub(crate) fn encode_meta(&mut self) -> CallResult<Option<DynamicValue>> {
        match self.meta.clone() {
            Some((meta, ty)) => self.encode(&meta, &ty),
            None => Ok(Some(DynamicValue { msgpack: Bytes::from_static(MSGPACK_NULL), json: Bytes::new() })),
        }
    }

    pub(crate) fn capabilities(&self) -> Option<proto::ClientCapabilities> {
        Some(proto::ClientCapabilities {
            deferral_allowed: self.allow_deferral,
            write_only_attributes_allowed: true,
            store_planned_private: true,
            computed_blocks_allowed: true,
        })
    }

    pub(crate) fn hear(&mut self, diagnostics: Vec<proto::Diagnostic>) -> CallResult<()> {
        self.absorb(findings(diagnostics))
    }

    pub(crate) fn hear_deferral(&mut self, deferred: Option<proto::Deferred>) -> CallResult<()> {
        let Some(deferred) = deferred else { return Ok(()) };
        if !self.allow_deferral {
            let detail = "The provider put off its work although hectare did not allow that. Try -allow-deferral.";
            return self.refuse(Finding::error("Provider deferred a change", detail));
        }
        self.deferred = Some(match deferred.reason {
            1 => DeferralReason::ResourceConfigUnknown,
            2 => DeferralReason::ProviderConfigUnknown,
            _ => DeferralReason::AbsentPrereq,
        });
        Ok(())
    }
}

pub(crate) fn findings(diagnostics: Vec<proto::Diagnostic>) -> impl Iterator<Item = Finding> {
    diagnostics.into_iter().map(|proto::Diagnostic { severity, summary, detail, attribute }| {
        let finding = if severity == WARNING { Finding::warning } else { Finding::error }(summary, detail);
        Finding { path: attribute.map(path).filter(|path| !path.0.is_empty()), ..finding }
    })
}

/// The protocol cannot name an element of a set, so a path ends at the set.
pub(crate) fn path(path: proto::AttributePath) -> Path {
    let steps = path.steps.into_iter().map_while(|step| step.selector).map(|selector| match selector {
        Selector::AttributeName(name) => PathStep::Attr(name.into()),
        Selector::ElementKeyString(key) => PathStep::Key(key.into()),
        Selector::ElementKeyInt(index) => PathStep::Index(index),
    });
    Path(steps.collect())
}

pub(crate) fn raw_json(json: &str) -> Option<proto::RawState> {
    Some(proto::RawState { json: Bytes::copy_from_slice(json.as_bytes()), ..Default::default() })
}

pub(crate) fn raw_state(attributes: &Attributes) -> Option<proto::RawState> {
    match attributes {
        Attributes::Json(json) => raw_json(json),
        Attributes::Flat(flat) => {
            Some(proto::RawState { flatmap: flat.as_ref().clone().into_iter().collect(), ..Default::default() })
        }
    }
}

/// Go's zero time, long before 1970, stands for none.
pub(crate) fn time(timestamp: Option<proto::Timestamp>) -> Option<SystemTime> {
    let timestamp = timestamp?;
    let seconds = Duration::from_secs(u64::try_from(timestamp.seconds).ok()?);
    SystemTime::UNIX_EPOCH.checked_add(seconds + Duration::from_nanos(timestamp.nanos.unsigned_abs().into()))
}
