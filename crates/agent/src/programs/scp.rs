//! The far end of `scp -O`: `scp -t TARGET` receives files, and `scp -f PATH…` sends them.
//!
//! The sender writes lines: `T` with times, `C` before a file's bytes, and `D` and `E` around a directory's entries.
//! The receiver answers each, and each file, with a zero byte. Either may write a one and a message in place of that.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, FileTimes, Permissions};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

const MAX_LINE_BYTES: u64 = 8192;
/// Links are followed, so a directory may hold itself.
const MAX_DEPTH: usize = 256;

struct Peer<I, O> {
    input: I,
    output: O,
    flags: Vec<u8>,
    /// How many files could not be copied. The rest still are.
    failures: usize,
}

pub fn serve(line: &OsStr, input: impl BufRead, output: impl Write) -> io::Result<()> {
    let (flags, paths) = expand(line)?;
    let mut peer = Peer { input, output, flags, failures: 0 };
    match &paths[..] {
        _ if peer.has(b'f') => {
            peer.is_accepted()?;
            paths.iter().try_for_each(|path| peer.send(path, 0))?;
        }
        [target] if peer.has(b'd') && !target.is_dir() => peer.report(target, &ErrorKind::NotADirectory.into())?,
        [target] => peer.receive(target, 0)?,
        _ => peer.report(Path::new("the target"), &io::Error::other("it must be one path"))?,
    }
    if peer.failures == 0 { Ok(()) } else { Err(io::Error::other(format!("scp: {} not copied", peer.failures))) }
}

/// The letters of the flags, and the paths. Clients count on a shell for quotes, `~` and patterns.
fn expand(line: &OsStr) -> io::Result<(Vec<u8>, Vec<PathBuf>)> {
    let mut script = OsString::from(r"printf '%s\0' ");
    script.push(line);
    let printed =
        Command::new("/bin/sh").arg("-c").arg(script).stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    let mut words = printed.stdout.strip_suffix(&[0]).unwrap_or_default().split(|byte| *byte == 0).peekable();
    let mut flags = Vec::new();
    while let Some(flag) = words.next_if(|word| word.starts_with(b"-")).filter(|flag| *flag != b"--") {
        flags.extend(flag);
    }
    Ok((flags, words.map(|word| OsStr::from_bytes(word).into()).collect()))
}

fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "scp: the client broke the protocol")
}

fn read_times(line: &[u8]) -> Option<FileTimes> {
    let words: Vec<_> = str::from_utf8(line).ok()?.split(' ').collect();
    let time = |index: usize| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(words.get(index)?.parse().ok()?));
    Some(FileTimes::new().set_modified(time(0)?).set_accessed(time(2)?))
}

/// The mode, size and name after a `C` or a `D`.
fn read_entry(line: &[u8]) -> Option<(u32, u64, &OsStr)> {
    let mut words = line.splitn(3, |byte| *byte == b' ');
    let mode = u32::from_str_radix(str::from_utf8(words.next()?).ok()?, 8).ok()?;
    let size = str::from_utf8(words.next()?).ok()?.parse().ok()?;
    let name = words.next().filter(|name| !name.is_empty() && *name != b".." && !name.contains(&b'/'))?;
    Some((mode & 0o7777, size, OsStr::from_bytes(name)))
}

impl<I: BufRead, O: Write> Peer<I, O> {
    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    /// Without its end. Empty at the end of the input.
    fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if line.pop().is_none_or(|last| last == b'\n') { Ok(line) } else { Err(garbled()) }
    }

    /// Reads the other side's answer. It shows the user its own complaints.
    fn is_accepted(&mut self) -> io::Result<bool> {
        let mut answer = [0];
        self.input.read_exact(&mut answer)?;
        match answer {
            [0] => Ok(true),
            [1] => self.line().map(|_| false),
            _ => Err(garbled()),
        }
    }

    fn report(&mut self, path: &Path, error: &io::Error) -> io::Result<()> {
        self.failures += 1;
        let message = format!("scp: {}: {error}", path.display()).replace('\n', " ");
        self.output.write_all(format!("\x01{message}\n").as_bytes())
    }

    fn answer(&mut self, path: &Path, outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Ok(()) => self.output.write_all(&[0]),
            Err(error) => self.report(path, &error),
        }
    }

    /// Returns at the end of the directory, or of the input.
    fn receive(&mut self, target: &Path, depth: usize) -> io::Result<()> {
        self.output.write_all(&[0])?;
        let mut times = None;
        loop {
            let line = self.line()?;
            match line.split_first() {
                None => return Ok(()),
                Some((b'E', _)) => return self.output.write_all(&[0]),
                // The client could not read one of its files, and has told its user.
                Some((1, _)) => {}
                Some((b'T', rest)) => {
                    times = Some(read_times(rest).ok_or_else(garbled)?);
                    self.output.write_all(&[0])?;
                }
                Some((kind @ (b'C' | b'D'), rest)) if depth < MAX_DEPTH => {
                    let (mode, size, name) = read_entry(rest).ok_or_else(garbled)?;
                    let path = if target.is_dir() { target.join(name) } else { target.to_owned() };
                    match kind {
                        b'C' => self.receive_file(&path, mode, size, times.take())?,
                        _ => self.receive_directory(&path, mode, times.take(), depth)?,
                    }
                }
                _ => return Err(garbled()),
            }
        }
    }

    fn receive_file(&mut self, path: &Path, mode: u32, size: u64, times: Option<FileTimes>) -> io::Result<()> {
        let mut file = match File::options().write(true).create(true).truncate(true).mode(mode).open(path) {
            Ok(file) => file,
            Err(error) => return self.report(path, &error),
        };
        self.output.write_all(&[0])?;
        let mut content = (&mut self.input).take(size);
        let written = io::copy(&mut content, &mut file);
        // After a failed write the rest of the file is still on its way.
        io::copy(&mut content, &mut io::sink())?;
        self.is_accepted()?;
        let outcome = written.and_then(|_| self.preserve(&file, mode, times));
        self.answer(path, outcome)
    }

    fn receive_directory(&mut self, path: &Path, mode: u32, times: Option<FileTimes>, depth: usize) -> io::Result<()> {
        if !path.is_dir()
            && let Err(error) = DirBuilder::new().mode(mode | 0o700).create(path)
        {
            return self.report(path, &error);
        }
        self.receive(path, depth + 1)?;
        // Its end has been answered, so a directory of another user's just keeps its mode and times.
        let _ = File::open(path).and_then(|directory| self.preserve(&directory, mode, times));
        Ok(())
    }

    fn preserve(&self, file: &File, mode: u32, times: Option<FileTimes>) -> io::Result<()> {
        if self.has(b'p') {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        times.map_or(Ok(()), |times| file.set_times(times))
    }

    fn offer(&mut self, line: &[u8]) -> io::Result<bool> {
        self.output.write_all(&[line, b"\n"].concat())?;
        self.is_accepted()
    }

    fn send(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        let name = path.file_name().unwrap_or(OsStr::new(".")).as_bytes();
        let opened = fs::metadata(path).and_then(|found| {
            if name.contains(&b'\n') {
                Err(io::Error::other("this protocol cannot carry a name with a line end"))
            } else if found.is_file() || found.is_dir() && self.has(b'r') && depth < MAX_DEPTH {
                Ok((File::open(path)?, found))
            } else {
                Err(io::Error::other("not a regular file"))
            }
        });
        let (file, found) = match opened {
            Ok(opened) => opened,
            Err(error) => return self.report(path, &error),
        };
        let times = format!("T{} 0 {} 0", found.mtime().max(0), found.atime().max(0));
        let (kind, size) = if found.is_dir() { ('D', 0) } else { ('C', found.len()) };
        let entry = [format!("{kind}{:04o} {size} ", found.mode() & 0o7777).as_bytes(), name].concat();
        if self.has(b'p') && !self.offer(times.as_bytes())? || !self.offer(&entry)? {
            return Ok(());
        }
        if found.is_dir() {
            match fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
                Ok(entries) => entries.iter().try_for_each(|entry| self.send(&entry.path(), depth + 1))?,
                Err(error) => self.report(path, &error)?,
            }
            return self.offer(b"E").map(drop);
        }
        let missing = size - io::copy(&mut file.take(size), &mut self.output)?;
        // The client counts on the size that it was told.
        io::copy(&mut io::repeat(0).take(missing), &mut self.output)?;
        self.answer(path, if missing == 0 { Ok(()) } else { Err(io::Error::other("it shrank during the copy")) })?;
        self.is_accepted().map(drop)
    }
}
