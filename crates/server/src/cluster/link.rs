//! The link from replicas to nodes: HTTP/1.1 in TLS 1.3, with a certificate on both sides.
//!
//! The authority's key is derived from the cluster's, so each process issues its own certificate
//! and nothing is distributed or renewed.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::HeaderName;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use sandlot_control::cluster::{ClusterKey, RoutedCall};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use crate::StartError;
use crate::tls::provider;

/// On a request, its [`Envelope`]. On a reply, the sign that the node has declined it and done nothing.
pub(super) const HEADER: HeaderName = HeaderName::from_static("sandlot-link");
/// Every node has this name: the link proves membership, and the database says who has what.
const NAME: &str = "node.sandlot.internal";
/// PKCS #8 around an Ed25519 seed (RFC 8410).
const SEED_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Shorter than a node keeps an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A stream from a node that has vanished ends after four of these.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub(super) type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Envelope {
    #[serde(rename = "errand")]
    pub call: RoutedCall,
    /// The client's address. Without one it is only a probe: the node does all that comes before a call.
    pub peer: Option<SocketAddr>,
}

struct Identity {
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

fn identity(key: &ClusterKey, purpose: ExtendedKeyUsagePurpose) -> Result<Identity, Box<dyn Error>> {
    let seed = PrivatePkcs8KeyDer::from([&SEED_PREFIX[..], &key.derive("link authority")].concat());
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Sandlot cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(params, KeyPair::try_from(&seed)?)?;
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone())?;

    let (mut params, own) = (CertificateParams::new([NAME.to_owned()])?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "Sandlot link");
    params.extended_key_usages = vec![purpose];
    let chain = vec![params.signed_by(&own, &authority)?.into()];
    Ok(Identity { roots: Arc::new(roots), chain, key: PrivatePkcs8KeyDer::from(own.serialize_der()).into() })
}

fn failed(cause: Box<dyn Error>) -> StartError {
    StartError::setting("SANDLOT_CLUSTER_KEY", format!("cannot make the link's certificates: {cause}"))
}

fn server_config(key: &ClusterKey) -> Result<ServerConfig, Box<dyn Error>> {
    let Identity { roots, chain, key } = identity(key, ExtendedKeyUsagePurpose::ServerAuth)?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
    let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
    Ok(builder.with_client_cert_verifier(clients).with_single_cert(chain, key)?)
}

fn client_config(key: &ClusterKey) -> Result<ClientConfig, Box<dyn Error>> {
    let Identity { roots, chain, key } = identity(key, ExtendedKeyUsagePurpose::ClientAuth)?;
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
    Ok(builder.with_root_certificates(roots).with_client_auth_cert(chain, key)?)
}

pub(crate) fn acceptor(key: &ClusterKey) -> Result<TlsAcceptor, StartError> {
    Ok(Arc::new(server_config(key).map_err(failed)?).into())
}

pub(super) fn client(key: &ClusterKey) -> Result<Client, StartError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    let name = FixedServerNameResolver::new(NAME.try_into().map_err(|cause| failed(Box::new(cause)))?);
    let tls = HttpsConnectorBuilder::new().with_tls_config(client_config(key).map_err(failed)?).https_only();
    let connector = tls.with_server_name_resolver(name).enable_http1().wrap_connector(tcp);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    Ok(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector))
}

#[cfg(test)]
mod tests {
    use tokio_rustls::TlsConnector;

    use super::*;

    fn key(letter: &str) -> ClusterKey {
        ClusterKey::new(&letter.repeat(32)).unwrap()
    }

    /// Whether the node's side accepts the client.
    async fn is_let_in(node: &ClusterKey, client: ClientConfig) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting = TlsConnector::from(Arc::new(client)).connect(NAME.try_into().unwrap(), near);
        tokio::join!(acceptor(node).unwrap().accept(far), connecting).0.is_ok()
    }

    #[tokio::test]
    async fn only_a_client_with_the_same_key_is_let_in() {
        assert!(is_let_in(&key("a"), client_config(&key("a")).unwrap()).await);

        // Both trust the node, so that it is the node that refuses.
        let roots = identity(&key("a"), ExtendedKeyUsagePurpose::ClientAuth).unwrap().roots;
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]).unwrap();
        let builder = builder.with_root_certificates(roots);
        let stranger = identity(&key("b"), ExtendedKeyUsagePurpose::ClientAuth).unwrap();
        let with_other_key = builder.clone().with_client_auth_cert(stranger.chain, stranger.key).unwrap();
        assert!(!is_let_in(&key("a"), with_other_key).await);
        assert!(!is_let_in(&key("a"), builder.with_no_client_auth()).await);
    }
}
