//! Makes the guest trust what the host trusts, on top of what its image does.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use crate::file_io::{read_text, replace};

const BUNDLE: &str = "/.sandlot/ca-bundle.pem";
/// Only what the image lacks: Node parses this file at every start.
const ADDED: &str = "/.sandlot/ca-added.pem";
/// For programs that heed no variable. Debian's and Alpine's, then Red Hat's.
const SYSTEM_BUNDLES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"];
/// What lies between these in a system bundle is from an earlier boot of the same disk.
const MARKER: &str = "\n# Added by Sandlot\n";
const END_MARKER: &str = "# End of Sandlot's additions\n";
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub const VARIABLES: [(&str, &str); 6] = [
    ("SSL_CERT_FILE", BUNDLE),
    ("CURL_CA_BUNDLE", BUNDLE),
    ("GIT_SSL_CAINFO", BUNDLE),
    ("PIP_CERT", BUNDLE),
    ("REQUESTS_CA_BUNDLE", BUNDLE),
    ("NODE_EXTRA_CA_CERTS", ADDED),
];

pub fn install(host_bundle: &str) -> io::Result<()> {
    let found = SYSTEM_BUNDLES.into_iter().find_map(|path| Some((path, read_text(path).ok()?)));
    let (path, system) = found.unwrap_or((SYSTEM_BUNDLES[0], String::new()));
    let (bundle, added) = merge(&system, host_bundle);
    replace(ADDED, &added)?;
    replace(BUNDLE, &bundle)?;
    replace(path, &bundle)
}

/// What an image should keep of the file at `path`, if that is a system bundle that the agent has added to.
pub fn without_additions(path: &Path) -> Option<String> {
    let path = SYSTEM_BUNDLES.into_iter().find(|bundle| path == Path::new(bundle))?;
    read_text(path).ok().filter(|system| system.contains(MARKER)).map(|system| image_part(&system))
}

fn image_part(system: &str) -> String {
    let (before, rest) = system.split_once(MARKER).unwrap_or((system, ""));
    [before, rest.split_once(END_MARKER).map_or("", |(_, after)| after)].concat()
}

/// The image's bundle with the host's certificates that it lacks, and those alone.
fn merge(system: &str, host: &str) -> (String, String) {
    let image = image_part(system);
    let compact = |body: &str| body.split_ascii_whitespace().collect::<String>();
    let mut known: HashSet<_> = bodies(&image).map(compact).collect();
    let lacking = bodies(host).filter(|body| known.insert(compact(body)));
    let added = lacking.fold(String::new(), |added, body| added + BEGIN + body + END + "\n");
    (format!("{image}{MARKER}{added}{END_MARKER}"), added)
}

fn bodies(pem: &str) -> impl Iterator<Item = &str> {
    pem.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(body: &str) -> String {
        format!("{BEGIN}\n{body}\n{END}\n")
    }

    #[test]
    fn only_what_the_image_lacks_is_added_and_an_earlier_boots_additions_go() {
        let image = pem("AAAA\nBBBB") + &pem("PRIVATE");
        let (bundle, added) = merge(&image, &(pem("AAAABBBB") + &pem("FIRST")));
        assert_eq!(added, pem("FIRST"));
        let (bundle, added) = merge(&(bundle + &pem("APPENDED")), &pem("SECOND"));
        assert_eq!(added, pem("SECOND"));
        assert_eq!(bundle, image + &pem("APPENDED") + MARKER + &pem("SECOND") + END_MARKER);
    }
}
