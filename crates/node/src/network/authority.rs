//! Whom guests and the gateway trust: the host's authorities, and the gateway's own.
//!
//! The gateway's authority signs for the hosts of secrets. Only this server's guests trust it, and
//! their snapshots hold it, so it is made once and kept.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::rule::Name;
use crate::{Context, Result};

/// The key, then the certificate.
const FILE_NAME: &str = "gateway-ca.pem";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LEAF_DAYS: u32 = 30;
const MAX_CACHED_LEAVES: usize = 1024;
const HTTP1: &[u8] = b"http/1.1";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    leaves: Mutex<HashMap<Name, (Instant, Arc<ServerConfig>)>>,
    /// For guests, as PEM.
    pub bundle: String,
    /// Verifies servers against the host's authorities alone.
    pub client: Arc<ClientConfig>,
}

/// A new authority's key and certificate, as PEM.
pub fn create() -> Result<String> {
    generate().context("making the gateway's certificate authority")
}

pub fn install(data_dir: &Path, pem: &str) -> Result<()> {
    let path = data_dir.join(FILE_NAME);
    publish(data_dir, &path, pem).context(format!("writing {}", path.display()))
}

impl Authority {
    /// Reads the authority in `data_dir`, after making one if there is none. It blocks on file I/O.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE_NAME);
        if !path.exists() {
            install(data_dir, &create()?)?;
        }
        let reading = || format!("reading {}", path.display());
        let pem = fs::read(&path).context(reading())?;
        let own = CertificateDer::from_pem_slice(&pem).context(reading())?;
        let key = KeyPair::try_from(&PrivatePkcs8KeyDer::from_pem_slice(&pem).context(reading())?).context(reading())?;
        let issuer = Issuer::from_ca_cert_der(&own, key).context(reading())?;

        let mut trusted = rustls_native_certs::load_native_certs().certs;
        if trusted.is_empty() {
            tracing::warn!("this host trusts no certificate authority, so nor do its guests: install ca-certificates");
        }
        // Templates are keyed by the bundle, so its order must not depend on a directory's.
        trusted.sort_unstable_by(|left, right| left[..].cmp(&right[..]));
        let bundle = trusted.iter().chain([&own]).map(to_pem).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted);

        let mut client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .context("setting up TLS")?
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![HTTP1.to_vec()];
        Ok(Self { issuer, leaves: Mutex::default(), bundle, client: Arc::new(client) })
    }

    /// What the gateway answers a guest with, in the place of `name`.
    pub fn server_for(&self, name: &Name) -> io::Result<Arc<ServerConfig>> {
        if let Some((_, config)) = self.leaves.lock().get(name).filter(|(made, _)| made.elapsed() < DAY) {
            return Ok(config.clone());
        }
        let (certificate, key) = self.sign(name).map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key.into())
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![HTTP1.to_vec()];
        let config = Arc::new(config);
        let mut leaves = self.leaves.lock();
        if leaves.len() >= MAX_CACHED_LEAVES {
            leaves.clear();
        }
        leaves.insert(name.clone(), (Instant::now(), config.clone()));
        Ok(config)
    }

    fn sign(&self, name: &Name) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), rcgen::Error> {
        let mut params = CertificateParams::new([name.to_string()])?;
        params.distinguished_name = subject("Sandlot gateway");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 verifies strictly, and wants it.
        params.use_authority_key_identifier_extension = true;
        params.not_before = (SystemTime::now() - DAY).into();
        params.not_after = (SystemTime::now() + DAY * LEAF_DAYS).into();
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.into(), key.serialize_der().into()))
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with nothing more than a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn generate() -> Result<String, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = subject(&format!("Sandlot gateway CA {:08x}", rand::random::<u32>()));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    Ok(key.serialize_pem() + &params.self_signed(&key)?.pem())
}

/// Writes the file whole or not at all, readable only by this user.
fn publish(dir: &Path, path: &Path, pem: &str) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(pem.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn subject(common_name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, common_name);
    subject
}

fn to_pem(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
