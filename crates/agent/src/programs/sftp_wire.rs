//! The fields of SFTP's packets, in version 3 (draft-ietf-secsh-filexfer-02), which is the one that OpenSSH speaks.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::{Buf, BufMut};

const HAS_SIZE: u32 = 1;
const HAS_OWNER: u32 = 2;
const HAS_MODE: u32 = 4;
const HAS_TIMES: u32 = 8;

/// What is left of a request.
pub struct Fields<'a>(pub &'a [u8]);

/// Those that a client wants set.
pub struct Attributes {
    pub size: Option<u64>,
    /// User, then group.
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// Of the last access, then of the last change, in seconds.
    pub times: Option<(u32, u32)>,
}

fn cut_short<E>(_: E) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the request is cut short")
}

impl<'a> Fields<'a> {
    pub fn byte(&mut self) -> io::Result<u8> {
        self.0.try_get_u8().map_err(cut_short)
    }

    pub fn number(&mut self) -> io::Result<u32> {
        self.0.try_get_u32().map_err(cut_short)
    }

    pub fn offset(&mut self) -> io::Result<u64> {
        self.0.try_get_u64().map_err(cut_short)
    }

    pub fn string(&mut self) -> io::Result<&'a [u8]> {
        let length = self.number()? as usize;
        self.0.split_off(..length).ok_or_else(|| cut_short(()))
    }

    /// An empty one is the working directory.
    pub fn path(&mut self) -> io::Result<&'a Path> {
        let bytes = self.string()?;
        Ok(Path::new(OsStr::from_bytes(if bytes.is_empty() { b"." } else { bytes })))
    }

    /// They end every request that has them, so extended attributes are left unread.
    pub fn attributes(&mut self) -> io::Result<Attributes> {
        let flags = self.number()?;
        let has = |flag| flags & flag != 0;
        Ok(Attributes {
            size: has(HAS_SIZE).then(|| self.offset()).transpose()?,
            owner: has(HAS_OWNER).then(|| self.pair()).transpose()?,
            mode: has(HAS_MODE).then(|| self.number()).transpose()?,
            times: has(HAS_TIMES).then(|| self.pair()).transpose()?,
        })
    }

    fn pair(&mut self) -> io::Result<(u32, u32)> {
        Ok((self.number()?, self.number()?))
    }
}

pub fn put_string(packet: &mut Vec<u8>, bytes: impl AsRef<[u8]>) {
    packet.put_u32(bytes.as_ref().len() as u32);
    packet.put_slice(bytes.as_ref());
}

pub fn put_attributes(packet: &mut Vec<u8>, file: &Metadata) {
    packet.put_u32(HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES);
    packet.put_u64(file.len());
    let seconds = |time: i64| time.clamp(0, u32::MAX.into()) as u32;
    for number in [file.uid(), file.gid(), file.mode(), seconds(file.atime()), seconds(file.mtime())] {
        packet.put_u32(number);
    }
}

/// One entry of a reply that lists names.
pub fn put_name(packet: &mut Vec<u8>, name: &OsStr, file: Option<&Metadata>) {
    put_string(packet, name.as_bytes());
    put_string(packet, [file.map(columns).unwrap_or_default().as_bytes(), name.as_bytes()].concat());
    match file {
        Some(file) => put_attributes(packet, file),
        None => packet.put_u32(0),
    }
}

/// What `ls -ln` shows before a name. Clients print it as it is, and some read the kind of file from it.
fn columns(file: &Metadata) -> String {
    const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    // By the four bits of the mode that tell the kind.
    let kind = char::from(b"?pc?d?b?-?l?s???"[(file.mode() >> 12 & 15) as usize]);
    let bit = |(place, letter): (usize, char)| if file.mode() & (0o400_u32 >> place) != 0 { letter } else { '-' };
    let rights: String = "rwxrwxrwx".chars().enumerate().map(bit).collect();
    // SAFETY: `tm` is integers and one pointer, which may be null. `gmtime_r` reads and writes only its arguments.
    let date = unsafe {
        let mut date: libc::tm = std::mem::zeroed();
        libc::gmtime_r(&file.mtime(), &raw mut date);
        date
    };
    let (month, day, year) = (MONTHS[date.tm_mon as usize % 12], date.tm_mday, i64::from(date.tm_year) + 1900);
    let (links, user, group, size) = (file.nlink(), file.uid(), file.gid(), file.len());
    format!("{kind}{rights} {links:>3} {user:<8} {group:<8} {size:>8} {month} {day:>2} {year:>5} ")
}
