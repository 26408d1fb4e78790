//! Gets a person a token, for `hectare login` and for the page. The coordinator speaks to the issuer, so that a client's
//! secret stays here and the page connects to nothing else. It keeps nothing between the steps.

use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hectare_proto::cluster::{SignInAnswer, SignInAttempt, SignedIn};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tonic::Status;
use url::Url;
use url::form_urlencoded::byte_serialize;

use super::provider::Provider;
use super::{SignIn, caller_of};
use crate::policy::{Client, check_url};

#[derive(Deserialize)]
struct TokenResponse {
    id_token: Option<String>,
    refresh_token: Option<String>,
    error: Option<String>,
}

impl SignIn {
    /// The name of the issuer through which people sign in.
    pub fn issuer_for_people(&self) -> Option<String> {
        self.for_people().ok().map(|(provider, _)| provider.issuer.name.clone())
    }

    pub async fn begin(&self, redirect_uri: String) -> Result<SignInAttempt, Status> {
        let (provider, client) = self.for_people()?;
        let endpoint = async {
            let endpoint = provider.metadata().await?.authorization_endpoint.context("it signs in no people")?;
            check_url(&endpoint).map_err(anyhow::Error::msg)?;
            anyhow::Ok(Url::parse(&endpoint)?)
        };
        let mut url = endpoint.await.map_err(|cause| provider.unavailable(cause))?;
        let [state, verifier, nonce] = [(); 3].map(|()| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &redirect_uri),
            ("scope", &client.scopes.join(" ")),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(SignInAttempt { url: url.into(), state, verifier, nonce, redirect_uri })
    }

    pub async fn finish(&self, SignInAnswer { attempt, code }: SignInAnswer) -> Result<SignedIn, Status> {
        let SignInAttempt { verifier, nonce, redirect_uri, .. } = &attempt.unwrap_or_default();
        let form = vec![
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect_uri),
        ];
        self.exchange(form, Some(nonce)).await
    }

    pub async fn renew(&self, refresh_token: String) -> Result<SignedIn, Status> {
        let renewed =
            self.exchange(vec![("grant_type", "refresh_token"), ("refresh_token", &refresh_token)], None).await?;
        // An issuer that gives no new one means the old one to be used again.
        Ok(if renewed.refresh_token.is_empty() { SignedIn { refresh_token, ..renewed } } else { renewed })
    }

    async fn exchange(&self, form: Vec<(&str, &str)>, nonce: Option<&str>) -> Result<SignedIn, Status> {
        let (provider, client) = self.for_people()?;
        let answer = request_token(&provider, &client, form).await.map_err(|cause| provider.unavailable(cause))?;
        let refuse = |why: &str| Status::unauthenticated(format!("the issuer {:?} {why}", provider.issuer.name));
        let reason = answer.error.map(|code| format!(": {}", code.escape_debug())).unwrap_or_default();
        let token = answer.id_token.ok_or_else(|| refuse(&format!("gave no ID token{reason}")))?;
        let claims = self.verify(&provider.issuer, &token).await?;
        if nonce.is_some_and(|nonce| claims["nonce"] != nonce) {
            return Err(refuse("gave a token for another attempt"));
        }
        let name = caller_of(&self.policy.current(), &provider.issuer, &claims)?.name().to_owned();
        tracing::info!(target: "audit", by = name, "signed in");
        let expires_at = claims["exp"].as_f64().unwrap_or_default() as i64;
        Ok(SignedIn { token, refresh_token: answer.refresh_token.unwrap_or_default(), expires_at, name })
    }

    fn for_people(&self) -> Result<(Arc<Provider>, Client), Status> {
        let policy = self.policy.current();
        let found = policy.issuers.iter().find_map(|issuer| Some((issuer, issuer.client.clone()?)));
        let none =
            || Status::failed_precondition("this cluster signs in no people: none of its issuers has a client_id");
        let (issuer, client) = found.ok_or_else(none)?;
        Ok((self.provider(issuer)?, client))
    }
}

async fn request_token(provider: &Provider, client: &Client, form: Vec<(&str, &str)>) -> anyhow::Result<TokenResponse> {
    let endpoint = provider.metadata().await?.token_endpoint.context("it has no token endpoint")?;
    check_url(&endpoint).map_err(anyhow::Error::msg)?;
    let request = provider.http.post(endpoint);
    // RFC 6749 has both parts of the login encoded as in a form.
    let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
    let request = match &client.secret {
        Some(secret) => request.basic_auth(encoded(&client.id), Some(encoded(secret))).form(&form),
        None => request.form(&[&form[..], &[("client_id", &client.id)]].concat()),
    };
    Ok(request.send().await?.json().await?)
}
