//! The certificate in force, and its replacement while the server runs.
//!
//! Each handshake takes the current certificate, so a replacement touches no open connection. One
//! that cannot be used is refused with its reason, and the old one stays.

mod local;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::settings::{StartError, Tls};
use crate::urls::Urls;

/// Polling sees every way of replacing a file, such as the symlink swaps of certbot and Kubernetes.
const FILE_POLL: Duration = Duration::from_secs(1);
const LOCAL_RENEWAL: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub(crate) struct Certificates {
    source: Tls,
    urls: Arc<Urls>,
    current: RwLock<Arc<CertifiedKey>>,
}

impl Certificates {
    pub(crate) fn open(source: Tls, urls: &Arc<Urls>) -> Result<Arc<Self>, StartError> {
        let current = RwLock::new(Arc::new(load(&source, urls)?));
        Ok(Arc::new(Self { source, urls: urls.clone(), current }))
    }

    pub(crate) fn acceptor(self: Arc<Self>) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default protocol versions")
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    }

    pub(crate) fn how_to_trust(&self) -> Option<String> {
        match &self.source {
            Tls::Files { .. } => None,
            Tls::Local { dir } => Some(local::how_to_trust(dir)),
        }
    }

    pub(crate) async fn keep_fresh(self: Arc<Self>) {
        let mut seen = None;
        loop {
            match &self.source {
                Tls::Local { .. } => tokio::time::sleep(LOCAL_RENEWAL).await,
                Tls::Files { cert, key } => {
                    tokio::time::sleep(FILE_POLL).await;
                    let files = Some((tokio::fs::read(cert).await.ok(), tokio::fs::read(key).await.ok()));
                    if files == seen {
                        continue;
                    }
                    seen = files;
                }
            }
            self.reload();
        }
    }

    fn reload(&self) {
        match load(&self.source, &self.urls) {
            Ok(fresh) => {
                let mut current = self.current.write();
                if current.cert != fresh.cert {
                    *current = Arc::new(fresh);
                    tracing::info!("loaded a new TLS certificate");
                }
            }
            Err(error) => tracing::warn!("the old TLS certificate stays in force: {error}"),
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

fn load(source: &Tls, urls: &Urls) -> Result<CertifiedKey, StartError> {
    match source {
        Tls::Files { cert, key } => load_files(cert, key, urls.preview_domain()),
        Tls::Local { dir } => local::issue(dir, urls)
            .map_err(|error| StartError::setting("--tls-local", format!("the CA in {}: {error}", dir.display()))),
    }
}

fn load_files(cert: &Path, key: &Path, preview_domain: &str) -> Result<CertifiedKey, StartError> {
    let bad_cert = |problem: String| StartError::setting("--tls-cert", format!("{} {problem}", cert.display()));
    let bad_key = |problem: String| StartError::setting("--tls-key", format!("{} {problem}", key.display()));

    let chain = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| bad_cert(format!("cannot be read: {error}")))?;
    let leaf = chain.first().ok_or_else(|| bad_cert("holds no PEM certificate".into()))?;
    let leaf = ParsedCertificate::try_from(leaf).map_err(|error| bad_cert(format!("is malformed: {error}")))?;
    let covers_previews = ServerName::try_from(format!("any-preview.{preview_domain}"))
        .is_ok_and(|name| rustls::client::verify_server_name(&leaf, &name).is_ok());
    if !covers_previews {
        return Err(bad_cert(format!("is not a wildcard certificate for *.{preview_domain}, the --preview-domain")));
    }

    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| bad_key(format!("holds no readable, unencrypted PEM private key: {error}")))?;
    certify(chain, private).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => bad_key(format!("is not the key of {}", cert.display())),
        error => bad_key(format!("cannot be used: {error}")),
    })
}

fn certify(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<CertifiedKey, rustls::Error> {
    CertifiedKey::from_der(chain, key, &provider())
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    sandlot_api::client::install_tls_provider();
    CryptoProvider::get_default().expect("one was just installed").clone()
}
