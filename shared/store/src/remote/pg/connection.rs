//! Connects to PostgreSQL with the parameters of a `conn_str`, which mean what they do to the peers.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::remote::Result;
use crate::remote::transport::{CONNECTING, first_cause, spawn};
use crate::settings::{ConnectionString, expand_home};
use crate::{Settings, StoreError};

/// An apply can be silent for hours, and a firewall would forget its connection.
const KEEPALIVE: Duration = Duration::from_secs(30);
const UNANSWERED: Duration = Duration::from_secs(60);

/// Any other parameter is a setting of the server's, such as `search_path`.
const OF_THE_CLIENT: &[&str] = &[
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "passfile",
    "options",
    "application_name",
    "connect_timeout",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];
const NOT_BUILT: &[&str] = &["service", "sslinline", "sslpassword", "krbsrvname", "krbspn", "target_session_attrs"];

pub struct Connector {
    /// `HOST:PORT/DATABASE`.
    pub place: String,
    config: Config,
    tls: MakeRustlsConnect,
}

/// Checks as much of the server's certificate as the `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    /// A server whose own certificate is among these needs no chain. Self-signed ones often claim to be a CA's.
    trusted: Vec<CertificateDer<'static>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl Connector {
    pub fn new(settings: &Settings) -> Result<Connector, String> {
        let parameters = ConnectionString::completed(settings)?;
        if let Some(name) = NOT_BUILT.iter().find(|name| parameters.get(name).is_some()) {
            return Err(format!("hectare's pg backend lacks the connection parameter {name}."));
        }
        let place = parameters.place().ok_or("The pg backend needs a conn_str with a user or a database.")?;
        let text = |name| parameters.get(name).unwrap_or_default();
        let number = |name| {
            let parsed = parameters.get(name).map(str::parse::<u16>).transpose();
            parsed.map_err(|_| format!("The {name} of the conn_str must be a whole number."))
        };
        let mut config = Config::new();
        config.host(text("host")).port(number("port")?.unwrap_or(5432)).dbname(text("dbname"));
        config.application_name(parameters.get("application_name").unwrap_or("hectare"));
        config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE).tcp_user_timeout(UNANSWERED);
        let seconds = number("connect_timeout")?.filter(|seconds| *seconds > 0);
        config.connect_timeout(seconds.map_or(CONNECTING, |seconds| Duration::from_secs(seconds.into())));
        parameters.get("user").map(|user| config.user(user));
        password(&parameters).map(|password| config.password(password));
        Some(options(&parameters)).filter(|it| !it.is_empty()).map(|options| config.options(options));
        let mode =
            if text("host").starts_with('/') { "disable" } else { parameters.get("sslmode").unwrap_or("require") };
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err("The sslmode must be disable, allow, prefer, require, verify-ca or verify-full.".into()),
        });
        Ok(Connector { place, config, tls: MakeRustlsConnect::new(tls(&parameters, mode)?) })
    }

    pub async fn connect(&self) -> Result<Client> {
        let config = self.config.clone();
        let tls = self.tls.clone();
        let connect = async move {
            let (client, connection) = config.connect(tls).await?;
            tokio::spawn(connection);
            Ok(client)
        };
        let purpose = format!("connect to {}", self.place);
        let silent = || StoreError::Unavailable(format!("Cannot {purpose}: the server did not answer in time"));
        let connected = spawn(async { tokio::time::timeout(UNANSWERED, connect).await.ok() }).await;
        connected.ok().flatten().ok_or_else(silent)?.map_err(|error| failure(&purpose, &error))
    }
}

pub fn has_broken(error: &Error) -> bool {
    // The classes of a failed connection, and of an operator who has ended it.
    error.code().is_none_or(|state| state.code().starts_with("08") || state.code().starts_with("57P"))
}

/// `purpose` completes "Cannot ". The server's detail is left out, since it can quote a row.
pub fn failure(purpose: &str, error: &Error) -> StoreError {
    let cause = error.as_db_error().map_or_else(|| first_cause(error), |refusal| refusal.message().into());
    let message = format!("Cannot {purpose}: {cause}");
    match error.code() {
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => StoreError::Forbidden { code: None, message },
        // The classes of a rollback, of a lack of resources, and of a statement that was cancelled.
        Some(state) if !has_broken(error) && !["40", "53", "57"].iter().any(|it| state.code().starts_with(it)) => {
            StoreError::Refused(message)
        }
        _ => StoreError::Unavailable(message),
    }
}

fn options(parameters: &ConnectionString) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace(' ', "\\ ");
    let of_server = parameters.0.iter().filter(|(name, _)| !OF_THE_CLIENT.contains(&name.as_str()));
    let of_server = of_server.map(|(name, value)| format!("-c {}={}", escape(name), escape(value)));
    Vec::from_iter(parameters.get("options").map(String::from).into_iter().chain(of_server)).join(" ")
}

/// The one that is given, or else that of the first line of `.pgpass` whose four other fields fit.
fn password(parameters: &ConnectionString) -> Option<String> {
    if let Some(given) = parameters.get("password") {
        return Some(given.into());
    }
    let file = std::fs::read_to_string(expand_home(parameters.get("passfile").unwrap_or("~/.pgpass"))).ok()?;
    let host = parameters.get("host").filter(|host| !host.starts_with('/')).unwrap_or("localhost");
    let wanted = [host, parameters.get("port").unwrap_or("5432"), parameters.get("dbname")?, parameters.get("user")?];
    file.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let mut fields = vec![String::new()];
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                _ => fields.last_mut()?.push(character),
            }
        }
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| fits)
    })
}

fn tls(parameters: &ConnectionString, mode: &str) -> Result<ClientConfig, String> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but all other TLS here uses it too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let unusable = |name: &str, error: &dyn std::fmt::Display| format!("Cannot use the {name}: {error}");
    let certificates = |name, path| {
        let found = CertificateDer::pem_file_iter(expand_home(path)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        found.map_err(|error| unusable(name, &error))
    };
    // As in libpq, `require` checks the chain too if it is given one.
    let trusted = match (mode, parameters.get("sslrootcert")) {
        ("disable" | "allow" | "prefer", _) | ("require", None) => None,
        (_, None | Some("system")) => Some(rustls_native_certs::load_native_certs().certs),
        (_, Some(path)) => Some(certificates("sslrootcert", path)?),
    };
    let chain = trusted.clone().map(|trusted| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()
    });
    let verifier = Verifier {
        chain: chain.transpose().map_err(|error| unusable("sslrootcert", &error))?,
        trusted: trusted.unwrap_or_default(),
        checks_name: mode == "verify-full" || parameters.get("sslrootcert") == Some("system"),
        provider: provider.clone(),
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    match (parameters.get("sslcert"), parameters.get("sslkey")) {
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(expand_home(key)).map_err(|error| unusable("sslkey", &error))?;
            let config = builder.with_client_auth_cert(certificates("sslcert", certificate)?, key);
            config.map_err(|error| unusable("sslkey", &error))
        }
        (None, None) => Ok(builder.with_no_client_auth()),
        _ => Err("Give both an sslcert and an sslkey, or neither.".into()),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = self.chain.as_ref().filter(|_| !self.trusted.contains(certificate)) else {
            if self.checks_name {
                rustls::client::verify_server_name(&certificate.try_into()?, name)?;
            }
            return Ok(ServerCertVerified::assertion());
        };
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
