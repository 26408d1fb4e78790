//! What the calls to AWS share: region, endpoints, TLS and proxies, credentials, and the check of the account.

use std::sync::Arc;

use http::Method;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{Context, Signer};
use reqwest::{NoProxy, Proxy};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::credentials::{Chain, Issuers, Shared, Sts};
use super::login;
use super::shared_files::{Section, SharedFiles};
use crate::remote::Result;
use crate::remote::client::{Client, HttpResponse, Request, Retries, endpoint, xml_error};
use crate::remote::signing::{self, sha256};
use crate::remote::transport::{Transport, trusting};
use crate::settings::variable;
use crate::{Settings, StoreError};

pub struct AwsConfig {
    connection: Connection,
    endpoints: Endpoints,
    account: Option<Arc<AccountCheck>>,
}

pub struct SignedClient {
    client: Client,
    account: Option<Arc<AccountCheck>>,
}

struct Connection {
    transport: Transport,
    context: Context,
    credentials: Shared,
    retries: Retries,
}

struct Endpoints {
    region: String,
    files: Arc<SharedFiles>,
    is_fips: bool,
    is_dual_stack: bool,
}

/// `allowed_account_ids` and `forbidden_account_ids`.
struct AccountCheck {
    sts: Client,
    url: String,
    allowed: Vec<String>,
    forbidden: Vec<String>,
    passed: OnceCell<()>,
}

impl AwsConfig {
    pub fn new(settings: &Settings) -> Result<AwsConfig, String> {
        let files = Arc::new(SharedFiles::load(settings));
        let transport = transport(settings, files.chosen_profile())?;
        let context = signing::context(&transport, overrides(settings, files.chosen_profile()));
        let endpoints = Endpoints::new(settings, files.clone())?;
        let region = settings.text("sts_region").unwrap_or(endpoints.region.clone());
        let custom = endpoints.custom(settings, "sts", &["endpoints.sts", "sts_endpoint"])?;
        let sts = Sts { url: custom.unwrap_or_else(|| endpoints.usual("sts", &region)), region };
        let credentials = Shared::new(Chain::new(settings, files, endpoints.issuers(sts.clone())?)?);
        let usual = Retries::default();
        let retries = Retries { count: settings.number("max_retries")?.unwrap_or(usual.count), ..usual };
        let connection = Connection { transport, context, credentials, retries };
        let allowed = settings.list("allowed_account_ids");
        let forbidden = settings.list("forbidden_account_ids");
        let account = (!allowed.is_empty() || !forbidden.is_empty()).then(|| {
            let client = connection.client("sts", &sts.region, xml_error);
            Arc::new(AccountCheck { sts: client, url: sts.url + "/", allowed, forbidden, passed: OnceCell::new() })
        });
        Ok(AwsConfig { connection, endpoints, account })
    }

    pub fn client(&self, service: &str, read_error: fn(&[u8]) -> Option<String>) -> SignedClient {
        let client = self.connection.client(service, &self.endpoints.region, read_error);
        SignedClient { client, account: self.account.clone() }
    }

    pub fn custom_endpoint(
        &self,
        settings: &Settings,
        service: &str,
        arguments: &[&str],
    ) -> Result<Option<String>, String> {
        self.endpoints.custom(settings, service, arguments)
    }

    pub fn usual_endpoint(&self, service: &str) -> String {
        self.endpoints.usual(service, &self.endpoints.region)
    }
}

impl SignedClient {
    pub async fn send(&self, purpose: String, request: Request) -> Result<HttpResponse> {
        if let Some(account) = &self.account {
            account.passed.get_or_try_init(|| account.check()).await?;
        }
        self.client.send(purpose, with_payload_hash(request)).await
    }
}

impl Connection {
    fn client(&self, service: &str, region: &str, read_error: fn(&[u8]) -> Option<String>) -> Client {
        let signer: Signer<Credential> =
            Signer::new(self.context.clone(), self.credentials.clone(), RequestSigner::new(service, region));
        Client { transport: self.transport.clone(), signer: Some(Box::new(signer)), retries: self.retries, read_error }
    }
}

impl Endpoints {
    fn new(settings: &Settings, files: Arc<SharedFiles>) -> Result<Endpoints, String> {
        let profile = files.chosen_profile();
        let region = match (settings.text("region").or(profile.get("region").map(String::from)), &files.unreadable) {
            (Some(region), _) => region,
            (None, Some(problem)) => return Err(format!("The s3 backend needs a region, and {problem}.")),
            (None, None) => settings.required("region")?,
        };
        check_region(&region)?;
        let is_on = |name| if settings.text(name).is_some() { settings.is_on(name) } else { profile.is_on(name) };
        let is_fips = is_on("use_fips_endpoint");
        let is_dual_stack = is_on("use_dualstack_endpoint");
        Ok(Endpoints { region, files, is_fips, is_dual_stack })
    }

    fn issuers(&self, sts: Sts) -> Result<Issuers, String> {
        let configured = |service| self.configured(service).map(|url| endpoint(&url, "endpoint_url")).transpose();
        // `aws login` signs in at the profile's region, wherever the bucket is.
        let region = self.files.chosen_profile().get("region").unwrap_or(&self.region);
        check_region(region)?;
        let sign_in_url = configured("signin")?.unwrap_or_else(|| login::usual_endpoint(region));
        Ok(Issuers { sts, sso_url: configured("sso")?, sign_in_url })
    }

    fn custom(&self, settings: &Settings, service: &str, arguments: &[&str]) -> Result<Option<String>, String> {
        let url = settings.any_text(arguments).or_else(|| self.configured(service));
        url.map(|url| endpoint(&url, arguments[0])).transpose()
    }

    /// The endpoint that the environment or the profile gives to every program.
    fn configured(&self, service: &str) -> Option<String> {
        let profile = self.files.chosen_profile();
        let is_ignored = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").map(|it| it.eq_ignore_ascii_case("true"));
        if is_ignored.unwrap_or(profile.is_on("ignore_configured_endpoint_urls")) {
            return None;
        }
        let services = profile.get("services").map(|name| self.files.section("services", name));
        let of_service = services.and_then(|services| services.get(&format!("{service}.endpoint_url")));
        variable(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()))
            .or(variable("AWS_ENDPOINT_URL"))
            .or(of_service.or(profile.get("endpoint_url")).map(String::from))
    }

    fn usual(&self, service: &str, region: &str) -> String {
        let (domain, dual_stack_domain) = match region.split('-').next() {
            Some("cn") => ("amazonaws.com.cn", "api.amazonwebservices.com.cn"),
            Some("eusc") => ("amazonaws.eu", "api.amazonwebservices.eu"),
            _ => ("amazonaws.com", "api.aws"),
        };
        // In GovCloud the usual endpoints of STS and DynamoDB are the FIPS ones.
        let has_fips_name = self.is_fips && (service == "s3" || self.is_dual_stack || !region.starts_with("us-gov-"));
        let fips = if has_fips_name { "-fips" } else { "" };
        match (self.is_dual_stack, service) {
            (true, "s3") => format!("https://s3{fips}.dualstack.{region}.{domain}"),
            (true, _) => format!("https://{service}{fips}.{region}.{dual_stack_domain}"),
            (false, _) => format!("https://{service}{fips}.{region}.{domain}"),
        }
    }
}

impl AccountCheck {
    async fn check(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct Response {
            #[serde(rename = "GetCallerIdentityResult")]
            result: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            #[serde(rename = "Account")]
            account: String,
        }
        let request = Request::new(Method::POST, &self.url);
        let request = request.body("application/x-www-form-urlencoded", "Action=GetCallerIdentity&Version=2011-06-15");
        let answer = self.sts.send("find the AWS account".into(), with_payload_hash(request)).await?;
        let account = answer.success()?.xml::<Response>()?.result.account;
        let rule = if self.forbidden.contains(&account) {
            "is one of the forbidden_account_ids"
        } else if !self.allowed.is_empty() && !self.allowed.contains(&account) {
            "is not one of the allowed_account_ids"
        } else {
            return Ok(());
        };
        Err(StoreError::Refused(format!("The credentials are for the AWS account {account}, which {rule}.")))
    }
}

fn with_payload_hash(request: Request) -> Request {
    let hash = hex::encode(sha256(request.content()));
    request.header("x-amz-content-sha256", hash)
}

/// It becomes part of a host's name.
fn check_region(region: &str) -> Result<(), String> {
    match region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        true => Ok(()),
        false => Err("The region must hold only letters, digits and dashes.".into()),
    }
}

/// The settings of instance metadata, which reqsign knows only as variables.
fn overrides(settings: &Settings, profile: Section<'_>) -> Vec<(&'static str, String)> {
    let names = [
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode"),
        ("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled"),
    ];
    let value = |name, key| settings.text(key).or(variable(name)).or(profile.get(key).map(String::from));
    let switched_off = settings.is_on("skip_metadata_api_check").then(|| ("AWS_EC2_METADATA_DISABLED", "true".into()));
    names.into_iter().filter_map(|(name, key)| Some((name, value(name, key)?))).chain(switched_off).collect()
}

fn transport(settings: &Settings, profile: Section<'_>) -> Result<Transport, String> {
    let mut builder = reqwest::Client::builder().danger_accept_invalid_certs(settings.is_on("insecure"));
    if let Some(path) = settings.text("custom_ca_bundle").or(profile.get("ca_bundle").map(String::from)) {
        let pem = std::fs::read(&path).map_err(|error| format!("Cannot read the custom_ca_bundle {path}: {error}."))?;
        builder = trusting(builder, &pem, "custom_ca_bundle")?;
    }
    if ["http_proxy", "https_proxy", "no_proxy"].iter().any(|name| settings.given(name).is_some()) {
        let url = |name: &str| settings.text(name).or(variable(&name.to_uppercase())).or(variable(name));
        let proxies = [url("http_proxy").map(Proxy::http), url("https_proxy").or(url("http_proxy")).map(Proxy::https)];
        for proxy in proxies.into_iter().flatten() {
            let proxy = proxy.map_err(|_| "The http_proxy and https_proxy must be URLs.")?;
            builder = builder.proxy(proxy.no_proxy(settings.text("no_proxy").and_then(|it| NoProxy::from_string(&it))));
        }
    }
    Transport::new(builder)
}
