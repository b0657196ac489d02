//! The part of an image build that the client does: packing a directory by the rules of its `.dockerignore`. The server
//! applies the same rules to what it receives. This is apart from `sandlot-image`, which builds only on Linux.

pub mod ignore;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use self::ignore::Ignore;

/// Where [`pack`] puts the Dockerfile, which may be ignored or lie outside the directory.
pub const PACKED_DOCKERFILE: &str = ".sandlot-dockerfile";
/// A directory of the context that `COPY` cannot see. It holds a file for each secret, named by its id.
pub const PACKED_SECRETS: &str = ".sandlot-secrets";

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("reading {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}", ignore::FILE_NAME)]
    Ignore(#[from] ignore::PatternError),
    #[error("packing the build context")]
    Write(#[source] io::Error),
}

fn reading(path: &Path) -> impl Fn(io::Error) -> PackError {
    move |source| PackError::Read { path: path.to_owned(), source }
}

/// The text of the Dockerfile's own ignore file, or else of the directory's.
fn read_rules(directory: &Path, dockerfile: &Path) -> Result<Vec<u8>, PackError> {
    let mut own = dockerfile.as_os_str().to_owned();
    own.push(ignore::FILE_NAME);
    for path in [own.into(), directory.join(ignore::FILE_NAME)] {
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            other => return other.map_err(reading(&path)),
        }
    }
    Ok(Vec::new())
}

fn append_bytes(archive: &mut tar::Builder<impl Write>, path: &str, bytes: &[u8]) -> Result<(), PackError> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_size(bytes.len() as u64);
    archive.append_data(&mut header, path, bytes).map_err(PackError::Write)
}

/// Writes `directory` as a tar archive, without what its ignore file excludes. `secrets` are by their ids.
pub fn pack(
    directory: &Path,
    dockerfile: &Path,
    secrets: &BTreeMap<String, Vec<u8>>,
    output: impl Write,
) -> Result<(), PackError> {
    let rules = read_rules(directory, dockerfile)?;
    let ignore = Ignore::parse(&rules)?;
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    append_bytes(&mut archive, PACKED_DOCKERFILE, &fs::read(dockerfile).map_err(reading(dockerfile))?)?;
    append_bytes(&mut archive, &format!("{PACKED_DOCKERFILE}{}", ignore::FILE_NAME), &rules)?;
    for (id, value) in secrets {
        append_bytes(&mut archive, &format!("{PACKED_SECRETS}/{id}"), value)?;
    }
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let here = directory.join(&relative);
        for entry in fs::read_dir(&here).map_err(reading(&here))? {
            let entry = entry.map_err(reading(&here))?;
            let (name, kind) = (relative.join(entry.file_name()), entry.file_type().map_err(reading(&here))?);
            let excluded = ignore.excludes(&name);
            if !excluded && (kind.is_dir() || kind.is_file() || kind.is_symlink()) {
                archive.append_path_with_name(entry.path(), &name).map_err(reading(&entry.path()))?;
            }
            if kind.is_dir() && (!excluded || ignore.has_exceptions()) {
                pending.push(name);
            }
        }
    }
    archive.into_inner().and_then(|mut output| output.flush()).map_err(PackError::Write)
}
