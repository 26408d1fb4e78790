//! Azure's credentials: a key, a SAS token, or an Entra identity that either signs in or fetches the account's key.
//!
//! reqsign's own identities get tokens for storage alone, and fetching the key needs one for the Resource Manager.

use std::time::Duration;

use http::Method;
use reqsign_azure_storage::Credential;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential};
use serde_json::Value;
use url::form_urlencoded;

use crate::Settings;
use crate::remote::client::{Request, endpoint, escape, json_error};
use crate::settings::variable;

type Result<T, E = Error> = std::result::Result<T, E>;

const STORAGE: &str = "https://storage.azure.com/";
const INSTANCE_METADATA: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
/// The Azure CLI hands out a cached token with as little as five minutes left.
const TOKEN_REUSE: Duration = Duration::from_secs(240);

pub struct Cloud {
    pub storage_domain: &'static str,
    sign_in: String,
    management: String,
}

pub struct Credentials {
    settings: Settings,
    cloud: Cloud,
    account: String,
}

impl Cloud {
    pub fn new(settings: &Settings) -> Result<Cloud, String> {
        let (storage_domain, sign_in, management) = match settings.text("environment").as_deref() {
            None | Some("public" | "global") => {
                ("core.windows.net", "login.microsoftonline.com", "management.azure.com")
            }
            Some("usgovernment") => {
                ("core.usgovcloudapi.net", "login.microsoftonline.us", "management.usgovcloudapi.net")
            }
            Some("china") => ("core.chinacloudapi.cn", "login.chinacloudapi.cn", "management.chinacloudapi.cn"),
            Some(_) => return Err("The environment must be public, usgovernment or china.".into()),
        };
        if let Some(name) = ["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"].into_iter().find(|it| variable(it).is_some())
        {
            return Err(format!("hectare's azurerm backend does not support {name}."));
        }
        Ok(Cloud {
            storage_domain,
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
                Credential::BearerToken { token, expires_in: Some(Timestamp::now() + TOKEN_REUSE) }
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
        let token = self.token(context, &format!("{}/", self.cloud.management)).await?;
        let subscription = match self.settings.text("subscription_id") {
            Some(id) => id,
            None => az(context, &["account", "show"], "/id").await?,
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
        ask(context, "the storage account's key", request, "/keys/0/value").await
    }

    async fn token(&self, context: &Context, resource: &str) -> Result<String> {
        let settings = &self.settings;
        if let Some(name) =
            ["ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_CERTIFICATE_PATH"].into_iter().find(|it| variable(it).is_some())
        {
            return Err(Error::config_invalid(format!("hectare cannot sign in with the certificate in {name}")));
        }
        if let Some(secret) = self.text_or_file(context, "client_secret", "client_secret_file_path").await? {
            return self.sign_in(context, resource, &[("client_secret", &secret)]).await;
        }
        if settings.is_on("use_oidc") || settings.is_on("use_aks_workload_identity") {
            let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
            return self
                .sign_in(context, resource, &[kind, ("client_assertion", &self.assertion(context).await?)])
                .await;
        }
        if settings.is_on("use_msi") {
            return ask(context, "the managed identity's token", self.managed_identity(resource), "/access_token")
                .await;
        }
        if settings.text("use_cli").is_some() && !settings.is_on("use_cli") {
            return Err(Error::config_invalid(
                "there is no client_secret, and use_oidc, use_msi and use_cli are all off",
            ));
        }
        let account = settings.text("subscription_id").map(|id| format!("--subscription={id}"));
        let account = account.or(settings.text("tenant_id").map(|id| format!("--tenant={id}")));
        let arguments = ["account", "get-access-token", "--resource", resource].into_iter().chain(account.as_deref());
        az(context, &arguments.collect::<Vec<_>>(), "/accessToken").await
    }

    async fn sign_in(&self, context: &Context, resource: &str, proof: &[(&str, &str)]) -> Result<String> {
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
        ask(context, "a token from Entra", request.body("application/x-www-form-urlencoded", form), "/access_token")
            .await
    }

    async fn assertion(&self, context: &Context) -> Result<String> {
        if let Some(token) = self.text_or_file(context, "oidc_token", "oidc_token_file_path").await? {
            return Ok(token);
        }
        let request = Request::new(Method::GET, self.required("oidc_request_url")?)
            .query("audience", "api://AzureADTokenExchange");
        let request = request.header("authorization", format!("Bearer {}", self.required("oidc_request_token")?));
        ask(context, "an OIDC token", request, "/value").await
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

/// The string at `place` in the answer's JSON.
async fn ask(context: &Context, wanted: &str, request: Request, place: &str) -> Result<String> {
    let answer = context.http_send(request.to_http()?).await?;
    let status = answer.status();
    let body = answer.body();
    text_at(body, place).filter(|_| status.is_success()).ok_or_else(|| {
        let complaint = json_error(body).unwrap_or_default();
        let is_passing = status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS;
        Error::credential_invalid(format!("asking for {wanted} gave {status} ({complaint})")).set_retryable(is_passing)
    })
}

async fn az(context: &Context, arguments: &[&str], place: &str) -> Result<String> {
    let output = context.command_execute("az", &[arguments, &["--output", "json"]].concat()).await?;
    text_at(&output.stdout, place).filter(|_| output.success()).ok_or_else(|| {
        Error::credential_invalid(format!("the Azure CLI failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
    })
}

fn text_at(json: &[u8], place: &str) -> Option<String> {
    Some(serde_json::from_slice::<Value>(json).ok()?.pointer(place)?.as_str()?.into())
}
