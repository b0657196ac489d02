//! Turns the agent's tar of a directory into a dump: a tar.gz whose members are named `./x`, as Klavis's are.
//!
//! The tar crate drops a leading `./` from every path that it is given, so names are written as bytes.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Archive, Builder, EntryType, Header};

/// Far above what Linux allows a path.
const MAX_NAME_BYTES: u64 = 64 << 10;

/// Fails with `FileTooLarge` once `room` is used up.
struct Limited<W> {
    inner: W,
    room: u64,
}

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Returns the dump's size. It fails with `FileTooLarge` past `max_bytes`, or `max_expanded_bytes` before compression.
pub(super) fn write(tar: impl Read, out: impl Write, max_bytes: u64, max_expanded_bytes: u64) -> io::Result<u64> {
    let compressed = GzEncoder::new(Limited { inner: out, room: max_bytes }, Compression::fast());
    let mut dump = Builder::new(Limited { inner: compressed, room: max_expanded_bytes });
    let (mut archive, mut long_name) = (Archive::new(tar), None);
    // Raw, because the reader would otherwise hold a long name in memory whatever size the guest gave it.
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        let mut header = entry.header().clone();
        match header.entry_type() {
            EntryType::GNULongName if entry.size() > MAX_NAME_BYTES => return Err(io::ErrorKind::FileTooLarge.into()),
            EntryType::GNULongName => drop(entry.read_to_end(long_name.insert(Vec::new()))?),
            EntryType::GNULongLink => dump.append(&header, entry)?,
            _ => {
                let name = long_name.take().unwrap_or_else(|| header.path_bytes().into_owned());
                set_name(&mut dump, &mut header, name.strip_suffix(b"\0").unwrap_or(&name))?;
                dump.append(&header, entry)?;
            }
        }
    }
    // A failure in the guest shows at the end of its stream.
    io::copy(&mut archive.into_inner().take(MAX_NAME_BYTES), &mut io::sink())?;
    let mut out = dump.into_inner()?.inner.finish()?;
    out.flush()?;
    Ok(max_bytes - out.room)
}

/// A name that the header cannot hold goes into an entry before it.
fn set_name(dump: &mut Builder<impl Write>, header: &mut Header, name: &[u8]) -> io::Result<()> {
    let name = if name == b"." || name.starts_with(b"./") { name.to_vec() } else { [b"./", name].concat() };
    if !fill_name(header, &name) {
        let mut long = Header::new_gnu();
        long.set_entry_type(EntryType::GNULongName);
        long.set_size(name.len() as u64 + 1);
        fill_name(&mut long, b"././@LongLink");
        dump.append(&long, name.chain(&b"\0"[..]))?;
    }
    Ok(())
}

/// Returns whether all of the name fits.
fn fill_name(header: &mut Header, name: &[u8]) -> bool {
    let field = &mut header.as_old_mut().name;
    let length = name.len().min(field.len());
    field.fill(0);
    field[..length].copy_from_slice(&name[..length]);
    header.set_cksum();
    length == name.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tar_of(names: &[String]) -> Vec<u8> {
        let mut builder = Builder::new(Vec::new());
        for name in names {
            let mut header = Header::new_gnu();
            header.set_size(name.len() as u64);
            builder.append_data(&mut header, name, name.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn names_of_any_length_gain_the_prefix_and_keep_their_contents() {
        let names = [1, 98, 99, 100, 101, 3000].map(|length| "n".repeat(length));
        let mut dump = Vec::new();
        assert_eq!(write(&tar_of(&names)[..], &mut dump, 1 << 20, 1 << 20).unwrap(), dump.len() as u64);
        let mut archive = Archive::new(flate2::read::GzDecoder::new(&dump[..]));
        let read = |entry: io::Result<tar::Entry<'_, _>>| {
            let entry = entry.unwrap();
            (String::from_utf8(entry.path_bytes().into()).unwrap(), io::read_to_string(entry).unwrap())
        };
        let found: Vec<_> = archive.entries().unwrap().map(read).collect();
        assert_eq!(found, names.map(|name| (format!("./{name}"), name)));
    }

    #[test]
    fn each_limit_holds() {
        for (length, max_bytes, max_expanded_bytes) in
            [(9, 20, 1 << 20), (9, 1 << 20, 999), (1 << 17, 1 << 20, 1 << 20)]
        {
            let written = write(&tar_of(&["n".repeat(length)])[..], io::sink(), max_bytes, max_expanded_bytes);
            assert_eq!(written.unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        }
    }
}
