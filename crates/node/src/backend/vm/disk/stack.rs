//! A disk that is kept as layers, so that forks can share the ones that no longer change.
//!
//! A layer is a sparse file of the disk's size, `disk.1` to `disk.255`. Only the top one is written. The first byte
//! of `disk.map` is the top's number, and each further byte says which layer holds one block; 0 is for zeros.
//!
//! The files are the whole state. So the daemon and the [server](super::server), which may be of different releases,
//! need not talk, and a kill at any point leaves the files whole. These functions block, so call them off the async threads.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Result;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::host::files;

const MAP: &str = "disk.map";
const BLOCK: u64 = 4096;
const ZEROS: u8 = 0;
/// With more than this, the smallest are merged.
const MAX_LAYERS: usize = 64;
/// How much of the map is read at once.
const MAP_PIECE: u64 = 64 << 10;
/// Overwritten blocks of a layer that are not worth freeing.
const SLACK_BYTES: u64 = 4 << 20;

pub struct Stack {
    dir: PathBuf,
    map: File,
    pub bytes: u64,
}

impl Stack {
    pub fn is_in(dir: &Path) -> bool {
        dir.join(MAP).exists()
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let map = OpenOptions::new().read(true).write(true).open(dir.join(MAP))?;
        Ok(Self { dir: dir.to_owned(), bytes: map.metadata()?.len().saturating_sub(1) * BLOCK, map })
    }

    /// Makes a plain disk the one layer of a stack for `user`, with no copy. Repeat it if the disk has been written to.
    pub fn around(disk: &Path, dir: &Path, user: u32) -> Result<Self> {
        let disk_file = File::open(disk)?;
        let map = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(dir.join(MAP))?;
        map.set_len(1 + disk_file.metadata()?.len() / BLOCK)?;
        map.write_all_at(&[1], 0)?;
        chown(dir.join(MAP), Some(user), None)?;
        let stack = Self::open(dir)?;
        if !stack.path(1).exists() {
            fs::hard_link(disk, stack.path(1))?;
        }
        files::data_ranges(&disk_file).try_for_each(|range| stack.assign(&range?, 1))?;
        Ok(stack)
    }

    /// A stack for `user` in an empty directory, which shares this one's sealed layers.
    pub fn branch(&self, dir: &Path, user: u32) -> Result<Self> {
        self.link_into(dir)?;
        chown(dir.join(MAP), Some(user), None)?;
        let branch = Self::open(dir)?;
        branch.create_layer(branch.top()?, user).map(|()| branch)
    }

    /// Begins a new top for `user`, and puts all that is below it in `dir`. The disk must not be in use meanwhile.
    pub fn seal_into(self, dir: &Path, user: u32) -> Result<()> {
        self.map.lock()?;
        self.compact()?;
        let used = self.layers()?;
        let next = (1..=u8::MAX).find(|layer| !used.contains(layer)).ok_or(Errno::MFILE)?;
        self.create_layer(next, user)?;
        self.map.write_all_at(&[next], 0)?;
        for path in used.into_iter().map(|layer| self.path(layer)) {
            // Every server that shares it may read it, and none may write.
            chown(&path, Some(rustix::process::geteuid().as_raw()), None)?;
            fs::set_permissions(&path, Permissions::from_mode(0o644))?;
            // A VMM that only claims to have stopped may have a write under way, which would reach the children.
            if path.metadata()?.nlink() == 1 {
                files::wait_for_writers(&path)?;
            }
        }
        self.link_into(dir)
    }

    /// Writes the disk as one new sparse file.
    pub fn flatten(&self, to: &Path) -> Result<()> {
        let target = OpenOptions::new().write(true).create_new(true).mode(0o600).open(to)?;
        target.set_len(self.bytes)?;
        self.for_each_run(|range, layer| files::copy_range(&File::open(self.path(layer))?, &target, range))
    }

    /// Frees the overwritten and discarded blocks of the layers that are no longer shared. The disk may be in use.
    pub fn reclaim(self) -> Result<()> {
        self.map.try_lock()?;
        let mut own = self.sealed()?;
        own.retain(|layer| self.path(*layer).metadata().is_ok_and(|file| file.nlink() == 1));
        if own.is_empty() {
            return Ok(());
        }
        let live = self.live_bytes()?;
        for layer in own {
            if self.stored_bytes(layer)? > live[usize::from(layer)] + SLACK_BYTES {
                let (file, mut kept_until) = (self.writable(layer)?, 0);
                self.for_each_run(|range, holder| match holder == layer {
                    true => punch(&file, std::mem::replace(&mut kept_until, range.end)..range.start),
                    false => Ok(()),
                })?;
                punch(&file, kept_until..self.bytes)?;
            }
        }
        Ok(())
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let wanted = self.checked(offset, buffer.len() as u64)?;
        let blocks = blocks_of(&wanted);
        for (run, layer) in runs(blocks.start, &self.holders(&blocks)?) {
            let (start, end) = (run.start.max(wanted.start), run.end.min(wanted.end));
            let part = &mut buffer[(start - offset) as usize..(end - offset) as usize];
            match layer {
                ZEROS => part.fill(0),
                _ => File::open(self.path(layer))?.read_exact_at(part, start)?,
            }
        }
        Ok(())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let range = self.checked(offset, bytes.len() as u64)?;
        let top = self.top()?;
        let file = self.writable(top)?;
        // A block that is written in part keeps the rest of its contents.
        for edge in [range.start, range.end].into_iter().filter(|edge| edge % BLOCK != 0) {
            let (start, mut block) = (edge / BLOCK * BLOCK, [0; BLOCK as usize]);
            self.read(start, &mut block)?;
            file.write_all_at(&block, start)?;
        }
        file.write_all_at(bytes, offset)?;
        self.assign(&range, top)
    }

    /// The range reads as zeros afterwards.
    pub fn discard(&self, offset: u64, length: u64) -> Result<()> {
        let range = self.checked(offset, length)?;
        let start = range.start.next_multiple_of(BLOCK).min(range.end);
        let whole = start..(range.end / BLOCK * BLOCK).max(start);
        for edge in [range.start..whole.start, whole.end..range.end].into_iter().filter(|edge| !edge.is_empty()) {
            self.write(edge.start, &vec![0; (edge.end - edge.start) as usize])?;
        }
        if whole.is_empty() {
            return Ok(());
        }
        self.assign(&whole, ZEROS)?;
        punch(&self.writable(self.top()?)?, whole)
    }

    /// Moves into the top what is left of layers that are mostly overwritten, or too many.
    fn compact(&self) -> Result<()> {
        let (top, live) = (self.top()?, self.live_bytes()?);
        let mut sealed = self.sealed()?;
        sealed.sort_by_key(|layer| std::cmp::Reverse(live[usize::from(*layer)]));
        // What is copied stays if the fork then fails, so it must not fill the host's disk.
        let (mut merged, mut room) = (Vec::new(), files::available_bytes(&self.dir) / 4);
        for (rank, layer) in (1..).zip(sealed) {
            let live = live[usize::from(layer)];
            let is_wasteful = rank >= MAX_LAYERS || live == 0 || self.stored_bytes(layer)? > 2 * live + SLACK_BYTES;
            if is_wasteful && live <= room {
                room -= live;
                merged.push(layer);
            }
        }
        if merged.is_empty() {
            return Ok(());
        }
        let target = self.writable(top)?;
        self.for_each_run(|range, layer| {
            if merged.contains(&layer) {
                files::copy_range(&File::open(self.path(layer))?, &target, range.clone())?;
                self.assign(&range, top)?;
            }
            Ok(())
        })?;
        merged.into_iter().try_for_each(|layer| fs::remove_file(self.path(layer)))
    }

    fn link_into(&self, dir: &Path) -> Result<()> {
        for layer in self.sealed()? {
            files::link_or_copy(&self.path(layer), &dir.join(name(layer)))?;
        }
        files::copy_sparse(&self.dir.join(MAP), &dir.join(MAP))
    }

    fn create_layer(&self, layer: u8, user: u32) -> Result<()> {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.path(layer))?.set_len(self.bytes)?;
        chown(self.path(layer), Some(user), None)
    }

    fn path(&self, layer: u8) -> PathBuf {
        self.dir.join(name(layer))
    }

    fn writable(&self, layer: u8) -> Result<File> {
        OpenOptions::new().write(true).open(self.path(layer))
    }

    fn stored_bytes(&self, layer: u8) -> Result<u64> {
        Ok(self.path(layer).metadata()?.blocks() * 512)
    }

    fn top(&self) -> Result<u8> {
        let mut top = [0];
        self.map.read_exact_at(&mut top, 0).map(|()| top[0])
    }

    fn layers(&self) -> Result<Vec<u8>> {
        let entries = fs::read_dir(&self.dir)?.collect::<Result<Vec<_>>>()?;
        Ok(entries.iter().filter_map(|entry| number(entry.file_name().to_str()?)).collect())
    }

    fn sealed(&self) -> Result<Vec<u8>> {
        let top = self.top()?;
        Ok(self.layers()?.into_iter().filter(|layer| *layer != top).collect())
    }

    fn checked(&self, offset: u64, length: u64) -> Result<Range<u64>> {
        Ok(offset..offset.checked_add(length).filter(|end| *end <= self.bytes).ok_or(Errno::INVAL)?)
    }

    fn holders(&self, blocks: &Range<u64>) -> Result<Vec<u8>> {
        let mut holders = vec![0; (blocks.end - blocks.start) as usize];
        self.map.read_exact_at(&mut holders, 1 + blocks.start).map(|()| holders)
    }

    /// Records that `layer` holds every block that `range` touches.
    fn assign(&self, range: &Range<u64>, layer: u8) -> Result<()> {
        for piece in pieces(blocks_of(range)) {
            let mut holders = self.holders(&piece)?;
            // The map stays sparse when a guest discards what it never wrote.
            if holders.iter().any(|holder| *holder != layer) {
                holders.fill(layer);
                self.map.write_all_at(&holders, 1 + piece.start)?;
            }
        }
        Ok(())
    }

    /// Visits, in order, each range of the disk that one layer holds.
    fn for_each_run(&self, mut visit: impl FnMut(Range<u64>, u8) -> Result<()>) -> Result<()> {
        for range in files::data_ranges(&self.map) {
            let range = range?;
            for piece in pieces(range.start.saturating_sub(1)..range.end - 1) {
                let holders = self.holders(&piece)?;
                let mut held = runs(piece.start, &holders).filter(|(_, layer)| *layer != ZEROS);
                held.try_for_each(|(range, layer)| visit(range, layer))?;
            }
        }
        Ok(())
    }

    /// How much of the disk each layer holds, by its number.
    fn live_bytes(&self) -> Result<[u64; 256]> {
        let mut live = [0; 256];
        self.for_each_run(|range, layer| {
            live[usize::from(layer)] += range.end - range.start;
            Ok(())
        })?;
        Ok(live)
    }
}

fn name(layer: u8) -> String {
    format!("disk.{layer}")
}

fn number(name: &str) -> Option<u8> {
    name.strip_prefix("disk.")?.parse().ok()
}

pub fn is_layer(name: &str) -> bool {
    number(name).is_some()
}

fn blocks_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / BLOCK..bytes.end.div_ceil(BLOCK)
}

fn pieces(blocks: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    blocks.clone().step_by(MAP_PIECE as usize).map(move |start| start..blocks.end.min(start + MAP_PIECE))
}

/// The ranges of bytes that have one holder each.
fn runs(first_block: u64, holders: &[u8]) -> impl Iterator<Item = (Range<u64>, u8)> {
    holders.chunk_by(u8::eq).scan(first_block * BLOCK, |next, run| {
        let start = std::mem::replace(next, *next + run.len() as u64 * BLOCK);
        Some((start..*next, run[0]))
    })
}

fn punch(file: &File, range: Range<u64>) -> Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)?)
}

#[cfg(test)]
mod tests;
