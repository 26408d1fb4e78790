//! An issuer whose keys and tokens a test chooses. It also answers as GitHub does when a job asks for its token,
//! and renews the login whose refresh token is `first`.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::extract::Query;
use axum::routing::get;
use axum::{Json, Router};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::*;

pub struct Issuer {
    pub url: String,
    published: Arc<Mutex<Vec<Key>>>,
    /// The claims of the job that asks.
    pub job: Arc<Mutex<Value>>,
    _server: tokio::runtime::Runtime,
}

#[derive(Clone)]
pub struct Key {
    pub id: String,
    secret: EncodingKey,
}

impl Key {
    pub fn new(id: &str) -> Key {
        let generate = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 | openssl pkcs8 -topk8 -nocrypt -outform DER";
        Key {
            id: id.into(),
            secret: EncodingKey::from_ec_der(&Command::new("sh").args(["-c", generate]).output().unwrap().stdout),
        }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.clone()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.secret).unwrap()
    }

    fn public(&self) -> Jwk {
        let mut public = Jwk::from_encoding_key(&self.secret, Algorithm::ES256).unwrap();
        public.common.key_id = Some(self.id.clone());
        public
    }
}

impl Issuer {
    pub fn start() -> Issuer {
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let published = Arc::new(Mutex::new(vec![Key::new("first")]));
        let job = Arc::new(Mutex::new(Value::Null));
        let metadata =
            Json(json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "token_endpoint": format!("{url}/token")}));
        let keys = published.clone();
        let keys = async move || Json(json!({"keys": Vec::from_iter(keys.lock().unwrap().iter().map(Key::public))}));
        let signers = published.clone();
        let asking = job.clone();
        let token = async move |Query(query): Query<HashMap<String, String>>| {
            let mut claims = asking.lock().unwrap().clone();
            claims["aud"] = query["audience"].clone().into();
            Json(json!({"value": signers.lock().unwrap()[0].sign(&claims)}))
        };
        let signers = published.clone();
        let claims = json!({"iss": url, "aud": "hectare", "sub": "someone", "exp": now() + 600});
        let renew = async move |form: String| match form.contains("grant_type=refresh_token&refresh_token=first") {
            true => Json(json!({"id_token": signers.lock().unwrap()[0].sign(&claims), "refresh_token": "second"})),
            false => Json(json!({"error": "invalid_grant"})),
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(async move || metadata.clone()))
            .route("/keys", get(keys))
            .route("/token", get(token).post(renew));
        server.spawn(async { axum::serve(listener, routes).await });
        Issuer { url, published, job, _server: server }
    }

    /// Those of a good token, with these in addition or instead.
    pub fn claims(&self, more: Value) -> Value {
        let mut claims = json!({"iss": self.url, "aud": "hectare", "sub": "someone", "exp": now() + 600});
        claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        claims
    }

    pub fn token(&self, more: Value) -> String {
        self.published.lock().unwrap()[0].sign(&self.claims(more))
    }

    pub fn rotate(&self, id: &str) {
        *self.published.lock().unwrap() = vec![Key::new(id)];
    }
}

pub fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}
