//! A root module as a cluster knows it: by its origin, which is where its state would be without the cluster.

use std::path::{Component, Path, PathBuf};

use hectare_config::is_config_file;
use hectare_lang::Diagnostics;
use hectare_proto::cluster::{Origin, RemotePlace};
use hectare_store::{BackendKind, Cipher, OriginSettings, Settings};
use hectare_tree::{repository_of, terragrunt_unit_of};
use serde::{Deserialize, Serialize};

use super::{BACKEND, no_name};
use crate::backend::{Place, state_identity};
use crate::context::Context;
use crate::failure::{Failure, Result, failed};
use crate::process::Environment;
use crate::project::Project;
use crate::workdir::{DEFAULT_WORKSPACE, Workdir};

/// This many block names are enough to recognise a root module.
const MOST_BLOCKS: usize = 200;

#[derive(Clone)]
pub struct Root {
    pub identity: Identity,
    /// The backend's settings, or why they cannot be used. With the cluster's own backend block, they are those from
    /// before that block.
    settings: Result<Settings, Diagnostics>,
    /// How the origin is encrypted. A command that leaves the origin alone needs no values for that.
    cipher: Result<Cipher, Diagnostics>,
    workdir: Workdir,
    pub environment: Environment,
}

/// The fields of `Origin` that all workspaces share. A saved plan holds them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    kind: String,
    address: String,
    folder: String,
    file: String,
    blocks: Vec<String>,
    is_in_repository: bool,
}

impl Root {
    /// `own_name` is the one in a `backend "etcd"` block.
    pub fn new(context: Context, project: &Project, own_name: Option<&str>, settings: Result<Settings>) -> Root {
        let module = &project.config.root().module;
        let folder = Folder::of(Path::new(&context.workdir.root));
        let blocks = module.resources.keys().map(ToString::to_string);
        let blocks = blocks.chain(module.calls.keys().map(|name| format!("module.{name}")));
        let mut identity = Identity {
            kind: module.backend.as_ref().map_or("local".into(), |block| block.kind.to_string()),
            folder: folder.describe(&folder.path),
            blocks: blocks.take(MOST_BLOCKS).collect(),
            is_in_repository: folder.repository.is_some(),
            ..Identity::default()
        };
        let settings =
            settings.map(|settings| settings.pinned_in(&context.workdir.folder)).map_err(|failure| failure.0);
        match (own_name, &settings) {
            // A block without a name tells no roots apart, so their folders must.
            (Some(""), _) => {}
            (Some(name), _) => identity.address = format!("{BACKEND}/{name}"),
            (None, Ok(settings)) => {
                identity.kind = settings.kind().name().into();
                identity.address = settings.remote_address(DEFAULT_WORKSPACE).map(|it| it.root).unwrap_or_default();
                identity.file = folder.state_files(settings);
            }
            (None, Err(_)) => {}
        }
        Root::with(context, project, identity, settings)
    }

    pub fn of_plan(context: Context, project: &Project, identity: Identity, settings: Option<Settings>) -> Root {
        let unknown = || failed("Cannot apply this plan", "It does not say where its state is from.").0;
        let settings = settings.map(|settings| settings.pinned()).ok_or_else(unknown);
        Root::with(context, project, identity, settings)
    }

    fn with(context: Context, project: &Project, identity: Identity, settings: Result<Settings, Diagnostics>) -> Root {
        let cipher = project.encryption(context).map(|it| it.state.clone()).map_err(|failure| failure.0);
        Root { identity, settings, cipher, workdir: context.workdir.clone(), environment: context.environment.clone() }
    }

    /// The name that the backend's address gives.
    pub fn derived_name(&self) -> Result<String> {
        match self.settings()?.remote_address(DEFAULT_WORKSPACE) {
            Some(address) => Ok(address.name),
            None => Err(self.place().err().unwrap_or_else(no_name)),
        }
    }

    /// The name of one root of many that has none of its own: `prefix`, and then a folder that is the same in any checkout.
    pub fn name_below(&self, prefix: &str) -> String {
        let Identity { folder, is_in_repository, .. } = &self.identity;
        match if *is_in_repository { folder.into() } else { self.workdir.folder.to_string_lossy() } {
            folder if folder.is_empty() || folder == "." => prefix.into(),
            folder => format!("{prefix}/{folder}"),
        }
    }

    /// How a `terraform_remote_state` finds the origin of the selected workspace.
    pub fn origin_identity(&self) -> Option<String> {
        state_identity(self.settings.as_ref().ok()?, &self.workdir.folder, &self.workdir.workspace)
    }

    pub fn has_own_block(&self) -> bool {
        self.identity.kind == BACKEND
    }

    pub fn is_local(&self) -> bool {
        self.settings.as_ref().is_ok_and(|settings| settings.kind() == BackendKind::Local)
    }

    /// Whether the settings say where the states would be.
    pub fn is_known(&self) -> bool {
        self.is_local() || self.settings.as_ref().is_ok_and(|it| it.remote_address(DEFAULT_WORKSPACE).is_some())
    }

    pub fn settings(&self) -> Result<&Settings> {
        self.settings.as_ref().map_err(|diagnostics| Failure(diagnostics.clone()))
    }

    pub fn cipher(&self) -> Result<&Cipher> {
        self.cipher.as_ref().map_err(|diagnostics| Failure(diagnostics.clone()))
    }

    pub fn place(&self) -> Result<Place> {
        Place::open(self.settings()?, self.cipher()?, &self.workdir)
            .map_err(|failure| failure.hint("`hectare init -backend-config` adds to the block"))
    }

    /// What a run says of itself. A root with the cluster's own block leaves any copy as it is set up.
    pub fn origin(&self, workspace: &str) -> Origin {
        let origin = self.origin_with_place(workspace);
        if self.has_own_block() { Origin { place: None, ..origin } } else { origin }
    }

    pub fn origin_with_place(&self, workspace: &str) -> Origin {
        let Identity { kind, address, folder, file, blocks, is_in_repository } = self.identity.clone();
        let place = self.settings.as_ref().ok().and_then(|settings| {
            Some(RemotePlace {
                object: settings.remote_address(workspace)?.object,
                settings: serde_json::to_string(&self.for_workers()?.without_secrets()).ok()?,
                needed: settings.needed_secrets(),
                coordinator: coordinator(&self.environment),
                has_lock: settings.has_lasting_lock(),
            })
        });
        Origin { kind, address, folder, file, blocks, is_in_repository, place }
    }

    /// The settings as JSON, if some of them are too secret to store.
    pub fn secret_settings(&self) -> String {
        let secret = self.for_workers().filter(|settings| *settings != settings.without_secrets());
        secret.and_then(|settings| serde_json::to_string(&settings).ok()).unwrap_or_default()
    }

    fn for_workers(&self) -> Option<OriginSettings> {
        let encryption = self.cipher.as_ref().ok()?.scheme().clone();
        Some(OriginSettings { backend: self.settings.clone().ok()?, encryption })
    }
}

/// The coordinators' URLs, without any login.
pub fn coordinator(environment: &Environment) -> String {
    let urls = environment.setting("HECTARE_COORDINATOR").unwrap_or_default();
    let without_login = |url: &str| match url.split_once("://").zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, host))) => format!("{scheme}://{host}"),
        None => url.to_owned(),
    };
    urls.split(',').map(without_login).collect::<Vec<_>>().join(",")
}

/// A folder with no configuration is no root, so from there a state command may name any state.
pub fn is_root(folder: &str) -> bool {
    let has_text = |entry: &std::fs::DirEntry| std::fs::read(entry.path()).is_ok_and(|it| !it.trim_ascii().is_empty());
    let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        is_config_file(&name) && !name.ends_with(".hcl") && has_text(&entry)
    })
}

/// A root's folder, which under Terragrunt is the unit's.
struct Folder {
    path: PathBuf,
    repository: Option<PathBuf>,
}

impl Folder {
    fn of(root: &Path) -> Folder {
        Folder { path: terragrunt_unit_of(root).into(), repository: repository_of(root).map(Path::to_owned) }
    }

    /// Names a path so that the name is the same in every checkout of the repository.
    fn describe(&self, path: &Path) -> String {
        match self.repository.as_ref().and_then(|top| path.strip_prefix(top).ok()) {
            Some(relative) if relative.as_os_str().is_empty() => ".".into(),
            relative => relative.unwrap_or(path).display().to_string(),
        }
    }

    /// The paths that a local backend's settings give, where they are not the usual ones.
    fn state_files(&self, settings: &Settings) -> String {
        let describe = |(name, usual): (&str, &str)| {
            let given = PathBuf::from(settings.text(name)?);
            let path: PathBuf = given.components().filter(|part| *part != Component::CurDir).collect();
            let path = path.strip_prefix(&self.path).unwrap_or(&path);
            (path != Path::new(usual)).then(|| self.describe(path))
        };
        let paths = [("path", "terraform.tfstate"), ("workspace_dir", "terraform.tfstate.d")];
        paths.into_iter().filter_map(describe).collect::<Vec<_>>().join(", ")
    }
}
