//! Applies tar archives to a tree, by the OCI rules for layers.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, BufReader, Read};

use tar::EntryType;

use super::{Attributes, Content, Inode, InodeId, MAX_PATH_BYTES, MAX_TEXT_BYTES, ROOT, Tree, shown, split};
use crate::{Error, Result};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// What a guest writes in place of whiteouts where it did not know what a directory held: the names that stay, each
/// ended by a NUL. It is part of the agent's protocol.
const KEEP_LIST: &[u8] = b".wh..wh..keep";
/// The tar reader holds long names and PAX records in memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// For xz; zstd's own default is the same.
const MAX_DECODER_BYTES: u64 = 128 << 20;
const TAR_BLOCK: u64 = 512;
const BUFFER_BYTES: usize = 128 << 10;

/// Undoes gzip, zstd, xz or bzip2, going by the first bytes: media types are often wrong.
pub(crate) fn decompressed<'a>(mut reader: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    reader.by_ref().take(10).read_to_end(&mut magic).map_err(corrupt)?;
    let whole = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic.clone()).chain(reader));
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole).map_err(corrupt)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let stream = liblzma::stream::Stream::new_stream_decoder(MAX_DECODER_BYTES, liblzma::stream::CONCATENATED);
            Box::new(liblzma::bufread::XzDecoder::new_stream(whole, stream.map_err(|cause| corrupt(cause.into()))?))
        }
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, 0x53, 0x59] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(whole))
        }
        _ => Box::new(whole),
    })
}

fn corrupt(cause: io::Error) -> Error {
    Error::Invalid(format!("corrupt, or not a tar archive ({})", cause.to_string().escape_debug()))
}

/// Fails once more than `allowance` has been read, and notes the end of its input.
struct Metered<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
    ended: &'a Cell<bool>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.ended.set(count == 0);
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is larger than 1 MiB"))?);
        Ok(count)
    }
}

/// How an archive's entries meet what the tree has.
enum Rules {
    Layer,
    /// A layer that may have a [`KEEP_LIST`].
    Step,
    Plain,
    /// A file that is there already stays. Each does so once, or names that are no longer linked would still be.
    Replace {
        kept: HashSet<InodeId>,
    },
}

impl Tree {
    /// Applies a layer, compressed or not. Its whiteouts remove what earlier layers left.
    pub fn apply_layer(&mut self, reader: impl Read) -> Result<()> {
        self.layer += 1;
        self.read_archive(reader, Rules::Layer)
    }

    /// The same for the layer of a `RUN`.
    pub fn apply_step(&mut self, reader: impl Read) -> Result<()> {
        self.layer += 1;
        self.read_archive(reader, Rules::Step)
    }

    /// Adds the files of a plain archive, in which no name is special.
    pub fn add_archive(&mut self, reader: impl Read) -> Result<()> {
        self.read_archive(reader, Rules::Plain)
    }

    /// Makes the tree that of a plain archive which lists every directory, with as few changes as will do.
    pub fn replace_with_archive(&mut self, reader: impl Read) -> Result<()> {
        self.layer += 1;
        self.read_archive(reader, Rules::Replace { kept: HashSet::new() })?;
        self.white_out(ROOT, None);
        Ok(())
    }

    fn read_archive(&mut self, reader: impl Read, mut rules: Rules) -> Result<()> {
        let (allowance, ended) = (Cell::new(0), Cell::new(false));
        let reader = BufReader::with_capacity(BUFFER_BYTES, decompressed(reader)?);
        let mut archive = tar::Archive::new(Metered { reader, allowance: &allowance, ended: &ended });
        let mut entries = archive.entries().map_err(corrupt)?;
        let mut padding = 0;
        loop {
            allowance.set(MAX_HEADER_BYTES);
            let mut entry = match entries.next() {
                None => return Ok(()),
                Some(Ok(entry)) => entry,
                // Some image tools stop right after the last file's data, and Docker accepts that.
                Some(Err(_)) if ended.get() && MAX_HEADER_BYTES - allowance.get() < padding => return Ok(()),
                Some(Err(cause)) => return Err(corrupt(cause)),
            };
            allowance.set(u64::MAX);
            padding = entry.size().wrapping_neg() % TAR_BLOCK;
            let path = entry.path_bytes().into_owned();
            self.apply_entry(&path, &mut entry, &mut rules).map_err(|error| error.about(shown(&path)))?;
        }
    }

    fn apply_entry(&mut self, path: &[u8], entry: &mut tar::Entry<impl Read>, rules: &mut Rules) -> Result<()> {
        let kind = entry.header().entry_type();
        if path.len() > MAX_PATH_BYTES {
            return Err(Error::Invalid(format!("the path is longer than {MAX_PATH_BYTES} bytes")));
        }
        if kind.is_pax_global_extensions() {
            return self.count(0);
        }
        let Some((parent, name)) = split(path) else {
            if kind.is_dir() {
                self.set_attributes(ROOT, attributes(entry)?);
            }
            return self.count(0);
        };
        if matches!(rules, Rules::Step) && name == KEEP_LIST {
            return self.keep_only(&parent, entry);
        }
        if matches!(rules, Rules::Layer | Rules::Step)
            && let Some(hidden) = name.strip_prefix(WHITEOUT)
        {
            if let Some(directory) = self.find(&parent) {
                self.white_out(directory, (name != OPAQUE).then_some(hidden));
            }
            return self.count(0);
        }
        let attributes = attributes(entry)?;
        let directory = self.make_directories(&parent, Attributes::of_root(0o755))?;
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let content = match kind {
            EntryType::Link => return self.link(directory, name, self.link_target(&target)?),
            EntryType::Directory => Inode::directory(attributes).content,
            EntryType::Regular if path.ends_with(b"/") => Inode::directory(attributes).content,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let size = entry.size();
                self.keep(entry, size)?
            }
            EntryType::Symlink => Content::Symlink(target.into()),
            EntryType::Fifo => Content::Special { kind: libc::S_IFIFO as u16, device: 0 },
            EntryType::Char => Content::Special { kind: libc::S_IFCHR as u16, device: device(entry.header())? },
            EntryType::Block => Content::Special { kind: libc::S_IFBLK as u16, device: device(entry.header())? },
            other => return Err(Error::Invalid(format!("unknown entry type {:?}", other.as_byte() as char))),
        };
        let inode = Inode { attributes, content };
        if let Rules::Replace { kept } = rules
            && let Some(old) = self.child(directory, name)
            && is_same_file(self.inode(old), &inode)?
            && kept.insert(old)
        {
            self.touch(directory, name, old);
            return if let Content::File(data) = &inode.content { self.spool.undo(data) } else { Ok(()) };
        }
        self.add(directory, name, inode).map(drop)
    }

    fn keep_only(&mut self, directory: &[u8], list: &mut tar::Entry<impl Read>) -> Result<()> {
        if list.size() > MAX_TEXT_BYTES as u64 {
            return Err(Error::TooLarge(format!("more than the limit of {} MiB of names", MAX_TEXT_BYTES >> 20)));
        }
        // The list counts as data, or a small archive could unpack to endless ones.
        self.count_bytes(list.size())?;
        let mut names = Vec::new();
        list.read_to_end(&mut names).map_err(corrupt)?;
        if let Some(entries) = self.find(directory).and_then(|directory| self.entries_mut(directory)) {
            let kept = names.split(|&byte| byte == 0).filter_map(|name| entries.remove_entry(name)).collect();
            *entries = kept;
        }
        Ok(())
    }

    fn link_target(&self, target: &[u8]) -> Result<InodeId> {
        split(target)
            .and_then(|(parent, name)| self.child(self.find(&parent)?, name))
            .filter(|&found| !self.inode(found).is_directory())
            .ok_or_else(|| Error::Invalid(format!("a hard link to {}, which is not a file", shown(target))))
    }

    /// Removes what earlier layers put under one name of a directory, or under all.
    fn white_out(&mut self, directory: InodeId, name: Option<&[u8]>) {
        let layer = self.layer;
        let Some(entries) = self.entries_mut(directory) else { return };
        let mut pending = match name.map(|name| (name, entries.get(name).copied())) {
            None => vec![directory],
            Some((_, Some(link))) if link.layer == layer => vec![link.inode],
            Some((name, _)) => return self.remove(directory, name),
        };
        while let Some(directory) = pending.pop() {
            if let Some(entries) = self.entries_mut(directory) {
                entries.retain(|_, link| link.layer == layer);
                pending.extend(entries.values().map(|link| link.inode));
            }
        }
    }
}

/// A guest's archive has whole seconds, and the image has no modes for symbolic links.
fn is_same_file(old: &Inode, new: &Inode) -> Result<bool> {
    let rough = |inode: &Inode| (inode.attributes.uid, inode.attributes.gid, inode.attributes.seconds);
    match (&old.content, &new.content) {
        _ if rough(old) != rough(new) => Ok(false),
        (Content::Symlink(old), Content::Symlink(new)) => Ok(old == new),
        (Content::File(data), Content::File(other)) if old.attributes.mode == new.attributes.mode => {
            data.has_same_bytes(other)
        }
        _ => Ok(false),
    }
}

fn attributes(entry: &mut tar::Entry<impl Read>) -> Result<Attributes> {
    let header = entry.header();
    // Some writers leave numbers blank, which means 0.
    let owner = |number: io::Result<u64>| {
        u32::try_from(number.unwrap_or(0)).map_err(|_| Error::Invalid("the owner is out of range".into()))
    };
    let mut attributes = Attributes {
        mode: (header.mode().unwrap_or(0) & 0o7777) as u16,
        uid: owner(header.uid())?,
        gid: owner(header.gid())?,
        seconds: header.mtime().unwrap_or(0),
        nanoseconds: 0,
    };
    for record in entry.pax_extensions().map_err(corrupt)?.into_iter().flatten().flatten() {
        if record.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(Error::Invalid("PAX sparse files are not supported".into()));
        }
        if record.key_bytes() == b"mtime"
            && let Some(time) = record.value().ok().and_then(pax_time)
        {
            (attributes.seconds, attributes.nanoseconds) = time;
        }
    }
    Ok(attributes)
}

fn pax_time(text: &str) -> Option<(u64, u32)> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some((seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?))
}

fn device(header: &tar::Header) -> Result<u32> {
    let major = header.device_major().map_err(corrupt)?.unwrap_or(0);
    let minor = header.device_minor().map_err(corrupt)?.unwrap_or(0);
    Ok((minor & 0xff) | ((major & 0xfff) << 8) | ((minor & 0xf_ff00) << 12))
}
