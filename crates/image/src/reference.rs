//! Image names, as Docker writes them.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::digest::is_hash;
use crate::{Error, Result};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const OFFICIAL: &str = "library/";
const MAX_BYTES: usize = 512;
const MAX_TAG_BYTES: usize = 128;

/// `[REGISTRY/]REPOSITORY[:TAG][@sha256:HEX]`. All spellings of one image display alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    registry: String,
    repository: String,
    /// A tag, or a digest, which overrides a tag.
    version: String,
}

impl Reference {
    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub fn is_digest(&self) -> bool {
        self.version.contains(':')
    }

    pub(crate) fn repository(&self) -> &str {
        &self.repository
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }
}

/// The one spelling of a registry's `HOST[:PORT]`. Takes the URLs that `docker login` takes too.
pub fn registry_name(text: &str) -> Result<String> {
    let bare = text.trim().trim_start_matches("https://").trim_start_matches("http://");
    let name = bare.split('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte));
    if !is_plain || name.len() > MAX_BYTES || Url::parse(&format!("https://{name}")).is_err() {
        return Err(Error::Invalid(format!("{text:.100?} is not a registry's HOST or HOST:PORT")));
    }
    Ok(match name.strip_suffix(":443").unwrap_or(&name) {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        name => name.into(),
    })
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_BYTES {
            return Err(Error::Invalid(format!("an image name is at most {MAX_BYTES} bytes")));
        }
        let invalid = |why: &str| Error::Invalid(format!("{text:?} is not an image name: {why}"));
        if text.contains("://") {
            return Err(invalid("leave out the scheme"));
        }
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (registry_name(host)?, path),
            _ => (DOCKER_HUB.to_owned(), name),
        };
        if !path.split('/').all(is_path_component) {
            return Err(invalid("use lower-case letters and digits, joined by `.`, `_`, `-` or `/`"));
        }
        let in_tag = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if !(1..=MAX_TAG_BYTES).contains(&tag.len()) || tag.starts_with(['.', '-']) || !tag.bytes().all(in_tag) {
            return Err(invalid("a tag is up to 128 letters, digits, `_`, `.` and `-`"));
        }
        if digest.is_some_and(|digest| !digest.strip_prefix("sha256:").is_some_and(is_hash)) {
            return Err(invalid("a digest is `sha256:` and 64 hex digits"));
        }
        let prefix = if registry == DOCKER_HUB && !path.contains('/') { OFFICIAL } else { "" };
        Ok(Self { registry, repository: format!("{prefix}{path}"), version: digest.unwrap_or(tag).into() })
    }
}

fn is_path_component(text: &str) -> bool {
    let is_letter = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    text.starts_with(is_letter) && text.ends_with(is_letter) && text.chars().all(|c| is_letter(c) || "._-".contains(c))
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, repository, version } = self;
        let mark = if self.is_digest() { '@' } else { ':' };
        // Left bare, a first component such as `a.b` would read back as a registry.
        let is_ambiguous =
            repository.split('/').next().is_some_and(|first| first.contains('.') || first == "localhost");
        if registry != DOCKER_HUB || is_ambiguous {
            return write!(formatter, "{registry}/{repository}{mark}{version}");
        }
        let short = repository.strip_prefix(OFFICIAL).filter(|rest| !rest.contains('/')).unwrap_or(repository);
        write!(formatter, "{short}{mark}{version}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_spellings_of_an_image_display_alike() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (typed, shown) in [
            (" python\n", "python:latest"),
            ("index.docker.io/library/python:3.13", "python:3.13"),
            ("docker.io/a.b/c", "docker.io/a.b/c:latest"),
            ("localhost:5000/a/b", "localhost:5000/a/b:latest"),
            ("Registry.Example:443/a:V1", "registry.example/a:V1"),
            (&format!("[::1]:5000/a:v1@{digest}"), &format!("[::1]:5000/a@{digest}")),
        ] {
            let reference: Reference = typed.parse().unwrap();
            assert_eq!(reference.to_string(), shown);
            assert_eq!(shown.parse::<Reference>().unwrap(), reference);
        }
    }

    #[test]
    fn names_that_could_change_a_url_are_refused() {
        for name in ["", "Upper", "a/../b", "a//b", "a?x", "a:", "a:b#c", "a@sha256:12", "u@h.example/a", "https://h/a"]
        {
            assert!(matches!(name.parse::<Reference>(), Err(Error::Invalid(_))), "{name}");
        }
    }
}
