//! The `pg` backend's `conn_str`: a URL or `name=value` pairs, completed from libpq's variables.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{Settings, variable};

const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// These say which database is meant.
const PLACE: [&str; 3] = ["host", "port", "dbname"];

/// It may hold a password, so it is not `Debug`, and no error quotes it.
#[derive(Clone, Default)]
pub struct ConnectionString(pub BTreeMap<String, String>);

impl ConnectionString {
    pub fn parse(text: &str) -> Result<ConnectionString, String> {
        let is_url = ["postgres://", "postgresql://"].iter().any(|start| text.starts_with(start));
        let pair = |word: String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let pairs = match is_url {
            true => Url::parse(text).ok().map(|url| pairs_of(&url)),
            false => shlex::split(text).and_then(|words| words.into_iter().map(pair).collect()),
        };
        let pairs: Vec<_> = pairs.ok_or("The conn_str must be a postgres:// URL, or pairs such as host=NAME.")?;
        Ok(ConnectionString(pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()))
    }

    pub fn given(settings: &Settings) -> Option<Result<ConnectionString, String>> {
        settings.given("conn_str")?.as_str().filter(|text| !text.is_empty()).map(ConnectionString::parse)
    }

    /// With all that this machine's variables add.
    pub fn completed(settings: &Settings) -> Result<ConnectionString, String> {
        let mut own = ConnectionString::parse(&settings.text("conn_str").unwrap_or_default())?;
        // Pinned settings have only the place of a PG_CONN_STR, whose login holds for that place alone.
        let ambient = variable("PG_CONN_STR").and_then(|text| ConnectionString::parse(&text).ok());
        let place = |it: &ConnectionString| it.clone().with_defaults().place();
        if let Some(ambient) = ambient.filter(|ambient| place(ambient) == place(&own)) {
            own.0 = ambient.0.into_iter().chain(own.0).collect();
        }
        Ok(own.with_defaults())
    }

    /// What was given, with the place and the `sslmode` that the variables add, and none of their credentials.
    /// There is none if nothing names a database, since the default one differs from user to user.
    pub fn pinned(settings: &Settings) -> Option<ConnectionString> {
        settings.text("conn_str").or_else(|| variable("PGHOST")).or_else(|| variable("PGDATABASE"))?;
        let mut pinned = ConnectionString::completed(settings).ok()?;
        pinned.0.retain(|name, _| PLACE.contains(&name.as_str()) || name == "sslmode");
        pinned.0.extend(ConnectionString::given(settings).transpose().ok()?.unwrap_or_default().0);
        Some(pinned)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// `HOST:PORT/DATABASE`, if it has a host and a database.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}/{}", self.get("host")?, self.get("port").unwrap_or("5432"), self.get("dbname")?))
    }

    pub fn without_password(mut self) -> ConnectionString {
        self.0.remove("password");
        self
    }

    fn with_defaults(mut self) -> ConnectionString {
        let from_variables = VARIABLES.iter().filter_map(|(name, source)| Some((*name, variable(source)?)));
        let user = variable("USER").map(|user| ("user", user));
        for (name, value) in from_variables.chain(user).chain([("host", "localhost".into())]) {
            self.0.entry(name.into()).or_insert(value);
        }
        if let Some(user) = self.0.get("user").cloned() {
            self.0.entry("dbname".into()).or_insert(user);
        }
        self
    }
}

/// As a URL with everything in its query.
impl fmt::Display for ConnectionString {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs = Vec::from_iter(self.0.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))));
        write!(out, "postgres://?{}", pairs.join("&"))
    }
}

fn pairs_of(url: &Url) -> Vec<(String, String)> {
    let port = url.port().map(|port| port.to_string()).unwrap_or_default();
    let parts = [
        ("host", url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
        ("port", &port),
        ("dbname", url.path().trim_start_matches('/')),
        ("user", url.username()),
        ("password", url.password().unwrap_or_default()),
    ];
    let parts = parts.map(|(name, value)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into()));
    parts.into_iter().chain(url.query_pairs().into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_the_same_and_can_be_read_back() {
        let url = ConnectionString::parse("postgres://me:a%20b%26@[::1]:5433/db?sslmode=disable").unwrap();
        let pairs = "user=me password='a b&' host=::1 port=5433 dbname=db sslmode=disable";
        assert_eq!(url.0, ConnectionString::parse(pairs).unwrap().0);
        assert_eq!(url.0, ConnectionString::parse(&url.to_string()).unwrap().0);
        assert_eq!(url.place().unwrap(), "::1:5433/db");
        assert!(ConnectionString::parse("mysql://me:secret@host").is_err_and(|why| !why.contains("secret")));
    }
}
