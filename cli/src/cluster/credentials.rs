//! Where a submitter's token comes from: the environment, a file, GitHub Actions, or `hectare login`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use hectare_client::{Dialer, Token, describe};
use hectare_proto::cluster::{Renewal, SignedIn};
use serde::{Deserialize, Serialize};

use crate::process::Environment;

/// GitHub's tokens last five minutes.
const RENEWAL_PERIOD: Duration = Duration::from_secs(60);
/// A login is renewed once it has less than this left, in seconds.
const RENEWAL_MARGIN: i64 = 90;

/// One whose tokens are short-lived, and are asked for again while the command runs.
enum Source {
    Github { url: String, bearer: String, audience: String },
    Login(Logins),
}

/// The file of `hectare login`, for one cluster.
pub struct Logins {
    path: PathBuf,
    urls: String,
}

#[derive(Serialize, Deserialize)]
struct Login {
    token: String,
    refresh_token: String,
    expires_at: i64,
}

pub fn has_token(environment: &Environment, urls: &str) -> bool {
    given_token(environment).is_some() || Source::find(environment, urls).is_some()
}

pub async fn dialer(environment: &Environment, urls: &str) -> anyhow::Result<Dialer> {
    if let Some(token) = given_token(environment) {
        return Dialer::with(urls, token);
    }
    let none = "HECTARE_COORDINATOR is set, but HECTARE_TOKEN is not, and you have not run `hectare login`";
    let source = Source::find(environment, urls).context(none)?;
    let dialer = Dialer::new(urls, &source.token().await?)?;
    let renewed = dialer.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RENEWAL_PERIOD).await;
            // If this fails, the next call says that the token has expired.
            let _ = source.token().await.map(|token| renewed.replace_token(token));
        }
    });
    Ok(dialer)
}

fn given_token(environment: &Environment) -> Option<Token> {
    let file = || environment.setting("HECTARE_TOKEN_FILE").map(|path| Token::File(path.into()));
    environment.setting("HECTARE_TOKEN").map(Token::Text).or_else(file)
}

impl Source {
    fn find(environment: &Environment, urls: &str) -> Option<Source> {
        let github = environment
            .setting("ACTIONS_ID_TOKEN_REQUEST_URL")
            .zip(environment.setting("ACTIONS_ID_TOKEN_REQUEST_TOKEN"));
        let audience = environment.setting("HECTARE_AUDIENCE").unwrap_or("hectare".into());
        let login = || Logins::of(environment, urls).ok().filter(|it| it.read().contains_key(urls)).map(Source::Login);
        github.map(|(url, bearer)| Source::Github { url, bearer, audience }).or_else(login)
    }

    async fn token(&self) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Answer {
            value: String,
        }
        match self {
            Source::Login(logins) => logins.token().await,
            Source::Github { url, bearer, audience } => {
                let ask = async {
                    let request = reqwest::Client::builder().timeout(RENEWAL_PERIOD).build()?.get(url);
                    request
                        .query(&[("audience", audience)])
                        .bearer_auth(bearer)
                        .send()
                        .await?
                        .error_for_status()?
                        .json()
                        .await
                };
                let answer: Answer =
                    ask.await.map_err(reqwest::Error::without_url).context("GitHub gives the job no token")?;
                Ok(answer.value)
            }
        }
    }
}

impl Logins {
    pub fn of(environment: &Environment, urls: &str) -> anyhow::Result<Logins> {
        let home = || Some(PathBuf::from(environment.setting("HOME")?).join(".config"));
        let folder =
            environment.setting("XDG_CONFIG_HOME").map(PathBuf::from).or_else(home).context("HOME is not set")?;
        Ok(Logins { path: folder.join("hectare/logins.json"), urls: urls.into() })
    }

    /// With none, it forgets the cluster's login. Only the user can read the file.
    pub fn store(&self, signed_in: Option<SignedIn>) -> anyhow::Result<()> {
        let mut all = self.read();
        match signed_in {
            Some(SignedIn { token, refresh_token, expires_at, .. }) => {
                all.insert(self.urls.clone(), Login { token, refresh_token, expires_at })
            }
            None => all.remove(&self.urls),
        };
        let write = || {
            let folder = self.path.parent().unwrap_or(&self.path);
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec_pretty(&all)?)?;
            file.persist(&self.path)?;
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Signing in again mends a file that cannot be read.
    fn read(&self) -> BTreeMap<String, Login> {
        serde_json::from_slice(&std::fs::read(&self.path).unwrap_or_default()).unwrap_or_default()
    }

    async fn token(&self) -> anyhow::Result<String> {
        // An issuer may take each refresh token only once.
        static RENEWING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _alone = RENEWING.lock().await;
        let Login { token, refresh_token, expires_at } =
            self.read().remove(&self.urls).context("you have signed out")?;
        let left = expires_at - jiff::Timestamp::now().as_second();
        if left > RENEWAL_MARGIN {
            return Ok(token);
        }
        match self.renew(refresh_token).await {
            Err(_) if left > 0 => Ok(token),
            renewed => renewed.context("your login has expired; run `hectare login`"),
        }
    }

    async fn renew(&self, refresh_token: String) -> anyhow::Result<String> {
        anyhow::ensure!(!refresh_token.is_empty(), "the issuer does not renew it");
        let connection = Dialer::new(&self.urls, "")?.connect_patiently().await?;
        let renewed = connection.sign_in().renew(Renewal { refresh_token }).await.map_err(describe)?.into_inner();
        self.store(Some(renewed.clone())).map(|()| renewed.token)
    }
}
