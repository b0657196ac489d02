//! Writes a directory as a tar, while commands may be changing it.
//!
//! A file that vanishes is left out, and one that changes size is cut or padded to the size in its
//! header. Sockets, FIFOs and devices are left out too.

use std::fs::{self, OpenOptions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use sandlot_protocol::Failure;
use tar::{Builder, Header, HeaderMode};

use crate::error::{About, Result};
use crate::file_io::open_regular;

const BUFFER_BYTES: usize = 128 << 10;

pub fn pack(root: &Path, gzip: bool, out: &mut impl Write) -> Result<()> {
    if !fs::metadata(root).about(root.display())?.is_dir() {
        return Err(Failure::invalid(format!("{}: not a directory", root.display())));
    }
    if !gzip {
        return write_tar(root, out);
    }
    let mut compressed = BufWriter::with_capacity(BUFFER_BYTES, GzEncoder::new(out, Compression::fast()));
    write_tar(root, &mut compressed)?;
    let finished = compressed.into_inner().map_err(io::IntoInnerError::into_error).and_then(GzEncoder::finish);
    finished.map(drop).about("the archive")
}

fn write_tar(root: &Path, out: &mut dyn Write) -> Result<()> {
    let mut archive = Builder::new(out);
    let mut pending = vec![PathBuf::from(".")];
    while let Some(name) = pending.pop() {
        let path = root.join(&name);
        match append(&mut archive, &path, &name, &mut pending) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => outcome.about(path.components().collect::<PathBuf>().display())?,
        }
    }
    archive.finish().about("the archive")
}

fn append(
    archive: &mut Builder<&mut dyn Write>,
    path: &Path,
    name: &Path,
    pending: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
    header.set_mode(metadata.mode() & 0o7777);
    if metadata.is_dir() {
        let directory = name.strip_prefix(".").unwrap_or(name);
        let children = fs::read_dir(path)?.map(|child| Ok(directory.join(child?.file_name())));
        let mut children = children.collect::<io::Result<Vec<_>>>()?;
        children.sort_unstable_by(|a, b| b.cmp(a));
        pending.extend(children);
        archive.append_data(&mut header, name, io::empty())
    } else if metadata.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(path)?)
    } else if metadata.is_file() {
        let file = open_regular(path, OpenOptions::new().read(true))?;
        let content = file.chain(io::repeat(0)).take(metadata.len());
        let buffer = BUFFER_BYTES.min(metadata.len() as usize);
        archive.append_data(&mut header, name, BufReader::with_capacity(buffer, content))
    } else {
        Ok(())
    }
}
