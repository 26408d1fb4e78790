//! Google's credentials: a token, a key, the application default, and impersonation on top of any of them.

use std::sync::Arc;

use reqsign_core::{Context, Error, ProvideCredential, ProvideCredentialDyn};
use reqsign_google::{
    Credential, EnvCredentialProvider, ServiceAccountImpersonationCredentialProvider, ServiceAccountImpersonationGrant,
    ServiceAccountTokenCredentialProvider, StaticCredentialProvider, TokenCredentialProvider,
    VmMetadataCredentialProvider, WellKnownCredentialProvider,
};

use crate::Settings;
use crate::remote::signing::explain;

const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_write";

pub type Credentials = Arc<dyn ProvideCredentialDyn<Credential = Credential>>;

pub fn credentials(settings: &Settings, context: &Context) -> Result<Credentials, String> {
    let source: Credentials = match (settings.text("access_token"), settings.text("credentials")) {
        (Some(token), _) => Arc::new(TokenCredentialProvider::new(token)),
        (None, Some(given)) => {
            let key = file_or_text(given, context);
            if serde_json::from_str::<serde_json::Map<_, _>>(&key).is_err() {
                return Err("The credentials must be JSON, or the path of a file of JSON.".into());
            }
            Arc::new(StaticCredentialProvider::new(key))
        }
        (None, None) => Arc::new(ApplicationDefault),
    };
    let Some(account) = settings.text("impersonate_service_account") else { return Ok(source) };
    let delegates = settings.list("impersonate_service_account_delegates");
    let delegates = delegates.iter().map(|name| name.trim_start_matches("projects/-/serviceAccounts/"));
    let grant = ServiceAccountImpersonationGrant::new(account, [SCOPE]).with_delegates(delegates);
    Ok(Arc::new(ServiceAccountImpersonationCredentialProvider::new(AsToken(source), grant)))
}

/// Google's usual order. A source that is set up and fails is an error: the next one would be another identity.
#[derive(Debug)]
struct ApplicationDefault;

impl ProvideCredential for ApplicationDefault {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        if let Some(found) = EnvCredentialProvider::new().provide_credential(context).await? {
            return Ok(Some(found));
        }
        if let Some(found) = WellKnownCredentialProvider::new().provide_credential(context).await? {
            return Ok(Some(found));
        }
        let found = VmMetadataCredentialProvider::new().provide_credential(context).await;
        found
            .map_err(|error| explain(&error))
            .and_then(|found| found.ok_or("no metadata server".into()))
            .map(Some)
            .map_err(|why| {
                let places =
                    "the backend's arguments, GOOGLE_APPLICATION_CREDENTIALS, gcloud's files or the machine's account";
                Error::credential_invalid(format!("there are no usable Google credentials in {places} ({why})"))
            })
    }
}

/// Impersonation starts from a token, so a service account's key is exchanged for one.
#[derive(Debug)]
struct AsToken(Credentials);

impl ProvideCredential for AsToken {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        match self.0.provide_credential(context).await? {
            Some(Credential { service_account: Some(key), token: None, .. }) => {
                ServiceAccountTokenCredentialProvider::new(key).provide_credential(context).await
            }
            other => Ok(other),
        }
    }
}

/// The peers take either for `credentials` and `encryption_key`.
pub fn file_or_text(given: String, context: &Context) -> String {
    context.expand_home_dir(&given).and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or(given)
}
