//! The call sequences of tasks, each written once over the provider trait, and the steps that they share.

mod load;
mod other;
mod plan;
mod write;

use std::sync::Arc;

use hectare_lang::schema::Block;
use hectare_model::contract::{self, Breach};
use hectare_model::{Attributes, Decoded, Finding, Identity, Mode, ObjectData, Task};
use hectare_plugin::{CallResult, Exchange, Kind, Remote};
use hectare_value::{Marks, Path, Type, Value, json};

use crate::providers::ProviderGuard;
use crate::secrets::Secrets;
use crate::session::Job;
use crate::task::Notes;

/// A task that concerns one type of one running provider.
pub(crate) struct TaskContext<'a> {
    task: &'a Task,
    job: &'a Job,
    guard: ProviderGuard,
    kind: Arc<Kind>,
    exchange: &'a mut Exchange,
    secrets: &'a mut Secrets,
}

/// An object as the provider sees it, and which parts of it are sensitive beyond what the schema says.
#[derive(Clone)]
struct Object {
    remote: Remote,
    sensitive: Vec<Path>,
}

impl<'a> TaskContext<'a> {
    pub async fn begin(
        task: &'a Task,
        (mode, type_name): (Mode, &str),
        job: &'a Job,
        Notes { exchange, secrets }: &'a mut Notes,
    ) -> CallResult<TaskContext<'a>> {
        if let Some(configured) = &task.setup.configured {
            exchange.allow_deferral = configured.allow_deferral;
            secrets.note(&configured.config);
        }
        let guard = job.providers.acquire(&task.setup, exchange).await?;
        let kind = guard.catalog.kind(mode, type_name).or_else(|finding| exchange.refuse(finding))?;
        if let Some((meta, block)) =
            task.instance().and_then(|call| call.meta.as_ref()).zip(guard.catalog.meta.as_ref())
        {
            exchange.meta = Some((meta.unmark_deep(), block.implied_type()));
        }
        Ok(TaskContext { task, job, guard, kind, exchange, secrets })
    }

    /// The type of the same name in another mode.
    pub fn sibling(&mut self, mode: Mode) -> CallResult<Arc<Kind>> {
        self.guard.catalog.kind(mode, &self.kind.name).or_else(|finding| self.exchange.refuse(finding))
    }

    pub async fn validate(&mut self, config: &Value) -> CallResult<()> {
        self.secrets.note_under(&self.kind.schema.block, config);
        if matches!(self.kind.mode, Mode::Managed | Mode::Data | Mode::Action) {
            let detail = "An ephemeral value is allowed only in a write-only argument, since any other is stored.";
            let misplaced = contract::misplaced_ephemerals(self.block(), config).into_iter();
            self.exchange
                .absorb(misplaced.map(|path| Finding::error("Invalid use of ephemeral value", detail).at(path)))?;
        }
        self.guard.provider.validate(&self.kind, &config.unmark_deep(), self.exchange).await
    }

    fn block(&self) -> &Block {
        &self.kind.schema.block
    }

    fn absent(&self) -> Object {
        Object { remote: Remote::bare(self.kind.null()), sensitive: Vec::new() }
    }

    /// The value with the marks that the configuration and the schema give it.
    fn marked(&self, object: &Object) -> Value {
        contract::marked(self.block(), &object.remote.value, &object.sensitive)
    }

    /// The object as the coordinator keeps it.
    fn decoded(&mut self, object: &Object) -> CallResult<Decoded> {
        let value = self.marked(object);
        let attributes = Attributes::Json(self.json(&object.remote.value, &self.kind.ty.clone())?);
        let data = ObjectData {
            schema_version: self.kind.schema.version,
            attributes,
            sensitive_paths: value.marked_paths(Marks::SENSITIVE),
            private: object.remote.private.clone(),
            identity: self.stored_identity(object.remote.identity.as_ref()),
        };
        Ok(Decoded { value, data })
    }

    fn stored_identity(&self, identity: Option<&Value>) -> Option<Identity> {
        let json = json::encode(identity?, self.kind.identity_ty.as_ref()?).ok()?.into();
        Some(Identity { schema_version: self.kind.schema.identity.as_ref()?.version, json })
    }

    /// None unless it was stored under the present identity schema.
    fn current_identity(&self, data: &ObjectData) -> Option<Value> {
        let (stored, schema) = data.identity.as_ref().zip(self.kind.schema.identity.as_ref())?;
        let json = (stored.schema_version == schema.version).then_some(stored.json.as_bytes())?;
        json::decode(json, self.kind.identity_ty.as_ref()?).ok().filter(|identity| !identity.is_null())
    }

    fn json(&mut self, value: &Value, ty: &Type) -> CallResult<Arc<str>> {
        json::encode(value, ty).map(Arc::from).or_else(|error| {
            let breach = Breach { path: error.path, problem: "it cannot be stored" };
            self.blame("Provider produced an invalid object", vec![breach]).map(|()| Arc::from(""))
        })
    }

    /// Fails if there is a breach.
    fn blame(&mut self, summary: &str, breaches: Vec<Breach>) -> CallResult<()> {
        let task = self.task;
        let kind = &self.kind;
        self.exchange.absorb(breaches.into_iter().map(|Breach { path, problem }| {
            let subject = task.instance().map_or_else(|| kind.name.to_string(), |call| call.addr.to_string());
            let provider = &task.setup.release.provider;
            let detail = format!("For {subject}{path}: {problem}.\n\nThis is a bug in the provider {provider}.");
            Finding::error(summary, detail).at(path)
        }))
    }
}

impl Object {
    fn is_absent(&self) -> bool {
        self.remote.value.is_null()
    }
}

fn whole(problem: &'static str) -> Vec<Breach> {
    vec![Breach { path: Path::default(), problem }]
}
