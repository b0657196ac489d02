//! A build's context: packed from a folder by the client, and read into a tree by the server.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dockerfile;
use super::ignore::{self, Ignore};
use crate::error::Context as _;
use crate::tree::{InodeId, ROOT, Tree, shown};
use crate::{Error, Owner, Result, Store, files};

/// Where [`pack_context`] puts the Dockerfile, which may be ignored or lie outside the folder.
pub const PACKED_DOCKERFILE: &str = ".sandlot-dockerfile";

/// The files that `COPY` can see, and the Dockerfile.
pub struct Context {
    pub(super) tree: Arc<Tree>,
    pub(super) dockerfile: String,
}

/// Where a context's Dockerfile is.
pub enum DockerfileSource {
    Path(String),
    Text(String),
}

impl Store {
    /// Reads a tar archive, compressed or not, from a blocking reader, and applies its `.dockerignore`.
    pub async fn read_context(
        &self,
        reader: impl Read + Send + 'static,
        dockerfile: DockerfileSource,
        owner: &Owner,
    ) -> Result<Context> {
        let mut tree = self.loose_tree(owner)?;
        let read = move || {
            tree.add_archive(reader)?;
            let dockerfile = match dockerfile {
                DockerfileSource::Text(text) => text,
                DockerfileSource::Path(path) => read_dockerfile(&tree, path.as_bytes())?,
            };
            tree.remove(ROOT, PACKED_DOCKERFILE.as_bytes());
            if let Some(rules) = tree.file(ignore::FILE_NAME.as_bytes()) {
                let rules = rules.read_whole(ignore::MAX_BYTES).map_err(|error| error.about(ignore::FILE_NAME))?;
                prune(&mut tree, ROOT, Path::new(""), &Ignore::parse(&rules)?);
            }
            Ok(Context { tree: Arc::new(tree), dockerfile })
        };
        files::blocking(read).await.map_err(|error| error.about("the build context"))
    }
}

fn read_dockerfile(tree: &Tree, path: &[u8]) -> Result<String> {
    let file = tree.file(path).ok_or_else(|| Error::Invalid(format!("it has no {}", shown(path))))?;
    let bytes = file.read_whole(dockerfile::MAX_BYTES).map_err(|error| error.about("the Dockerfile"))?;
    String::from_utf8(bytes).map_err(|_| Error::Invalid("the Dockerfile is not UTF-8".into()))
}

fn prune(tree: &mut Tree, directory: InodeId, path: &Path, ignore: &Ignore) {
    let children: Vec<_> = tree.children(directory).map(|(name, id)| (name.to_vec(), id)).collect();
    for (name, id) in children {
        let path = path.join(OsStr::from_bytes(&name));
        prune(tree, id, &path, ignore);
        if tree.children(id).next().is_none() && ignore.excludes(&path) {
            tree.remove(directory, &name);
        }
    }
}

/// Writes `folder` as a tar archive, without what its `.dockerignore` excludes.
pub fn pack_context(folder: &Path, dockerfile: &Path, output: impl Write) -> Result<()> {
    let reading = |path: &Path| format!("reading {}", path.display());
    let ignore = match fs::read(folder.join(ignore::FILE_NAME)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ignore::parse(b"")?,
        other => Ignore::parse(&other.context(reading(&folder.join(ignore::FILE_NAME)))?)?,
    };
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    File::open(dockerfile)
        .and_then(|mut file| archive.append_file(PACKED_DOCKERFILE, &mut file))
        .context(reading(dockerfile))?;
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let here = folder.join(&relative);
        for entry in fs::read_dir(&here).context(reading(&here))? {
            let entry = entry.context(reading(&here))?;
            let (name, kind) = (relative.join(entry.file_name()), entry.file_type().context(reading(&here))?);
            let excluded = ignore.excludes(&name);
            if !excluded && (kind.is_dir() || kind.is_file() || kind.is_symlink()) {
                archive.append_path_with_name(entry.path(), &name).context(reading(&entry.path()))?;
            }
            if kind.is_dir() && (!excluded || ignore.has_exceptions()) {
                pending.push(name);
            }
        }
    }
    archive.into_inner().and_then(|mut output| output.flush()).context("packing the build context")
}
