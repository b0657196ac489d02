//! The part of an image build that the client does: packing a directory by the rules of its `.dockerignore`. The server
//! applies the same rules to what it receives. This is apart from `sandlot-image`, which builds only on Linux.

pub mod ignore;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use self::ignore::Ignore;

/// Where [`pack`] puts the Dockerfile, which may be ignored or lie outside the directory.
pub const PACKED_DOCKERFILE: &str = ".sandlot-dockerfile";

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

/// Writes `directory` as a tar archive, without what its `.dockerignore` excludes.
pub fn pack(directory: &Path, dockerfile: &Path, output: impl Write) -> Result<(), PackError> {
    let rules = directory.join(ignore::FILE_NAME);
    let ignore = match fs::read(&rules) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ignore::parse(b"")?,
        other => Ignore::parse(&other.map_err(reading(&rules))?)?,
    };
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    File::open(dockerfile)
        .and_then(|mut file| archive.append_file(PACKED_DOCKERFILE, &mut file))
        .map_err(reading(dockerfile))?;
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
