//! The credentials that `aws login` leaves in its cache. They last minutes, so they are renewed with AWS Sign-In, which
//! wants proof of the session's private key (DPoP, RFC 9449).

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Method;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use reqsign_aws_v4::Credential;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, Result, SigningCredential};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::remote::client::Request;
use crate::remote::issuer::{ask, jwt, seconds_from_now};
use crate::remote::signing::{explain, sha256};

/// The cache's file. The AWS CLI reads it too, so the fields that we have no use for are kept.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    access_token: CachedKeys,
    client_id: String,
    refresh_token: String,
    dpop_key: String,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CachedKeys {
    #[serde(flatten)]
    keys: Keys,
    expires_at: String,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Renewal {
    access_token: Keys,
    expires_in: u64,
    refresh_token: String,
}

/// `name` is the profile's `login_session`, and `endpoint` is that of AWS Sign-In.
pub async fn credentials(context: &Context, name: &str, endpoint: &str) -> Result<Credential> {
    cached_or_renewed(context, name, endpoint).await.map_err(|error| {
        let message = format!("the login_session gave no credentials: {}. `aws login` makes another", explain(&error));
        Error::credential_invalid(message).set_retryable(error.is_retryable())
    })
}

pub fn usual_endpoint(region: &str) -> String {
    let domain = match region {
        _ if region.starts_with("cn-") => "amazonaws.cn",
        _ if region.starts_with("us-gov-") => "amazonaws-us-gov.com",
        _ => "aws.amazon.com",
    };
    format!("https://{region}.signin.{domain}")
}

async fn cached_or_renewed(context: &Context, name: &str, endpoint: &str) -> Result<Credential> {
    let path = cache_file(context, name)?;
    let bytes = context.file_read(&path.to_string_lossy()).await?;
    let damaged = |_| Error::credential_invalid(format!("{} is damaged", path.display()));
    let mut session: Session = serde_json::from_slice(&bytes).map_err(damaged)?;
    if !session.credential()?.is_valid() {
        session.renew(context, &format!("{endpoint}/v1/token")).await?;
        let unsaved = |error| Error::unexpected(format!("cannot write {}: {error}", path.display()));
        session.save(&path).map_err(unsaved)?;
    }
    session.credential()
}

fn cache_file(context: &Context, name: &str) -> Result<PathBuf> {
    let folder = context.env_var("AWS_LOGIN_CACHE_DIRECTORY").or(context.expand_home_dir("~/.aws/login/cache"));
    let folder = folder.ok_or_else(|| Error::config_invalid("there is no home folder"))?;
    Ok(Path::new(&folder).join(hex::encode(sha256(name.trim().as_bytes())) + ".json"))
}

impl Session {
    fn credential(&self) -> Result<Credential> {
        let keys = &self.access_token.keys;
        Ok(Credential {
            access_key_id: keys.access_key_id.clone(),
            secret_access_key: keys.secret_access_key.clone(),
            session_token: Some(keys.session_token.clone()),
            expires_in: Some(self.access_token.expires_at.parse()?),
        })
    }

    async fn renew(&mut self, context: &Context, url: &str) -> Result<()> {
        let body =
            json!({"clientId": self.client_id, "grantType": "refresh_token", "refreshToken": self.refresh_token});
        let request = Request::new(Method::POST, url).header("dpop", self.proof(url)?);
        let request = request.body("application/json", body.to_string());
        let renewal: Renewal = ask(context, "new credentials", request).await?;
        self.access_token.keys = renewal.access_token;
        self.access_token.expires_at = seconds_from_now(renewal.expires_in).format_rfc3339_zulu();
        self.refresh_token = renewal.refresh_token;
        Ok(())
    }

    fn proof(&self, url: &str) -> Result<String> {
        let key = p256::SecretKey::from_sec1_pem(self.dpop_key.trim());
        let key = SigningKey::from(key.map_err(|_| Error::credential_invalid("its dpopKey is not a P-256 key"))?);
        let point = key.verifying_key().to_sec1_point(false);
        let [x, y] = [point.x(), point.y()].map(|part| part.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)));
        let header = json!({"typ": "dpop+jwt", "alg": "ES256", "jwk": {"kty": "EC", "crv": "P-256", "x": x, "y": y}});
        let id = uuid::Uuid::new_v4().to_string();
        let claims = json!({"jti": id, "htm": "POST", "htu": url, "iat": Timestamp::now().as_second()});
        jwt(header, claims, |content| Ok(Signer::<Signature>::sign(&key, content).to_bytes().to_vec()))
    }

    /// Only the owner can read the new file.
    fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file.persist(path).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

    use super::*;
    use crate::remote::issuer::fake::{Issuer, parts_of};

    #[tokio::test]
    async fn an_expired_login_is_renewed_once_with_proof_of_its_key() {
        let keys = |id| json!({"accessKeyId": id, "secretAccessKey": "secret", "sessionToken": "token"});
        let issuer = Issuer::answering(json!({"accessToken": keys("new"), "expiresIn": 900, "refreshToken": "second"}));
        let folder = tempfile::tempdir().unwrap();
        let context = issuer.context(vec![("AWS_LOGIN_CACHE_DIRECTORY", folder.path().display().to_string())]);
        let endpoint = usual_endpoint("eu-west-1");
        let login = || credentials(&context, "arn:aws:iam::1:user/a", &endpoint);
        assert!(login().await.unwrap_err().to_string().contains("`aws login`"));

        let key = p256::SecretKey::from_slice(&[7; 32]).unwrap().to_sec1_pem(Default::default()).unwrap();
        let mut cached = json!({"accessToken": keys("old"), "clientId": "c", "refreshToken": "first", "dpopKey": *key});
        cached["accessToken"]["expiresAt"] = json!("2020-01-01T00:00:00Z");
        cached["accessToken"]["accountId"] = json!("1");
        cached["idToken"] = json!("id");
        let path = cache_file(&context, "arn:aws:iam::1:user/a").unwrap();
        std::fs::write(&path, cached.to_string()).unwrap();
        for _ in 0..2 {
            assert_eq!(login().await.unwrap().access_key_id, "new");
        }
        let saved: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let kept = [&saved["refreshToken"], &saved["idToken"], &saved["accessToken"]["accountId"]];
        assert_eq!(kept, ["second", "id", "1"]);

        let [request] = issuer.requests().try_into().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(request.body()).unwrap()["refreshToken"], "first");
        let proof = request.headers()["dpop"].to_str().unwrap();
        let (header, claims, signature) = parts_of(proof);
        assert_eq!(claims["htu"], "https://eu-west-1.signin.aws.amazon.com/v1/token");
        let part = |name| BASE64_URL_SAFE_NO_PAD.decode(header["jwk"][name].as_str().unwrap()).unwrap();
        let public = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, [vec![4], part("x"), part("y")].concat());
        public.verify(proof.rsplit_once('.').unwrap().0.as_bytes(), &signature).unwrap();
    }
}
