//! Writing the pages that a guest has changed over a copy of the memory file that it started from.
//!
//! The cost follows the pages written, not the guest's size, and zeroed pages become holes.
//! These functions block, so call them off the async threads.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::FallocateFlags;

use crate::host::files::data_ranges;

pub const PAGE: u64 = 4096;
/// The most that is moved at once.
const CHUNK: usize = 1 << 20;
/// Zeros become holes in pieces of this size. Smaller holes would cost more to copy than they save.
const HOLE: usize = 64 << 10;
static ZEROS: [u8; HOLE] = [0; HOLE];

/// Copies the pages that process `pid` has written in its private mapping of `base`. The process
/// must not be writing to them.
pub fn merge_private_pages(pid: u32, base: &Path, into: &Path) -> io::Result<()> {
    let process = Path::new("/proc").join(pid.to_string());
    let page_map = File::open(process.join("pagemap"))?;
    let source = File::open(process.join("mem"))?;
    let mut target = Target::open(into)?;
    let mappings = mappings_of(&fs::read(process.join("maps"))?, base)?;
    if mappings.iter().map(|mapping| mapping.length).sum::<u64>() != target.length {
        return Err(io::Error::other("the VMM does not map its memory file whole"));
    }
    for mapping in mappings {
        for run in private_runs(&page_map, &mapping)? {
            target.copy(&source, mapping.address + run.start, mapping.offset + run.start..mapping.offset + run.end)?;
        }
    }
    Ok(())
}

/// Copies every part of `changes` that is not a hole.
pub fn merge_sparse_file(changes: &Path, into: &Path) -> io::Result<()> {
    let source = File::open(changes)?;
    let mut target = Target::open(into)?;
    data_ranges(&source).try_for_each(|range| range.and_then(|range| target.copy(&source, range.start, range)))
}

struct Mapping {
    address: u64,
    length: u64,
    /// In the file.
    offset: u64,
}

/// Matches by name and inode, because the process has another root and some file systems report
/// another device here than to `stat`.
fn mappings_of(maps: &[u8], file: &Path) -> io::Result<Vec<Mapping>> {
    let inode = file.metadata()?.ino().to_string();
    let name = format!("/{}", file.file_name().unwrap_or_default().display());
    let number = |text| u64::from_str_radix(text, 16).ok();
    let maps = String::from_utf8_lossy(maps);
    let mappings = maps.lines().filter(|line| line.ends_with(&name)).filter_map(|line| {
        let [addresses, _access, offset, _device, found, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = addresses.split_once('-').filter(|_| found == inode)?;
        Some(Mapping { address: number(start)?, length: number(end)? - number(start)?, offset: number(offset)? })
    });
    Ok(mappings.collect())
}

/// The byte ranges of a mapping whose pages are the process's own copies, in memory or in swap.
fn private_runs(page_map: &File, mapping: &Mapping) -> io::Result<Vec<Range<u64>>> {
    // Each page has an entry of 8 bytes; these are bits of its last one.
    const ENTRY: usize = 8;
    const PRESENT_OR_SWAPPED: u8 = 0b1100_0000;
    const OF_FILE: u8 = 0b0010_0000;

    let mut runs: Vec<Range<u64>> = Vec::new();
    let mut entries = vec![0; HOLE];
    let pages = mapping.length / PAGE;
    for first in (0..pages).step_by(HOLE / ENTRY) {
        let entries = &mut entries[..HOLE.min((pages - first) as usize * ENTRY)];
        page_map.read_exact_at(entries, (mapping.address / PAGE + first) * ENTRY as u64)?;
        if is_zero(entries) {
            continue;
        }
        for (page, entry) in (first..).zip(entries.chunks_exact(ENTRY)) {
            if entry[ENTRY - 1] & PRESENT_OR_SWAPPED != 0 && entry[ENTRY - 1] & OF_FILE == 0 {
                match runs.last_mut() {
                    Some(run) if run.end == page * PAGE => run.end += PAGE,
                    _ => runs.push(page * PAGE..(page + 1) * PAGE),
                }
            }
        }
    }
    Ok(runs)
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes == &ZEROS[..bytes.len()]
}

struct Target {
    file: File,
    length: u64,
    buffer: Vec<u8>,
}

impl Target {
    fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).open(path)?;
        Ok(Self { length: file.metadata()?.len(), file, buffer: vec![0; CHUNK] })
    }

    /// Fills `range` from `source` at `from`. The VMM chose the range, so it may not grow the file.
    fn copy(&mut self, source: &File, from: u64, range: Range<u64>) -> io::Result<()> {
        if range.end > self.length {
            return Err(io::Error::other("the VMM saved more memory than the guest has"));
        }
        for start in range.clone().step_by(CHUNK) {
            let chunk = &mut self.buffer[..CHUNK.min((range.end - start) as usize)];
            source.read_exact_at(chunk, from + (start - range.start))?;
            for (at, piece) in (start..).step_by(HOLE).zip(chunk.chunks(HOLE)) {
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let punch = || rustix::fs::fallocate(&self.file, hole, at, HOLE as u64).is_ok();
                if !(piece.len() == HOLE && is_zero(piece) && punch()) {
                    self.file.write_all_at(piece, at)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, ProtFlags};

    use super::*;
    use crate::host::files::copy_sparse;

    const LENGTH: usize = 64 << 20;

    /// A base with data in its first two MiB, and a copy of it to merge into.
    fn base_and_copy(dir: &Path) -> (std::path::PathBuf, std::path::PathBuf) {
        let (base, copy) = (dir.join("base"), dir.join("copy"));
        let file = File::create(&base).unwrap();
        file.set_len(LENGTH as u64).unwrap();
        file.write_all_at(&vec![7; 2 << 20], 0).unwrap();
        copy_sparse(&base, &copy).unwrap();
        (base, copy)
    }

    #[test]
    fn a_private_mapping_is_saved_exactly_and_only_its_data_takes_space() {
        let dir = tempfile::tempdir().unwrap();
        let (base, copy) = base_and_copy(dir.path());
        let (access, file) = (ProtFlags::READ | ProtFlags::WRITE, File::open(&base).unwrap());
        // SAFETY: a new mapping of that length, which nothing else uses and which is never unmapped.
        let mapped = unsafe {
            let address = rustix::mm::mmap(std::ptr::null_mut(), LENGTH, access, MapFlags::PRIVATE, file, 0).unwrap();
            std::slice::from_raw_parts_mut(address.cast::<u8>(), LENGTH)
        };
        mapped[5] = 1;
        mapped[1 << 20..20 << 20].fill(0);
        mapped[LENGTH - 5000..].fill(9);
        let expected = mapped.to_vec();

        merge_private_pages(std::process::id(), &base, &copy).unwrap();

        assert!(fs::read(&copy).unwrap() == expected);
        assert!(copy.metadata().unwrap().blocks() * 512 < 8 << 20);
    }

    #[test]
    fn a_process_that_does_not_map_the_file_is_an_error_and_not_an_empty_snapshot() {
        let dir = tempfile::tempdir().unwrap();
        let (base, copy) = base_and_copy(dir.path());
        assert!(merge_private_pages(std::process::id(), &base, &copy).is_err());
    }

    #[test]
    fn written_zeros_replace_the_base_while_holes_keep_it() {
        let dir = tempfile::tempdir().unwrap();
        let (base, copy) = base_and_copy(dir.path());
        let changes = File::create(dir.path().join("changes")).unwrap();
        let mut expected = fs::read(base).unwrap();
        for (at, length, value) in [(4096, 4096, 0), (1 << 20, 1 << 18, 0), (40 << 20, 8192, 3)] {
            changes.write_all_at(&vec![value; length], at as u64).unwrap();
            expected[at..at + length].fill(value);
        }

        merge_sparse_file(&dir.path().join("changes"), &copy).unwrap();
        assert!(fs::read(&copy).unwrap() == expected);

        changes.write_all_at(b"beyond", LENGTH as u64).unwrap();
        assert!(merge_sparse_file(&dir.path().join("changes"), &copy).is_err());
        assert_eq!(copy.metadata().unwrap().len(), LENGTH as u64);
    }
}
