//! The calls that a provider answers, whichever protocol it speaks. No value that passes through them has marks.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use hectare_model::{
    Attributes, DeferralReason, Finding, FunctionSchema, Identity, ImportSource, Mode, ObjectData, ResourceSchema,
};
use hectare_value::{Path, Str, Type, Value};

/// A call's warnings, errors and deferral go to its `Exchange`. A call fails if it adds an error, except `apply`,
/// whose object must be kept even then. The calls with a body are for kinds of block that a provider need not have.
#[async_trait(?Send)]
pub trait Provider {
    async fn validate_provider(&self, config: Typed<'_>, exchange: &mut Exchange) -> CallResult<()>;

    async fn configure(&self, config: Typed<'_>, exchange: &mut Exchange) -> CallResult<()>;

    async fn validate(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<()>;

    async fn upgrade(
        &self,
        kind: &Kind,
        version: u64,
        stored: &Attributes,
        exchange: &mut Exchange,
    ) -> CallResult<Value>;

    async fn read(&self, kind: &Kind, current: &Remote, exchange: &mut Exchange) -> CallResult<Remote>;

    async fn plan(&self, kind: &Kind, change: Change<'_>, exchange: &mut Exchange) -> CallResult<Changed>;

    async fn apply(&self, kind: &Kind, change: Change<'_>, exchange: &mut Exchange) -> CallResult<Changed>;

    /// The objects of this kind that the source names.
    async fn import(&self, kind: &Kind, source: &ImportSource, exchange: &mut Exchange) -> CallResult<Vec<Remote>>;

    async fn convert(&self, kind: &Kind, source: Foreign<'_>, exchange: &mut Exchange) -> CallResult<Remote>;

    async fn call(&self, function: Function<'_>, arguments: &[Value], exchange: &mut Exchange) -> CallResult<Value>;

    async fn upgrade_identity(&self, kind: &Kind, _: &Identity, exchange: &mut Exchange) -> CallResult<Option<Value>> {
        exchange.unsupported(kind)
    }

    async fn generate_config(&self, kind: &Kind, _state: &Value, exchange: &mut Exchange) -> CallResult<Value> {
        exchange.unsupported(kind)
    }

    async fn read_data(&self, kind: &Kind, _config: &Value, exchange: &mut Exchange) -> CallResult<Value> {
        exchange.unsupported(kind)
    }

    async fn open(&self, kind: &Kind, _config: &Value, exchange: &mut Exchange) -> CallResult<(Value, Handle)> {
        exchange.unsupported(kind)
    }

    async fn renew(&self, kind: &Kind, _: &Handle, exchange: &mut Exchange) -> CallResult<Handle> {
        exchange.unsupported(kind)
    }

    async fn close(&self, kind: &Kind, _: &Handle, exchange: &mut Exchange) -> CallResult<()> {
        exchange.unsupported(kind)
    }

    async fn validate_list(&self, kind: &Kind, _: Search<'_>, exchange: &mut Exchange) -> CallResult<()> {
        exchange.unsupported(kind)
    }

    async fn list(&self, kind: &Kind, _: Search<'_>, exchange: &mut Exchange) -> CallResult<Vec<Found>> {
        exchange.unsupported(kind)
    }

    async fn plan_action(&self, kind: &Kind, _config: &Value, exchange: &mut Exchange) -> CallResult<()> {
        exchange.unsupported(kind)
    }

    async fn invoke(&self, kind: &Kind, _config: &Value, _: Progress<'_>, exchange: &mut Exchange) -> CallResult<()> {
        exchange.unsupported(kind)
    }

    /// Asks it to cut short the calls that are running.
    async fn stop(&self) {}
}

pub type CallResult<T> = Result<T, Failure>;

/// The exchange's findings say more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The call was not sent, or the provider said no.
    Refused,
    /// The call may have been carried out, but no usable answer came.
    Unanswered,
}

/// What goes with every call of one task, and what comes back beside the answers.
#[derive(Default)]
pub struct Exchange {
    /// The module's `provider_meta`, with the type that the schema gives it.
    pub meta: Option<(Value, Type)>,
    pub allow_deferral: bool,
    /// During an apply, the private bytes of the saved plan.
    pub planned_private: Bytes,
    pub findings: Vec<Finding>,
    pub deferred: Option<DeferralReason>,
    pub translation: Option<Box<dyn Translation>>,
}

/// Changes each value on its way to the provider, and back on its way from there.
pub trait Translation {
    fn to_provider(&self, value: &Value) -> Value;
    fn to_engine(&self, value: &Value) -> Value;
}

/// A type of resource, data source, ephemeral resource, list or action.
pub struct Kind {
    pub mode: Mode,
    pub name: Str,
    pub schema: Arc<ResourceSchema>,
    pub ty: Type,
    pub identity_ty: Option<Type>,
}

/// A value and the type that it has on the wire.
pub type Typed<'a> = (&'a Value, &'a Type);

pub type Function<'a> = (&'a str, &'a FunctionSchema);

pub type Progress<'a> = &'a dyn Fn(&str);

/// An object as its provider sees it. The value is null if there is no object.
#[derive(Clone, Debug)]
pub struct Remote {
    pub value: Value,
    pub private: Bytes,
    pub identity: Option<Value>,
}

/// For `plan`, `next` is the proposed value with the prior private bytes and identity; for `apply`, it is as planned.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub prior: &'a Value,
    pub next: &'a Remote,
    pub config: &'a Value,
}

pub struct Changed {
    pub object: Remote,
    pub requires_replace: Vec<Path>,
    /// The answer comes from the old SDK, which cannot keep the contract and asks to be excused.
    pub legacy: bool,
}

/// A stored object of another type.
pub struct Foreign<'a> {
    pub provider: &'a hectare_model::Provider,
    pub type_name: &'a str,
    pub data: &'a ObjectData,
}

/// An open ephemeral resource.
#[derive(Clone, Debug)]
pub struct Handle {
    pub private: Option<Bytes>,
    pub renew_at: Option<SystemTime>,
}

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub config: &'a Value,
    /// The resource type that is listed.
    pub listed: &'a Kind,
    pub include_resource: bool,
    pub limit: i64,
}

pub struct Found {
    pub display_name: String,
    pub identity: Value,
    pub resource: Option<Value>,
}

impl Exchange {
    pub fn refuse<T>(&mut self, finding: Finding) -> CallResult<T> {
        self.findings.push(finding);
        Err(Failure::Refused)
    }

    /// Keeps the findings, and fails if one of them is an error.
    pub fn absorb(&mut self, findings: impl IntoIterator<Item = Finding>) -> CallResult<()> {
        let known = self.findings.len();
        self.findings.extend(findings);
        if self.findings[known..].iter().any(Finding::is_error) { Err(Failure::Refused) } else { Ok(()) }
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    fn unsupported<T>(&mut self, kind: &Kind) -> CallResult<T> {
        self.refuse(Finding::error("Unsupported operation", format!("The provider cannot do this for {}.", kind.name)))
    }
}

impl Kind {
    pub fn new(mode: Mode, name: Str, schema: ResourceSchema) -> Kind {
        let identity_ty = schema.identity.as_ref().map(|identity| identity.block.implied_type());
        Kind { mode, name, ty: schema.block.implied_type(), identity_ty, schema: Arc::new(schema) }
    }

    pub fn null(&self) -> Value {
        Value::Null(self.ty.clone())
    }
}

impl Remote {
    pub fn bare(value: Value) -> Remote {
        Remote { value, private: Bytes::new(), identity: None }
    }
}
