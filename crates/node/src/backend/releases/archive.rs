//! Takes a runtime's programs out of its release archive.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::host::files;

#[derive(Clone, Copy)]
pub struct Archive {
    pub compression: Compression,
    /// Each program's path in the cache, and in the tar file.
    pub programs: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Bzip2,
}

impl Archive {
    /// `dir` appears whole or not at all.
    pub fn unpack(&self, mut file: File, dir: &Path) -> io::Result<()> {
        let draft = dir.with_added_extension("draft");
        files::remove_directory(&draft)?;
        file.rewind()?;
        let tar: Box<dyn Read> = match self.compression {
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        };
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some((name, _)) = self.programs.iter().find(|(_, inside)| path.ends_with(inside)) {
                install(&mut entry, &draft.join(name))?;
            }
        }
        if let Some((_, inside)) = self.programs.iter().find(|(name, _)| !draft.join(name).exists()) {
            return Err(io::Error::other(format!("the archive lacks {inside}")));
        }
        fs::rename(draft, dir)
    }
}

fn install(source: &mut impl Read, path: &Path) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir)?;
    let mut program = File::create(path)?;
    io::copy(source, &mut program)?;
    program.set_permissions(Permissions::from_mode(0o755))?;
    files::sync_directory(dir)
}
