//! A build's context: the archive that a client packed, read into a tree.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use sandlot_build_context::PACKED_DOCKERFILE;
use sandlot_build_context::ignore::{self, Ignore};

use super::dockerfile;
use super::secrets::Secrets;
use crate::tree::{InodeId, ROOT, Tree, shown};
use crate::{Error, Result, Scope, Store, files};

/// The files that `COPY` can see, the Dockerfile and the secrets.
pub struct Context {
    pub(super) tree: Arc<Tree>,
    pub(super) dockerfile: String,
    pub(super) secrets: Arc<Secrets>,
}

/// Where a context's Dockerfile is.
pub enum DockerfileSource {
    Path(String),
    Text(String),
}

impl Store {
    /// Reads a tar archive, compressed or not, from a blocking reader, and applies its ignore file: the
    /// Dockerfile's own, such as `Dockerfile.dockerignore`, or else `.dockerignore`.
    pub async fn read_context(
        &self,
        reader: impl Read + Send + 'static,
        dockerfile: DockerfileSource,
        scope: &Scope,
    ) -> Result<Context> {
        let mut tree = self.loose_tree(scope)?;
        let read = move || {
            tree.add_archive(reader)?;
            let secrets = Arc::new(Secrets::take_from(&mut tree)?);
            let (dockerfile, own_rules) = match dockerfile {
                DockerfileSource::Text(text) => (text, None),
                DockerfileSource::Path(path) => {
                    (read_dockerfile(&tree, path.as_bytes())?, tree.file((path + ignore::FILE_NAME).as_bytes()))
                }
            };
            tree.remove(ROOT, PACKED_DOCKERFILE.as_bytes());
            tree.remove(ROOT, format!("{PACKED_DOCKERFILE}{}", ignore::FILE_NAME).as_bytes());
            if let Some(rules) = own_rules.or_else(|| tree.file(ignore::FILE_NAME.as_bytes())) {
                let rules = rules.read_whole(ignore::MAX_BYTES).map_err(|error| error.about(ignore::FILE_NAME))?;
                let rules = Ignore::parse(&rules).map_err(|error| Error::from(error).about(ignore::FILE_NAME))?;
                prune(&mut tree, ROOT, Path::new(""), &rules);
            }
            Ok(Context { tree: Arc::new(tree), dockerfile, secrets })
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
