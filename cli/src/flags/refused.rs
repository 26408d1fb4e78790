//! The flags that Terraform or OpenTofu has, and hectare does not.

const STATE_STORES: &str = "It is for `state_store` blocks, which are an experiment of Terraform.";

/// Each flag with its commands, and the reason.
const REFUSED: &[(&str, &[&str], &str)] = &[
    ("cloud-run", &["test"], "It runs tests in HCP Terraform. Without it, they run here."),
    ("create-default-workspace", &["init"], STATE_STORES),
    ("enable-pluggable-state-storage-experiment", &["init"], STATE_STORES),
    ("enable-plugin-cache", &["providers lock"], "The checksums that it locks always come from the source."),
    ("from-module", &["init"], "Copy or clone the module into this folder, and run `hectare init` then."),
    ("json", &["state pull"], "The state that it prints is JSON already."),
    ("lint", &["validate", "plan", "apply", "destroy", "refresh"], "Lint rules are an experiment of OpenTofu."),
    ("lock-file", &["providers mirror"], "A mirror always gets the versions of the lock file, if there is one."),
    ("module", &["show"], "Run `hectare -chdir=FOLDER show -config -json` in its place."),
    (
        "policies",
        &["init", "plan", "apply", "destroy", "query"],
        "It needs Terraform Policy, which is a separate product.",
    ),
];

pub fn why_refused(command: &str, flag: &str) -> Option<&'static str> {
    REFUSED.iter().find(|(name, commands, _)| *name == flag && commands.contains(&command)).map(|(.., reason)| *reason)
}
