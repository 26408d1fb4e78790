//! Azure's credentials: a key, a SAS token, or an Entra identity that either signs in or fetches the account's key.
//!
//! reqsign's own identities get tokens for storage alone, and fetching the key needs one for the Resource Manager.

use http::Method;
use reqsign_azure_storage::Credential;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::form_urlencoded;

use crate::Settings;
use crate::remote::client::{Request, endpoint, escape};
use crate::remote::issuer::{ask, seconds_from_now};
use crate::settings::variable;

type Result<T, E = Error> = std::result::Result<T, E>;

const STORAGE: &str = "https://storage.azure.com/";
const INSTANCE_METADATA: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
/// For a token whose end is not told. The Azure CLI hands out cached ones with as little as five minutes left.
const ASSUMED_SECONDS: u64 = 240;
/// A token is replaced this long before its end, so that it outlasts a slow upload.
const SPARE_SECONDS: u64 = 60;

pub struct Cloud {
    pub storage_domain: &'static str,
    sign_in: String,
    management: String,
    /// Whom an OIDC token must be meant for.
    audience: &'static str,
}

pub struct Credentials {
    settings: Settings,
    cloud: Cloud,
    account: String,
}

/// As Entra, a managed identity or the Azure CLI gives it. Each may write a number as a string.
#[derive(Deserialize)]
struct Token {
    #[serde(alias = "accessToken")]
    access_token: String,
    #[serde(default)]
    expires_in: Value,
    /// In seconds since 1970.
    #[serde(default)]
    expires_on: Value,
}

impl Token {
    /// Signing in again can be impossible, since an OIDC token expires long before this one. So it is used to its end.
    fn usable_until(&self) -> Timestamp {
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        let now = Timestamp::now().as_second().unsigned_abs();
        let left = number(&self.expires_on).map(|end| end.saturating_sub(now)).or(number(&self.expires_in));
        seconds_from_now(left.map_or(ASSUMED_SECONDS, |left| left.saturating_sub(SPARE_SECONDS).max(left / 2)))
    }
}

impl Cloud {
    pub fn new(settings: &Settings) -> Result<Cloud, String> {
        let (storage_domain, sign_in, management, audience) = match settings.text("environment").as_deref() {
            None | Some("public" | "global") => {
                ("core.windows.net", "login.microsoftonline.com", "management.azure.com", "api://AzureADTokenExchange")
            }
            Some("usgovernment") => (
                "core.usgovcloudapi.net",
                "login.microsoftonline.us",
                "management.usgovcloudapi.net",
                "api://AzureADTokenExchangeUSGov",
            ),
            Some("china") => (
                "core.chinacloudapi.cn",
                "login.chinacloudapi.cn",
                "management.chinacloudapi.cn",
                "api://AzureADTokenExchangeChina",
            ),
            Some(_) => return Err("The environment must be public, usgovernment or china.".into()),
        };
        if let Some(name) = ["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"].into_iter().find(|it| variable(it).is_some())
        {
            return Err(format!("hectare's azurerm backend does not support {name}."));
        }
        Ok(Cloud {
            storage_domain,
            audience,
            sign_in: endpoint(&variable("AZURE_AUTHORITY_HOST").unwrap_or(sign_in.into()), "AZURE_AUTHORITY_HOST")?,
            management: endpoint(&settings.text("endpoint").unwrap_or(management.into()), "endpoint")?,
        })
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Azure credentials")
    }
}

impl ProvideCredential for Credentials {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let shared_key = |account_key| Credential::SharedKey { account_name: self.account.clone(), account_key };
        Ok(Some(match (self.settings.text("access_key"), self.settings.text("sas_token")) {
            (Some(key), _) => shared_key(key),
            (None, Some(token)) => {
                Credential::SasToken { token: token.trim_start_matches('?').into(), expires_at: None }
            }
            (None, None) if self.settings.is_on("use_azuread_auth") => {
                let token = self.token(context, STORAGE).await?;
                Credential::BearerToken { expires_in: Some(token.usable_until()), token: token.access_token }
            }
            (None, None) => shared_key(self.fetch_key(context).await?),
        }))
    }
}

impl Credentials {
    pub fn new(settings: &Settings, cloud: Cloud, account: String) -> Result<Credentials, String> {
        let ways = ["access_key", "sas_token", "resource_group_name"];
        if ways.iter().all(|name| settings.text(name).is_none()) && !settings.is_on("use_azuread_auth") {
            return Err(
                "The azurerm backend needs an access_key, a sas_token, use_azuread_auth or a resource_group_name."
                    .into(),
            );
        }
        Ok(Credentials { settings: settings.clone(), cloud, account })
    }

    async fn fetch_key(&self, context: &Context) -> Result<String> {
        let token = self.token(context, &format!("{}/", self.cloud.management)).await?.access_token;
        let subscription = match self.settings.text("subscription_id") {
            Some(id) => id,
            None => text_at(az(context, &["account", "show"]).await?, "/id")?,
        };
        let url = format!(
            "{}/subscriptions/{}/resourceGroups/{}/providers/Microsoft.Storage/storageAccounts/{}/listKeys",
            self.cloud.management,
            escape(&subscription),
            escape(&self.required("resource_group_name")?),
            self.account
        );
        let request = Request::new(Method::POST, url).query("api-version", "2023-05-01");
        let request = request.header("authorization", format!("Bearer {token}"));
        text_at(ask(context, "the storage account's key", request).await?, "/keys/0/value")
    }

    async fn token(&self, context: &Context, resource: &str) -> Result<Token> {
        let settings = &self.settings;
        if let Some(name) =
            ["ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_CERTIFICATE_PATH"].into_iter().find(|it| variable(it).is_some())
        {
            return Err(Error::config_invalid(format!("hectare cannot sign in with the certificate in {name}")));
        }
        if let Some(secret) = self.text_or_file(context, "client_secret", "client_secret_file_path").await? {
            return self.sign_in(context, resource, &[("client_secret", &secret)]).await;
        }
        if let Some(assertion) = self.assertion(context).await? {
            let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
            return self.sign_in(context, resource, &[kind, ("client_assertion", &assertion)]).await;
        }
        if settings.is_on("use_msi") {
            return ask(context, "the managed identity's token", self.managed_identity(resource)).await;
        }
        if settings.text("use_cli").is_some() && !settings.is_on("use_cli") {
            return Err(Error::config_invalid(
                "there is no client_secret and no OIDC token, and use_msi and use_cli are off",
            ));
        }
        let account = settings.text("subscription_id").map(|id| format!("--subscription={id}"));
        let account = account.or(settings.text("tenant_id").map(|id| format!("--tenant={id}")));
        let arguments = ["account", "get-access-token", "--resource", resource].into_iter().chain(account.as_deref());
        az(context, &arguments.collect::<Vec<_>>()).await
    }

    async fn sign_in(&self, context: &Context, resource: &str, proof: &[(&str, &str)]) -> Result<Token> {
        let of_workload = |name| variable(name).filter(|_| self.settings.is_on("use_aks_workload_identity"));
        let client =
            self.text_or_file(context, "client_id", "client_id_file_path").await?.or(of_workload("AZURE_CLIENT_ID"));
        let client = client.map_or_else(|| self.required("client_id"), Ok)?;
        let tenant = self.required("tenant_id").or_else(|error| of_workload("AZURE_TENANT_ID").ok_or(error))?;
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("grant_type", "client_credentials"),
                ("client_id", &client),
                ("scope", &format!("{resource}.default")),
            ])
            .extend_pairs(proof)
            .finish();
        let request =
            Request::new(Method::POST, format!("{}/{}/oauth2/v2.0/token", self.cloud.sign_in, escape(&tenant)));
        ask(context, "a token from Entra", request.body("application/x-www-form-urlencoded", form)).await
    }

    /// None unless OIDC is on and has a source: a block with `use_oidc` for its pipeline also serves a laptop.
    async fn assertion(&self, context: &Context) -> Result<Option<String>> {
        let settings = &self.settings;
        if !settings.is_on("use_oidc") && !settings.is_on("use_aks_workload_identity") {
            return Ok(None);
        }
        if let Some(token) = self.text_or_file(context, "oidc_token", "oidc_token_file_path").await? {
            return Ok(Some(token));
        }
        let (Some(url), Some(secret)) = (settings.text("oidc_request_url"), settings.text("oidc_request_token")) else {
            return Ok(None);
        };
        let connection = settings.any_text(&["ado_service_connection_id", "ado_pipeline_service_connection_id"]);
        let (request, place) = match connection {
            Some(connection) => (pipeline_request(url, &connection), "/oidcToken"),
            // Azure Pipelines sets these variables for every job, but gives a token only for a service connection.
            None if variable("SYSTEM_OIDCREQUESTURI").as_ref() == Some(&url) => return Ok(None),
            None => (Request::new(Method::GET, url).query_unless_given("audience", self.cloud.audience), "/value"),
        };
        let request = request.header("authorization", format!("Bearer {secret}"));
        text_at(ask(context, "an OIDC token", request).await?, place).map(Some)
    }

    fn managed_identity(&self, resource: &str) -> Request {
        let request = match (
            self.settings.text("msi_endpoint"),
            variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")),
        ) {
            (None, Some((url, secret))) => {
                Request::new(Method::GET, url).query("api-version", "2019-08-01").header("x-identity-header", secret)
            }
            (url, _) => {
                let request = Request::new(Method::GET, url.unwrap_or(INSTANCE_METADATA.into()));
                request.query("api-version", "2018-02-01").header("metadata", "true")
            }
        };
        self.settings
            .text("client_id")
            .iter()
            .fold(request.query("resource", resource), |it, id| it.query("client_id", id))
    }

    async fn text_or_file(&self, context: &Context, text: &str, file: &str) -> Result<Option<String>> {
        match (self.settings.text(text), self.settings.text(file)) {
            (None, Some(path)) => Ok(Some(context.file_read_as_string(&path).await?.trim().into())),
            (text, _) => Ok(text),
        }
    }

    fn required(&self, name: &str) -> Result<String> {
        self.settings.text(name).ok_or_else(|| Error::config_invalid(format!("signing in needs the argument {name}")))
    }
}

/// Asks Azure Pipelines for a service connection's OIDC token.
fn pipeline_request(url: String, connection: &str) -> Request {
    Request::new(Method::POST, url)
        .query_unless_given("api-version", "7.1")
        .query_unless_given("serviceConnectionId", connection)
        .header("content-type", "application/json")
        // Otherwise a wrong token gets a redirect to a page for signing in.
        .header("x-tfs-fedauthredirect", "Suppress")
}

async fn az<T: DeserializeOwned>(context: &Context, arguments: &[&str]) -> Result<T> {
    let output = context.command_execute("az", &[arguments, &["--output", "json"]].concat()).await?;
    serde_json::from_slice(&output.stdout).ok().filter(|_| output.success()).ok_or_else(|| {
        Error::credential_invalid(format!("the Azure CLI failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
    })
}

fn text_at(answer: Value, place: &str) -> Result<String> {
    let text = answer.pointer(place).and_then(Value::as_str).map(String::from);
    text.ok_or_else(|| Error::credential_invalid(format!("Azure's answer has no {place}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::BackendKind;
    use crate::remote::issuer::fake::Issuer;

    /// The first request that signing in with OIDC and these arguments makes.
    async fn oidc_request(arguments: &[(&str, &str)]) -> http::Request<bytes::Bytes> {
        let mut settings = Settings::new(BackendKind::Azurerm);
        let usual = [("use_azuread_auth", "true"), ("use_oidc", "true"), ("oidc_request_token", "job")];
        for (name, value) in usual.iter().chain(arguments) {
            settings.set(name, json!(value)).unwrap();
        }
        let issuer = Issuer::answering(json!({"value": "assertion", "oidcToken": "assertion"}));
        let credentials = Credentials::new(&settings, Cloud::new(&settings).unwrap(), "account".into()).unwrap();
        assert_eq!(credentials.assertion(&issuer.context(Vec::new())).await.unwrap().unwrap(), "assertion");
        issuer.requests().remove(0)
    }

    #[tokio::test]
    async fn an_oidc_token_is_asked_for_the_clouds_audience_or_a_service_connection() {
        let url = ("oidc_request_url", "https://ci.test/token");
        for (argument, method, query) in [
            (("environment", "china"), "GET", "audience=api%3A%2F%2FAzureADTokenExchangeChina"),
            (("environment", "usgovernment"), "GET", "audience=api%3A%2F%2FAzureADTokenExchangeUSGov"),
            (("oidc_request_url", "https://ci.test/token?audience=own"), "GET", "audience=own"),
            (("ado_service_connection_id", "c"), "POST", "api-version=7.1&serviceConnectionId=c"),
            (("ado_pipeline_service_connection_id", "c"), "POST", "api-version=7.1&serviceConnectionId=c"),
        ] {
            let request = oidc_request(&[url, argument]).await;
            assert_eq!((request.method().as_str(), request.uri().query()), (method, Some(query)));
            assert_eq!(request.headers()["authorization"], "Bearer job");
        }
    }

    #[test]
    fn a_token_is_used_until_shortly_before_its_end() {
        let end = seconds_from_now(3600).as_second();
        for (answer, seconds) in [
            (json!({"access_token": "t", "expires_in": 3600}), 3540),
            (json!({"access_token": "t", "expires_in": "86400", "expires_on": end.to_string()}), 3540),
            (json!({"accessToken": "t", "expires_on": end}), 3540),
            (json!({"accessToken": "t"}), ASSUMED_SECONDS),
        ] {
            let until = Token::deserialize(&answer).unwrap().usable_until();
            assert!(until.as_second().abs_diff(seconds_from_now(seconds).as_second()) < 30, "{answer}");
        }
    }
}
