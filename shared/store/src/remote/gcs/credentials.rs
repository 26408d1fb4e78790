//! Google's credentials: a token, a key, the application default, and impersonation on top of any of them.
//!
//! A source that is set up and fails is an error: the next one would be another identity.

use std::io::ErrorKind;

use http::Method;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential};
use reqsign_google::{
    AuthorizedUserCredentialProvider, Credential, ServiceAccount, ServiceAccountTokenCredentialProvider,
    StaticCredentialProvider, Token, VmMetadataCredentialProvider,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Settings;
use crate::remote::client::{Request, escape};
use crate::remote::issuer::{ask, jwt, seconds_from_now};
use crate::remote::signing::explain;

type Result<T, E = Error> = std::result::Result<T, E>;

pub const USUAL_UNIVERSE: &str = "googleapis.com";
const USUAL_TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const STORAGE_SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_write";
/// Impersonating needs this one.
const CLOUD_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const ACCOUNTS: &str = "projects/-/serviceAccounts/";
const SELF_SIGNED_SECONDS: u64 = 3600;

pub struct Credentials {
    source: Source,
    universe: String,
    impersonated: Option<String>,
    delegates: Vec<String>,
}

enum Source {
    Token(String),
    Json(String),
    ApplicationDefault,
}

/// What all kinds of credentials files have in common.
#[derive(Deserialize)]
struct KeyFile {
    #[serde(rename = "type")]
    kind: String,
    token_uri: Option<String>,
    private_key_id: Option<String>,
    universe_domain: Option<String>,
}

impl Credentials {
    pub fn new(settings: &Settings, universe: String, context: &Context) -> Result<Credentials, String> {
        let source = match (settings.text("access_token"), settings.text("credentials")) {
            (Some(token), _) => Source::Token(token.trim().into()),
            (None, Some(given)) => {
                let text = file_or_text(given, context);
                if serde_json::from_str::<serde_json::Map<_, _>>(&text).is_err() {
                    return Err("The credentials must be JSON, or the path of a file of JSON.".into());
                }
                Source::Json(text)
            }
            (None, None) => Source::ApplicationDefault,
        };
        Ok(Credentials {
            source,
            universe,
            impersonated: settings.text("impersonate_service_account"),
            delegates: settings.list("impersonate_service_account_delegates"),
        })
    }

    async fn own_token(&self, context: &Context) -> Result<Token> {
        match &self.source {
            Source::Token(token) => Ok(Token { access_token: token.clone(), expires_at: None }),
            Source::Json(text) => self.token_for_json(context, text).await,
            Source::ApplicationDefault => match application_default(context)? {
                Some((path, text)) => self.token_for_json(context, &text).await.map_err(|error| {
                    let message = format!("the credentials in {path} do not work: {}", explain(&error));
                    Error::credential_invalid(message).set_retryable(error.is_retryable())
                }),
                None => machines_token(context).await,
            },
        }
    }

    async fn token_for_json(&self, context: &Context, text: &str) -> Result<Token> {
        let file: KeyFile = parse(text)?;
        let universe = file.universe_domain.as_deref().filter(|it| !it.is_empty()).unwrap_or(USUAL_UNIVERSE);
        if universe != self.universe {
            let message = format!("the credentials are for {universe}, and the universe_domain is {}", self.universe);
            return Err(Error::config_invalid(message));
        }
        let token_uri = file.token_uri.as_deref().unwrap_or(USUAL_TOKEN_URI);
        match file.kind.as_str() {
            "service_account" if universe != USUAL_UNIVERSE => self_signed(context, parse(text)?, file.private_key_id),
            "service_account" => {
                let provider = ServiceAccountTokenCredentialProvider::new(parse(text)?).with_scope(CLOUD_SCOPE);
                token_from(provider.with_token_uri(token_uri)?, context).await
            }
            "authorized_user" => {
                let provider = AuthorizedUserCredentialProvider::new(parse(text)?);
                token_from(provider.with_token_uri(token_uri)?, context).await
            }
            _ => token_from(StaticCredentialProvider::new(text), context).await,
        }
    }

    async fn impersonate(&self, context: &Context, account: &str, own: Token) -> Result<Token> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Generated {
            access_token: String,
            expire_time: String,
        }
        let short = |name: &str| name.trim_start_matches(ACCOUNTS).to_owned();
        let delegates: Vec<_> = self.delegates.iter().map(|name| format!("{ACCOUNTS}{}", short(name))).collect();
        let service = format!("https://iamcredentials.{}/v1", self.universe);
        let url = format!("{service}/{ACCOUNTS}{}:generateAccessToken", escape(&short(account)));
        let request = Request::new(Method::POST, url)
            .header("authorization", format!("Bearer {}", own.access_token))
            .body("application/json", json!({"scope": [STORAGE_SCOPE], "delegates": delegates}).to_string());
        let generated: Generated = ask(context, &format!("a token of {account}"), request).await?;
        Ok(Token { access_token: generated.access_token, expires_at: Some(generated.expire_time.parse()?) })
    }
}

impl ProvideCredential for Credentials {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let own = self.own_token(context).await?;
        Ok(Some(Credential::with_token(match &self.impersonated {
            Some(account) => self.impersonate(context, account, own).await?,
            None => own,
        })))
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Google credentials")
    }
}

/// The path and content of the file that `GOOGLE_APPLICATION_CREDENTIALS` names, or else of gcloud's, if it has one.
fn application_default(context: &Context) -> Result<Option<(String, String)>> {
    let named = context.env_var("GOOGLE_APPLICATION_CREDENTIALS");
    let gcloud = context.env_var("CLOUDSDK_CONFIG").or_else(|| context.expand_home_dir("~/.config/gcloud"));
    let of_gcloud = gcloud.map(|folder| format!("{folder}/application_default_credentials.json"));
    let Some(path) = named.clone().or(of_gcloud) else { return Ok(None) };
    match std::fs::read_to_string(&path) {
        Ok(text) => Ok(Some((path, text))),
        Err(error) if named.is_none() && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(Error::config_invalid(format!("cannot read {path}: {error}"))),
    }
}

async fn machines_token(context: &Context) -> Result<Token> {
    token_from(VmMetadataCredentialProvider::new(), context).await.map_err(|error| {
        let places = "the backend's arguments, GOOGLE_APPLICATION_CREDENTIALS, gcloud's files or the machine's account";
        Error::credential_invalid(format!("there are no usable Google credentials in {places} ({})", explain(&error)))
    })
}

/// Other universes have no service that exchanges a key for a token. They take one that the key has signed.
fn self_signed(context: &Context, account: ServiceAccount, key_id: Option<String>) -> Result<Token> {
    let expires_at = seconds_from_now(SELF_SIGNED_SECONDS);
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": key_id});
    let claims = json!({
        "iss": account.client_email,
        "sub": account.client_email,
        "scope": CLOUD_SCOPE,
        "iat": Timestamp::now().as_second(),
        "exp": expires_at.as_second(),
    });
    let crypto = context.crypto_provider()?;
    let sign = |content: &[u8]| crypto.rsa_pkcs1v15_sha256_sign(account.private_key.as_bytes(), content);
    Ok(Token { access_token: jwt(header, claims, sign)?, expires_at: Some(expires_at) })
}

async fn token_from(provider: impl ProvideCredential<Credential = Credential>, context: &Context) -> Result<Token> {
    let found = provider.provide_credential(context).await?;
    found.and_then(|found| found.token).ok_or_else(|| Error::credential_invalid("no token was given"))
}

/// The parser's own error may quote a secret.
fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| Error::config_invalid("it is not a file of Google credentials"))
}

/// The peers take either for `credentials` and `encryption_key`.
pub fn file_or_text(given: String, context: &Context) -> String {
    context.expand_home_dir(&given).and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or(given)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::remote::issuer::fake::{Issuer, parts_of};

    async fn token(credentials: &Credentials, issuer: &Issuer) -> Result<String> {
        let found = credentials.provide_credential(&issuer.context(Vec::new())).await?;
        Ok(found.unwrap().token.unwrap().access_token)
    }

    fn credentials(source: Source, universe: &str) -> Credentials {
        Credentials { source, universe: universe.into(), impersonated: None, delegates: Vec::new() }
    }

    fn key_file(universe: &str) -> Source {
        let key = std::process::Command::new("openssl").args(["genrsa", "2048"]).output().unwrap().stdout;
        let file = json!({
            "type": "service_account", "client_email": "ci@p.test", "private_key": String::from_utf8(key).unwrap(),
            "private_key_id": "k1", "token_uri": "https://issuer.test/token", "universe_domain": universe,
        });
        Source::Json(file.to_string())
    }

    #[tokio::test]
    async fn an_access_token_can_impersonate() {
        let issuer = Issuer::answering(json!({"accessToken": "theirs", "expireTime": "2099-01-01T00:00:00Z"}));
        let credentials = Credentials {
            impersonated: Some("state@p.test".into()),
            delegates: vec!["a@p.test".into(), "projects/-/serviceAccounts/b@p.test".into()],
            ..credentials(Source::Token("mine".into()), "cloud.test")
        };
        assert_eq!(token(&credentials, &issuer).await.unwrap(), "theirs");
        let request = issuer.requests().remove(0);
        assert_eq!(
            request.uri(),
            "https://iamcredentials.cloud.test/v1/projects/-/serviceAccounts/state%40p.test:generateAccessToken"
        );
        assert_eq!(request.headers()["authorization"], "Bearer mine");
        assert_eq!(
            serde_json::from_slice::<Value>(request.body()).unwrap()["delegates"],
            json!(["projects/-/serviceAccounts/a@p.test", "projects/-/serviceAccounts/b@p.test"])
        );
    }

    #[tokio::test]
    async fn a_key_is_exchanged_in_the_usual_universe_and_signs_for_itself_in_another() {
        let issuer = Issuer::answering(json!({"access_token": "exchanged", "expires_in": 3599}));
        let usual = credentials(key_file(USUAL_UNIVERSE), USUAL_UNIVERSE);
        assert_eq!(token(&usual, &issuer).await.unwrap(), "exchanged");
        assert_eq!(issuer.requests()[0].uri(), "https://issuer.test/token");

        let other = credentials(key_file("cloud.test"), "cloud.test");
        let (header, claims, _) = parts_of(&token(&other, &issuer).await.unwrap());
        assert_eq!([&header["kid"], &claims["iss"], &claims["scope"]], ["k1", "ci@p.test", CLOUD_SCOPE]);

        let mixed = credentials(usual.source, "cloud.test");
        assert!(token(&mixed, &issuer).await.unwrap_err().to_string().contains("are for googleapis.com"));
        assert!(issuer.requests().is_empty());
    }
}
