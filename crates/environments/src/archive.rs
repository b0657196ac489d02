//! Reads an uploaded archive through before any of it is used, so that a bad one changes nothing.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, PathBuf};

use flate2::bufread::MultiGzDecoder;

use sandlot_core::{Error, Result};

pub(super) const MAX_EXPANDED_BYTES: u64 = 2 << 30;
const MAX_ENTRIES: usize = 200_000;
/// For a long name or a PAX record, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Contents {
    pub files: usize,
    /// Those of the wanted files that it lacks.
    pub missing: Vec<PathBuf>,
}

/// Fails once `left` is used up, and remembers having met the end.
struct Metered<'a, R> {
    inner: R,
    left: &'a std::cell::Cell<u64>,
    ended: bool,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.ended |= count == 0 && !buffer.is_empty();
        self.left.set(self.left.get().checked_sub(count as u64).ok_or(io::ErrorKind::FileTooLarge)?);
        Ok(count)
    }
}

pub(super) fn inspect(archive: impl Read, max_expanded_bytes: u64, wanted: Vec<PathBuf>) -> Result<Contents> {
    let mut archive = BufReader::new(archive);
    match archive.fill_buf().map_err(|cause| Error::internal("reading an upload", cause))? {
        [0x1f, 0x8b, ..] => {}
        [] => return Err(Error::invalid("the upload is empty; it must be a tar.gz")),
        [b'P', b'K', ..] => return Err(Error::invalid("the upload is a zip file; it must be a tar.gz")),
        _ => return Err(Error::invalid("the upload is not a tar.gz")),
    }
    let too_large =
        || Error::too_large(format!("the archive expands past the limit of {} MiB", max_expanded_bytes >> 20));
    let broken = |cause: io::Error| match cause.kind() {
        io::ErrorKind::FileTooLarge => too_large(),
        _ => Error::invalid(format!("the archive is cut off or damaged: {cause}")),
    };
    let left = std::cell::Cell::new(MAX_HEADER_BYTES);
    let mut tar = tar::Archive::new(Metered { inner: MultiGzDecoder::new(archive), left: &left, ended: false });
    let (mut contents, mut room) = (Contents { files: 0, missing: wanted }, max_expanded_bytes);
    for (index, entry) in tar.entries().map_err(broken)?.enumerate() {
        let mut entry = entry.map_err(broken)?;
        if index >= MAX_ENTRIES {
            return Err(Error::too_large(format!("the archive has more than {MAX_ENTRIES} entries")));
        }
        // Headers count too, and a sparse file with the size that it will have.
        room = room.checked_sub(entry.size().saturating_add(entry.path_bytes().len() as u64)).ok_or_else(too_large)?;
        left.set(entry.size() + MAX_HEADER_BYTES);
        io::copy(&mut entry, &mut io::sink()).map_err(broken)?;
        // What a sparse file leaves of its allowance must not go to the next header.
        left.set(MAX_HEADER_BYTES);
        let path = entry.path().map_err(broken)?;
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(Error::invalid(format!("the archive's entry {} has `..` in its path", path.display())));
        }
        if !entry.header().entry_type().is_dir() {
            contents.files += 1;
            let name: PathBuf = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
            contents.missing.retain(|wanted| *wanted != name);
        }
    }
    let mut rest = tar.into_inner();
    if rest.ended {
        return Err(Error::invalid("the archive is cut off: it lacks the mark that ends a tar"));
    }
    // The checksum comes last.
    io::copy(&mut rest, &mut io::sink()).map_err(broken)?;
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn tar_of(files: &[(&str, usize)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, size) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(*size as u64);
            builder.append_data(&mut header, name, &vec![7; *size][..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_wanted_file_counts_only_at_its_own_path() {
        for (name, has_main) in [("main.py", true), ("./main.py", true), ("task/main.py", false)] {
            let contents = inspect(&gzip(&tar_of(&[(name, 5)]))[..], 99, vec!["main.py".into()]).unwrap();
            assert_eq!((contents.files, contents.missing.is_empty()), (1, has_main));
        }
    }

    #[test]
    fn an_archive_cut_anywhere_is_refused() {
        let tar = tar_of(&[("a", 700), ("b", 10)]);
        let whole = gzip(&tar);
        assert!((0..whole.len()).all(|length| inspect(&whole[..length], 9999, Vec::new()).is_err()));
        for length in [100, 512, 1536, 2560] {
            assert!(inspect(&gzip(&tar[..length])[..], 9999, Vec::new()).unwrap_err().message().contains("cut off"));
        }
    }

    #[test]
    fn files_and_names_that_expand_past_the_limit_are_refused() {
        let long_name = "n".repeat(2 << 20);
        for files in [&[("a", 2 << 20), ("b", 2 << 20)][..], &[(&long_name, 0)]] {
            assert!(
                inspect(&gzip(&tar_of(files))[..], 3 << 20, Vec::new()).unwrap_err().message().contains("expands past")
            );
        }
    }

    #[test]
    fn fuzz_a_bad_upload_is_the_callers_fault() {
        sandlot_fuzz::fuzz(&[tar_of(&[("main.py", 5), ("data/file", 600)])], |bytes| {
            let verdict = inspect(&gzip(&sandlot_fuzz::with_tar_checksums(bytes))[..], 1 << 20, Vec::new());
            verdict.inspect_err(|error| assert!(error.kind().status() < 500, "{error}")).is_ok()
        });
    }
}
