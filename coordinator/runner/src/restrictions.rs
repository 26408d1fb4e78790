//! What the operator's rules forbid a configuration. It is checked before any job gives a worker a task.

use globset::GlobBuilder;
use hectare_config::Config;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Inputs, Provider};
use serde::{Deserialize, Serialize};

/// A pattern without a host means these.
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];

/// Each restriction comes with its rule's name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Restrictions {
    /// A provider must match a pattern of each list.
    pub providers: Vec<(String, Vec<String>)>,
    pub forbids_provisioners: Option<String>,
    pub chooses_pools: Option<String>,
    /// Those that take only applies or checks.
    pub reserved_pools: Vec<String>,
}

impl Restrictions {
    /// For a pool that a submitter names.
    pub fn check_pool(&self, pool: &str) -> Result<(), String> {
        match &self.chooses_pools {
            Some(rule) => {
                Err(format!("the rule {rule:?} chooses this state's pools, so a run cannot ask for {pool:?}"))
            }
            None if self.reserved_pools.iter().any(|reserved| reserved == pool) => {
                Err(format!("a rule keeps the pool {pool:?} for its own applies or checks"))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn check(&self, config: &Config, inputs: &Inputs) -> Diagnostics {
        let refusal = |detail: String| Diagnostic::error("A rule refuses the configuration", detail);
        let mut refusals = Diagnostics::default();
        for provider in inputs.providers.iter().map(|release| &release.provider).filter(|it| !it.is_builtin()) {
            let forbidding =
                self.providers.iter().find(|(_, patterns)| !patterns.iter().any(|it| is_match(it, provider)));
            refusals.extend(
                forbidding
                    .map(|(rule, _)| refusal(format!("The rule {rule:?} does not allow the provider {provider}."))),
            );
        }
        if let Some(rule) = &self.forbids_provisioners {
            let of_module = |module: &hectare_config::Module| {
                let removed = module.removals.iter().flat_map(|block| &block.provisioners);
                module.resources.values().flat_map(|block| &block.provisioners).chain(removed).next().map(|it| it.span)
            };
            let first = config.modules.iter().find_map(|node| of_module(&node.module));
            refusals.extend(first.map(|span| refusal(format!("The rule {rule:?} forbids provisioners.")).at(span)));
        }
        let closed = config.settings.pools().find_map(|pool| self.check_pool(pool).err());
        refusals.extend(closed.map(|cause| refusal(format!("hectare.hcl names a pool, and {cause}."))));
        refusals
    }
}

fn is_match(pattern: &str, provider: &Provider) -> bool {
    let Ok(glob) = GlobBuilder::new(pattern).literal_separator(true).case_insensitive(true).build() else {
        return false;
    };
    let matcher = glob.compile_matcher();
    matcher.is_match(provider.to_string())
        || PUBLIC_REGISTRIES.contains(&provider.host())
            && matcher.is_match(format!("{}/{}", provider.namespace(), provider.name()))
}
