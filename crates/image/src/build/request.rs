//! A `COPY` or `ADD` with its variables expanded and its values checked.

use sandlot_build_context::ignore::{Ignore, glob};
use serde::Serialize;
use url::Url;

use super::dockerfile::Copy;
use super::mode::Mode;
use super::words::Expander;
use crate::tree::{InodeId, Tree, clean};
use crate::{Config, Error, Result, oci};

/// About the memory that a compiled pattern takes.
const PATTERN_COST: usize = 8 << 10;

pub(super) struct Request {
    pub paths: Vec<String>,
    pub urls: Vec<Url>,
    /// The SHA-256 that the one URL's file must have, in hex.
    pub checksum: Option<String>,
    /// Names and texts of here-documents.
    pub documents: Vec<(String, String)>,
    pub placement: Placement,
    pub unpacks_paths: bool,
    pub unpacks_urls: bool,
    /// Each file keeps the directories of its path.
    pub keeps_parents: bool,
    pub excluded: Option<Ignore>,
}

#[derive(Serialize)]
pub(super) struct Placement {
    /// An absolute path.
    pub destination: String,
    /// It was written as a directory. The serialized name is part of stored cache keys and image ids.
    #[serde(rename = "is_folder")]
    pub is_directory: bool,
    pub chown: Option<String>,
    pub chmod: Option<Mode>,
}

impl Request {
    pub fn of(copy: &Copy, expander: &Expander, config: &Config) -> Result<Self> {
        let expand_all = |texts: &[String]| texts.iter().map(|text| expander.word(text)).collect::<Result<Vec<_>>>();
        // An empty value, as from an unset variable, is the same as no flag.
        let expand = |text: &Option<String>| {
            expander.word(text.as_deref().unwrap_or_default()).map(|text| Some(text).filter(|text| !text.is_empty()))
        };
        let destination = expander.word(&copy.destination)?;
        let placement = Placement {
            is_directory: matches!(destination.rsplit('/').next(), Some("" | ".")),
            destination: config.absolute(&destination),
            chown: expand(&copy.chown)?,
            chmod: expand(&copy.chmod)?.map(|text| text.parse()).transpose()?,
        };
        let is_remote = |path: &String| path.contains("://") || path.starts_with("git@");
        let (urls, paths): (Vec<_>, Vec<_>) = expand_all(&copy.paths)?.into_iter().partition(is_remote);
        if !urls.is_empty() && !copy.is_add {
            return Err(Error::Invalid("COPY takes no URL; use ADD".into()));
        }
        let checksum = expand(&copy.checksum)?.map(|digest| oci::hash_of(&digest).map(String::from)).transpose()?;
        if checksum.is_some() && (urls.len(), paths.len()) != (1, 0) {
            return Err(Error::Invalid("--checksum needs one source, which is a URL".into()));
        }
        let mut documents = Vec::new();
        for document in &copy.documents {
            let text = if document.expands { expander.document(&document.body)? } else { document.body.clone() };
            documents.push((document.name.clone(), text));
        }
        for pattern in paths.iter().filter(|path| is_pattern(path.as_bytes())) {
            expander.budget.spend(PATTERN_COST)?;
            glob(pattern)?;
        }
        let excluded = expand_all(&copy.excluded)?.join("\n");
        expander.budget.spend(excluded.lines().count() * PATTERN_COST)?;
        Ok(Self {
            paths,
            urls: urls.iter().map(|url| file_url(url)).collect::<Result<_>>()?,
            checksum,
            documents,
            placement,
            unpacks_paths: copy.unpack.unwrap_or(copy.is_add),
            unpacks_urls: copy.unpack.unwrap_or(false),
            keeps_parents: copy.keeps_parents,
            excluded: (!excluded.is_empty()).then(|| Ignore::parse(excluded.as_bytes())).transpose()?,
        })
    }

    /// A path with wildcards may match nothing. Any other must exist.
    pub fn check_paths(&self, tree: &Tree) -> Result<()> {
        self.paths.iter().filter(|path| !is_pattern(path.as_bytes())).try_for_each(|path| find(tree, path).map(drop))
    }
}

pub(super) fn is_pattern(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[".contains(byte))
}

pub(super) fn find(tree: &Tree, path: &str) -> Result<InodeId> {
    let found = tree.find(&clean(path.as_bytes()).join(&b'/'));
    found.ok_or_else(|| Error::Invalid(format!("{path:?} does not exist, or .dockerignore excludes it")))
}

fn file_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.filter(|url| !url.path().ends_with(".git")).ok_or_else(|| {
        Error::Invalid("ADD takes only the HTTP or HTTPS URL of a file; clone a repository with RUN".into())
    })
}
