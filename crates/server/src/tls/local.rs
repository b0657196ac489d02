//! A CA of the server's own, for `--tls-local`.
//!
//! The CA is made once and kept, so that clients trust it once. The wildcard certificate that it
//! signs lives only in memory.

use std::error::Error;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;

use crate::urls::Urls;

const CA_CERT: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CA_DAYS: u32 = 3650;
const LEAF_DAYS: u32 = 30;

type Failure = Box<dyn Error + Send + Sync>;

/// Signs a fresh certificate for the API's host and every preview.
pub(super) fn issue(dir: &Path, urls: &Urls) -> Result<CertifiedKey, Failure> {
    if !dir.join(CA_CERT).exists() {
        create_authority(dir)?;
    }
    let ca_key = KeyPair::from_pem(&fs::read_to_string(dir.join(CA_KEY))?)?;
    let issuer = Issuer::from_ca_cert_pem(&fs::read_to_string(dir.join(CA_CERT))?, ca_key)?;

    let domain = urls.preview_domain();
    let wildcard = format!("*.{domain}");
    let api_host = urls.public_host().trim_matches(['[', ']']);
    let mut names = [wildcard.as_str(), domain, api_host, "localhost", "127.0.0.1", "::1"].map(str::to_owned).to_vec();
    names.sort();
    names.dedup();

    let mut params = parameters(names, "Sandlot", LEAF_DAYS)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &issuer)?;
    let private = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    Ok(super::certify(vec![certificate.der().clone()], private)?)
}

pub(super) fn how_to_trust(dir: &Path) -> String {
    let ca = dir.join(CA_CERT);
    let ca = ca.display();
    format!(
        "HTTPS uses this server's own CA, {ca}. To trust it:\n  \
         Debian, Ubuntu: sudo cp {ca} /usr/local/share/ca-certificates/sandlot.crt && sudo update-ca-certificates\n  \
         macOS:          sudo security add-trusted-cert -d -k /Library/Keychains/System.keychain {CA_CERT}\n  \
         Node:           set NODE_EXTRA_CA_CERTS to a copy of the file\n  \
         Browsers:       import the file as an authority in the certificate settings"
    )
}

fn create_authority(dir: &Path) -> Result<(), Failure> {
    let name = format!("Sandlot local CA {}", hex::encode(rand::random::<[u8; 4]>()));
    let mut params = parameters(Vec::new(), &name, CA_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    let certificate = params.self_signed(&key)?;
    fs::create_dir_all(dir)?;
    // The certificate goes last: its presence says that the CA is whole.
    publish(&dir.join(CA_KEY), &key.serialize_pem(), 0o600)?;
    Ok(publish(&dir.join(CA_CERT), &certificate.pem(), 0o644)?)
}

fn parameters(names: Vec<String>, common_name: &str, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // Valid since yesterday, for clients whose clock is behind.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    Ok(params)
}

fn publish(path: &Path, content: &str, mode: u32) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
    file.write_all(content.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}
