//! An SFTP server, for `sftp`, `scp` and editors. It answers one request at a time, in order.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, Permissions, ReadDir};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{self as unix, DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::BufMut;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};

use super::sftp_wire::{Attributes, Fields, put_attributes, put_name, put_string};

const VERSION: u32 = 3;
/// OpenSSH's own limit, in both directions.
const MAX_PACKET_BYTES: usize = 256 << 10;
const MAX_DATA_BYTES: usize = MAX_PACKET_BYTES - 1024;
const MAX_HANDLES: usize = 512;
const NAMES_PER_REPLY: usize = 100;
const EXTENSIONS: [&str; 4] =
    ["posix-rename@openssh.com", "hardlink@openssh.com", "fsync@openssh.com", "limits@openssh.com"];

mod request {
    pub const INIT: u8 = 1;
    pub const OPEN: u8 = 3;
    pub const CLOSE: u8 = 4;
    pub const READ: u8 = 5;
    pub const WRITE: u8 = 6;
    pub const LSTAT: u8 = 7;
    pub const FSTAT: u8 = 8;
    pub const SETSTAT: u8 = 9;
    pub const FSETSTAT: u8 = 10;
    pub const OPENDIR: u8 = 11;
    pub const READDIR: u8 = 12;
    pub const REMOVE: u8 = 13;
    pub const MKDIR: u8 = 14;
    pub const RMDIR: u8 = 15;
    pub const REALPATH: u8 = 16;
    pub const STAT: u8 = 17;
    pub const RENAME: u8 = 18;
    pub const READLINK: u8 = 19;
    pub const SYMLINK: u8 = 20;
    pub const EXTENDED: u8 = 200;
}

mod reply {
    pub const VERSION: u8 = 2;
    pub const STATUS: u8 = 101;
    pub const HANDLE: u8 = 102;
    pub const DATA: u8 = 103;
    pub const NAME: u8 = 104;
    pub const ATTRS: u8 = 105;
    pub const EXTENDED: u8 = 201;
}

/// Its kind, and what follows the request's id.
type Reply = (u8, Vec<u8>);

enum Open {
    File(File),
    Directory(ReadDir),
}

#[derive(Default)]
struct Server {
    open: HashMap<Vec<u8>, Open>,
    opened: u64,
}

/// Returns when the input ends.
pub fn serve(mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let (mut server, mut request, mut length) = (Server::default(), Vec::new(), [0; 4]);
    loop {
        match input.read_exact(&mut length) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        }
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_PACKET_BYTES {
            return Err(io::Error::other(format!("an SFTP request is over {MAX_PACKET_BYTES} bytes")));
        }
        request.resize(length, 0);
        input.read_exact(&mut request)?;
        let mut fields = Fields(&request);
        let (id, (kind, body)) = match (fields.byte()?, fields.number()?) {
            // Here the version stands in the place of an id.
            (request::INIT, _) => (VERSION, version()),
            (kind, id) => (id, server.answer(kind, fields).unwrap_or_else(|error| failure(&error))),
        };
        let length = (1 + 4 + body.len()) as u32;
        output.write_all(&[&length.to_be_bytes()[..], &[kind], &id.to_be_bytes(), &body].concat())?;
    }
}

impl Server {
    fn answer(&mut self, kind: u8, mut fields: Fields) -> io::Result<Reply> {
        match kind {
            request::OPEN => {
                let (path, flags, mode) = (fields.path()?, fields.number()?, fields.attributes()?.mode);
                return self.add(|| open(path, flags, mode.unwrap_or(0o666)).map(Open::File));
            }
            request::OPENDIR => return self.add(|| fs::read_dir(fields.path()?).map(Open::Directory)),
            request::READ => return read(self.file(&mut fields)?, fields.offset()?, fields.number()?),
            request::READDIR => return self.list(&mut fields),
            request::STAT => return Ok(attributes(&fs::metadata(fields.path()?)?)),
            request::LSTAT => return Ok(attributes(&fs::symlink_metadata(fields.path()?)?)),
            request::FSTAT => return Ok(attributes(&self.file(&mut fields)?.metadata()?)),
            request::REALPATH => return Ok(name(&real_path(fields.path()?)?)),
            request::READLINK => return Ok(name(&fs::read_link(fields.path()?)?)),
            request::CLOSE => drop(self.open.remove(fields.string()?).ok_or_else(unknown_handle)?),
            request::WRITE => {
                let (file, offset) = (self.file(&mut fields)?, fields.offset()?);
                file.write_all_at(fields.string()?, offset)?;
            }
            request::SETSTAT => set_on_path(fields.path()?, &fields.attributes()?)?,
            request::FSETSTAT => set_on_file(self.file(&mut fields)?, &fields.attributes()?)?,
            request::REMOVE => fs::remove_file(fields.path()?)?,
            request::RMDIR => fs::remove_dir(fields.path()?)?,
            request::MKDIR => {
                let (path, mode) = (fields.path()?, fields.attributes()?.mode);
                DirBuilder::new().mode(mode.unwrap_or(0o777) & 0o7777).create(path)?;
            }
            request::RENAME => match (fields.path()?, fields.path()?) {
                (_, to) if to.symlink_metadata().is_ok() => return Err(ErrorKind::AlreadyExists.into()),
                (from, to) => fs::rename(from, to)?,
            },
            // OpenSSH sends the target first, against the draft, and other clients have followed it.
            request::SYMLINK => unix::symlink(fields.path()?, fields.path()?)?,
            request::EXTENDED => match fields.string()? {
                b"posix-rename@openssh.com" => fs::rename(fields.path()?, fields.path()?)?,
                b"hardlink@openssh.com" => fs::hard_link(fields.path()?, fields.path()?)?,
                b"fsync@openssh.com" => self.file(&mut fields)?.sync_all()?,
                b"limits@openssh.com" => {
                    let limits = [MAX_PACKET_BYTES, MAX_DATA_BYTES, MAX_DATA_BYTES, MAX_HANDLES];
                    return Ok((reply::EXTENDED, limits.map(|limit| (limit as u64).to_be_bytes()).concat()));
                }
                _ => return Err(ErrorKind::Unsupported.into()),
            },
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        Ok(status(0, "Success"))
    }

    fn add(&mut self, open: impl FnOnce() -> io::Result<Open>) -> io::Result<Reply> {
        if self.open.len() >= MAX_HANDLES {
            return Err(io::Error::other(format!("{MAX_HANDLES} files are open, which is the limit")));
        }
        self.opened += 1;
        let (handle, mut body) = (self.opened.to_be_bytes(), Vec::new());
        self.open.insert(handle.to_vec(), open()?);
        put_string(&mut body, handle);
        Ok((reply::HANDLE, body))
    }

    fn file(&self, fields: &mut Fields) -> io::Result<&File> {
        if let Some(Open::File(file)) = self.open.get(fields.string()?) { Ok(file) } else { Err(unknown_handle()) }
    }

    fn list(&mut self, fields: &mut Fields) -> io::Result<Reply> {
        let Some(Open::Directory(entries)) = self.open.get_mut(fields.string()?) else { return Err(unknown_handle()) };
        let entries = entries.take(NAMES_PER_REPLY).collect::<io::Result<Vec<_>>>()?;
        if entries.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut body = (entries.len() as u32).to_be_bytes().to_vec();
        entries.iter().for_each(|entry| put_name(&mut body, &entry.file_name(), entry.metadata().ok().as_ref()));
        Ok((reply::NAME, body))
    }
}

fn unknown_handle() -> io::Error {
    io::Error::other("the handle is not open, or is of another kind")
}

fn open(path: &Path, wanted: u32, mode: u32) -> io::Result<File> {
    let access = match wanted & 3 {
        3 => OFlags::RDWR,
        2 => OFlags::WRONLY,
        _ => OFlags::RDONLY,
    };
    let others = [(4, OFlags::APPEND), (8, OFlags::CREATE), (16, OFlags::TRUNC), (32, OFlags::EXCL)];
    let flags = others.into_iter().filter(|(bit, _)| wanted & bit != 0).fold(access, |all, (_, flag)| all | flag);
    Ok(rustix::fs::open(path, flags, Mode::from(mode & 0o7777))?.into())
}

fn read(file: &File, offset: u64, length: u32) -> io::Result<Reply> {
    let mut data = vec![0; (length as usize).min(MAX_DATA_BYTES)];
    let count = file.read_at(&mut data, offset)?;
    if count == 0 && length > 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut body = Vec::new();
    put_string(&mut body, &data[..count]);
    Ok((reply::DATA, body))
}

/// The last name need not exist: clients ask about a directory that they are about to make.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| match (std::path::absolute(path)?.parent(), path.file_name()) {
        (Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => Ok(fs::canonicalize(parent)?.join(name)),
        _ => Err(error),
    })
}

fn timestamps((accessed, changed): (u32, u32)) -> Timestamps {
    let time = |seconds: u32| Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    Timestamps { last_access: time(accessed), last_modification: time(changed) }
}

/// The owner comes last, here and in [`set_on_path`], because only root may change it.
fn set_on_file(file: &File, wanted: &Attributes) -> io::Result<()> {
    wanted.size.map_or(Ok(()), |size| file.set_len(size))?;
    wanted.mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode & 0o7777)))?;
    wanted.times.map_or(Ok(()), |times| rustix::fs::futimens(file, &timestamps(times)))?;
    wanted.owner.map_or(Ok(()), |(user, group)| unix::fchown(file, Some(user), Some(group)))
}

fn set_on_path(path: &Path, wanted: &Attributes) -> io::Result<()> {
    wanted.size.map_or(Ok(()), |size| File::options().write(true).open(path)?.set_len(size))?;
    wanted.mode.map_or(Ok(()), |mode| fs::set_permissions(path, Permissions::from_mode(mode & 0o7777)))?;
    wanted.times.map_or(Ok(()), |times| rustix::fs::utimensat(CWD, path, &timestamps(times), AtFlags::empty()))?;
    wanted.owner.map_or(Ok(()), |(user, group)| unix::chown(path, Some(user), Some(group)))
}

fn version() -> Reply {
    let mut body = Vec::new();
    for extension in EXTENSIONS {
        put_string(&mut body, extension);
        put_string(&mut body, "1");
    }
    (reply::VERSION, body)
}

fn attributes(file: &Metadata) -> Reply {
    let mut body = Vec::new();
    put_attributes(&mut body, file);
    (reply::ATTRS, body)
}

fn name(path: &Path) -> Reply {
    let mut body = 1u32.to_be_bytes().to_vec();
    put_name(&mut body, path.as_os_str(), None);
    (reply::NAME, body)
}

fn failure(error: &io::Error) -> Reply {
    let code = match error.kind() {
        ErrorKind::UnexpectedEof => 1,
        ErrorKind::NotFound | ErrorKind::NotADirectory => 2,
        ErrorKind::PermissionDenied => 3,
        ErrorKind::InvalidData => 5,
        ErrorKind::Unsupported => 8,
        _ => 4,
    };
    status(code, &error.to_string())
}

fn status(code: u32, message: &str) -> Reply {
    let mut body = Vec::new();
    body.put_u32(code);
    put_string(&mut body, message);
    put_string(&mut body, "en");
    (reply::STATUS, body)
}
