//! One version of a provider: its binary, its schemas, and how to start a process of it.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

use hectare_model::{Finding, ProviderRelease};
use hectare_plugin::{Attachment, CallResult, Catalog, Exchange, Launch, Plugin, SchemaCache};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

use super::ProcessSettings;
use super::process::RunningProvider;
use crate::builtin;

/// How many configurations may start before any has shown how much memory they take.
const MOST_UNMEASURED_STARTS: usize = 3;

pub(super) struct Release {
    release: ProviderRelease,
    settings: Rc<ProcessSettings>,
    installed: OnceCell<Result<Installed, Finding>>,
    catalog: std::cell::OnceCell<Rc<Catalog>>,
    /// The most memory that a process had just after it was configured.
    footprint: Cell<u64>,
    unmeasured_starts: Semaphore,
}

struct Installed {
    binary: PathBuf,
    size: u64,
    cache: Option<SchemaCache>,
}

impl Release {
    pub fn new(release: ProviderRelease, settings: Rc<ProcessSettings>) -> Release {
        let footprint = Cell::new(0);
        let unmeasured_starts = Semaphore::new(MOST_UNMEASURED_STARTS);
        Release {
            release,
            settings,
            installed: OnceCell::new(),
            catalog: Default::default(),
            footprint,
            unmeasured_starts,
        }
    }

    /// To be held until a process is configured. Once one is measured, nobody waits here.
    pub async fn wait_to_start(&self) -> Option<SemaphorePermit<'_>> {
        self.unmeasured_starts.acquire().await.ok()
    }

    pub fn note_footprint(&self, bytes: u64) {
        self.footprint.set(self.footprint.get().max(bytes));
        self.unmeasured_starts.close();
    }

    /// None if only a process can tell.
    pub async fn catalog(&self, exchange: &mut Exchange) -> CallResult<Option<Rc<Catalog>>> {
        if self.release.provider.is_builtin() {
            return Ok(Some(self.builtin_catalog()));
        }
        if self.attachment().is_none() {
            self.installed(exchange).await?;
        }
        Ok(self.catalog.get().cloned())
    }

    pub async fn start(&self, exchange: &mut Exchange) -> CallResult<RunningProvider> {
        if self.release.provider.is_builtin() {
            return Ok(RunningProvider::in_process(Rc::new(builtin::Builtin), self.builtin_catalog()));
        }
        if let Some(attachment) = self.attachment() {
            return self.attach(attachment, exchange).await;
        }
        let installed = self.installed(exchange).await?;
        // A provider's memory after its start is mostly the pages of its binary.
        let share = self.settings.memory.admit(|| self.footprint.get().max(installed.size / 2)).await;
        let launch = Launch {
            binary: &installed.binary,
            name: self.release.provider.name(),
            launcher: &self.settings.relocation.launcher,
            directory: &self.settings.directory,
            environment: &self.settings.whole_environment(),
        };
        let plugin = Plugin::start(&launch).await.or_else(|finding| exchange.refuse(finding))?;
        let catalog = match self.catalog.get() {
            Some(known) if known.capabilities.schema_call_optional => known.clone(),
            _ => self.learn(plugin.catalog(exchange).await?, installed),
        };
        Ok(RunningProvider::supervising(plugin, catalog, share))
    }

    fn attachment(&self) -> Option<&Attachment> {
        self.settings.attached.get(&self.release.provider)
    }

    async fn attach(&self, attachment: &Attachment, exchange: &mut Exchange) -> CallResult<RunningProvider> {
        let connected = Plugin::attach(self.release.provider.name(), attachment).await;
        let plugin = connected.or_else(|finding| exchange.refuse(finding))?;
        let catalog = plugin.catalog(exchange).await?;
        let catalog = self.catalog.get_or_init(|| Rc::new(catalog)).clone();
        Ok(RunningProvider::supervising(plugin, catalog, self.settings.memory.admit(|| 0).await))
    }

    fn builtin_catalog(&self) -> Rc<Catalog> {
        self.catalog.get_or_init(|| Rc::new(builtin::catalog(&self.release))).clone()
    }

    fn learn(&self, catalog: Catalog, installed: &Installed) -> Rc<Catalog> {
        let keep = || {
            if let Some(Err(error)) = installed.cache.as_ref().map(|cache| cache.save(&catalog)) {
                tracing::warn!(%error, provider = %self.release.provider, "cannot write to the schema cache");
            }
            Rc::new(catalog)
        };
        self.catalog.get_or_init(keep).clone()
    }

    async fn installed(&self, exchange: &mut Exchange) -> CallResult<&Installed> {
        self.installed.get_or_init(|| self.install()).await.as_ref().or_else(|finding| exchange.refuse(finding.clone()))
    }

    async fn install(&self) -> Result<Installed, Finding> {
        let release = self.release.clone();
        let binaries = self.settings.binaries.clone();
        let folder = self.settings.schema_cache.clone();
        let environment = self.settings.environment.clone();
        let find = move || -> Result<_, String> {
            let given = binaries(&release)?;
            // Absolute, since the process starts in another directory.
            let located = std::path::absolute(&given).and_then(|binary| Ok((binary.metadata()?.len(), binary)));
            let (size, binary) = located.map_err(|error| format!("{}: {error}", given.display()))?;
            let cache = folder.and_then(|folder| SchemaCache::new(&folder, &release, &binary, &environment).ok());
            Ok((cache.as_ref().and_then(SchemaCache::load), Installed { binary, size, cache }))
        };
        let found = spawn_blocking(find).await.unwrap_or_else(|error| Err(error.to_string()));
        let (cached, installed) = found.map_err(|cause| {
            Finding::error(format!("The provider {} is not available", self.release.provider), cause)
        })?;
        if let Some(catalog) = cached {
            self.catalog.get_or_init(|| Rc::new(catalog));
        }
        Ok(installed)
    }
}
