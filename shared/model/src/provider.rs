//! The names of providers, of their releases and of their configurations.

use std::cmp::Ordering;
use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use hectare_value::Str;
use serde::{Deserialize, Serialize};

use crate::{AddressError, ModuleInstance, ModulePath};

pub const OPENTOFU_REGISTRY: &str = "registry.opentofu.org";
pub const TERRAFORM_REGISTRY: &str = "registry.terraform.io";

/// `registry.opentofu.org/hashicorp/aws`. The two public registries name the same providers, so they compare equal;
/// each value still keeps the host that it came with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provider(Arc<[Str; 3]>);

/// One version of a provider, as the lock file pins it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProviderRelease {
    pub provider: Provider,
    /// Empty for the built-in provider and for a development override.
    pub version: String,
    /// The `h1:` and `zh:` hashes, one of which a package must have.
    pub hashes: Vec<String>,
}

/// A `provider` block, or the empty one that is implied: `module.a.provider["…/aws"].west`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProviderConfig {
    pub module: ModulePath,
    pub provider: Provider,
    pub alias: Option<Str>,
}

impl Provider {
    pub fn new(host: &str, namespace: &str, name: &str) -> Provider {
        Provider(Arc::new([host, namespace, name].map(|part| part.to_lowercase().into())))
    }

    pub fn builtin() -> Provider {
        Provider::new("terraform.io", "builtin", "terraform")
    }

    /// The provider that a local name stands for when no requirement declares it.
    pub fn implied(name: &str) -> Provider {
        if name == "terraform" { Provider::builtin() } else { Provider::new(OPENTOFU_REGISTRY, "hashicorp", name) }
    }

    pub fn host(&self) -> &str {
        &self.0[0]
    }

    pub fn namespace(&self) -> &str {
        &self.0[1]
    }

    pub fn name(&self) -> &str {
        &self.0[2]
    }

    pub fn with_host(&self, host: &str) -> Provider {
        Provider::new(host, self.namespace(), self.name())
    }

    pub fn is_builtin(&self) -> bool {
        self.host() == "terraform.io" && self.namespace() == "builtin"
    }

    pub fn is_public(&self) -> bool {
        matches!(self.host(), OPENTOFU_REGISTRY | TERRAFORM_REGISTRY)
    }

    /// Its objects exist only in the state, so a repeated or forgotten call harms nothing.
    pub fn is_effect_free(&self) -> bool {
        self.is_builtin() || self.is_one_of(&["null", "random", "time", "tls"])
    }

    /// It works on the files or programs of the machine that runs it.
    pub fn is_host_bound(&self) -> bool {
        self.is_one_of(&["local", "archive", "external", "template"])
    }

    fn is_one_of(&self, names: &[&str]) -> bool {
        self.is_public() && matches!(self.namespace(), "hashicorp" | "opentofu") && names.contains(&self.name())
    }

    fn identity(&self) -> [&str; 3] {
        [if self.is_public() { OPENTOFU_REGISTRY } else { self.host() }, self.namespace(), self.name()]
    }
}

impl ProviderRelease {
    /// The built-in provider whose `terraform_data` has a `store` block. That adds a member to every such object, so
    /// only a run that needs the block uses this release.
    pub fn builtin_with_store() -> ProviderRelease {
        ProviderRelease { version: "1.16.0".into(), ..ProviderRelease::builtin() }
    }

    pub fn builtin() -> ProviderRelease {
        ProviderRelease { provider: Provider::builtin(), version: String::new(), hashes: Vec::new() }
    }
}

impl FromStr for Provider {
    type Err = AddressError;

    fn from_str(source: &str) -> Result<Provider, AddressError> {
        let (host, namespace, name) = match source.split('/').collect::<Vec<_>>()[..] {
            [name] => (OPENTOFU_REGISTRY, "hashicorp", name),
            [namespace, name] => (OPENTOFU_REGISTRY, namespace, name),
            [host, namespace, name] => (host, namespace, name),
            _ => return Err(AddressError("a provider source has the form [hostname/][namespace/]name")),
        };
        // These become folder names, so nothing like `..` may pass.
        let is_made_of = |part: &str, others: &[char]| {
            part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_alphanumeric() || others.contains(&c))
        };
        if !is_made_of(host, &['-', '.', ':']) {
            return Err(AddressError("the provider source has an invalid hostname"));
        }
        if !(namespace == "-" || is_made_of(namespace, &['-', '_'])) || !is_made_of(name, &['-']) {
            return Err(AddressError("a provider's namespace and name hold only letters, digits and dashes"));
        }
        Ok(Provider::new(host, namespace, name))
    }
}

impl FromStr for ProviderConfig {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<ProviderConfig, AddressError> {
        let malformed = || AddressError("a provider configuration has the form provider[\"source\"].alias");
        let (module, rest) = text.split_once("provider[\"").ok_or_else(malformed)?;
        let (source, alias) = rest.split_once("\"]").ok_or_else(malformed)?;
        let alias = match alias {
            "" => None,
            _ => Some(alias.strip_prefix('.').filter(|name| !name.contains('[')).ok_or_else(malformed)?.into()),
        };
        let module = module.trim_end_matches('.').parse::<ModuleInstance>()?.path();
        Ok(ProviderConfig { module, provider: source.parse()?, alias })
    }
}

impl Display for Provider {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}/{}/{}", self.host(), self.namespace(), self.name())
    }
}

impl Display for ProviderConfig {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if !self.module.is_root() {
            write!(f, "{}.", self.module)?;
        }
        write!(f, "provider[\"{}\"]", self.provider)?;
        self.alias.iter().try_for_each(|alias| write!(f, ".{alias}"))
    }
}

impl PartialEq for Provider {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.identity() == other.identity()
    }
}

impl Eq for Provider {}

impl Hash for Provider {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl Ord for Provider {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Provider {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What `hectare.hcl` says of a provider configuration; none leaves the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub pool: Option<String>,
    pub writes: Option<usize>,
    pub reads: Option<usize>,
    pub spread: Option<Spread>,
    pub home: Option<bool>,
}

/// Which writes are safe to make from several provider processes at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spread {
    All(bool),
    /// Those of these resource types do not wait for other runs.
    Types(Vec<String>),
}

impl Placement {
    pub fn spreads(&self, type_name: &str) -> bool {
        match &self.spread {
            Some(Spread::All(spreads)) => *spreads,
            Some(Spread::Types(types)) => types.iter().any(|listed| listed == type_name),
            None => false,
        }
    }
}
