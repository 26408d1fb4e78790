//! TLS for the coordinator's port. tonic's own offers only HTTP/2, which many clients of the JSON routes lack.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{Stream, StreamExt, future};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;
use tonic::transport::server::TcpIncoming;

const HANDSHAKE: Duration = Duration::from_secs(30);

/// Reads a certificate or a key.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// All three arguments are PEM.
pub fn acceptor(chain: &[u8], key: &[u8], client_authority: Option<&[u8]>) -> anyhow::Result<TlsAcceptor> {
    let certificates = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but all other TLS here uses it too")]
    let crypto = Arc::new(ring::default_provider());
    let verifier = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authority) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(authority)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build()?
        }
    };
    let builder = ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let builder = builder.with_client_cert_verifier(verifier);
    let mut config = builder.with_single_cert(certificates(chain)?, PrivateKeyDer::from_pem_slice(key)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Handshakes run side by side, so a client that stalls in one holds up no other.
pub fn secure(incoming: TcpIncoming, tls: TlsAcceptor) -> impl Stream<Item = std::io::Result<TlsStream<TcpStream>>> {
    let shake_hands = move |stream: std::io::Result<TcpStream>| {
        let handshake = stream.map(|stream| tokio::spawn(tokio::time::timeout(HANDSHAKE, tls.accept(stream))));
        async { handshake.ok()?.await.ok()?.ok()?.ok().map(Ok) }
    };
    incoming.map(shake_hands).buffer_unordered(usize::MAX).filter_map(future::ready)
}
