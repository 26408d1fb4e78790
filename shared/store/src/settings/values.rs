//! A backend's arguments from the values of a configuration.

use hectare_value::{Value, json};

use super::{BackendKind, Settings};

impl Settings {
    /// From the arguments of a `terraform_remote_state`.
    pub fn of_remote_state(backend: &str, config: &Value) -> Result<Settings, String> {
        let known = BackendKind::NAMES;
        let unknown = || format!("hectare reads states from the backends etcd, {known}, and not from {backend:?}.");
        let mut settings = Settings::new(BackendKind::named(backend).ok_or_else(unknown)?);
        for (name, value) in config.unmark_deep().as_entries().into_iter().flatten() {
            settings.set_value(name, value)?;
        }
        Ok(settings)
    }

    pub fn set_value(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let json = Some(value).filter(|value| !value.contains_marks()).and_then(|value| json::encode_plain(value).ok());
        let json = json.and_then(|json| serde_json::from_str(&json).ok());
        self.set(name, json.ok_or_else(|| format!("The {name} must be known, and not sensitive."))?)
    }
}
