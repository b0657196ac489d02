//! The file that a runtime and its guest's kernel write their messages to.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

pub const FILE: &str = "console.log";
/// A small file system in a VM's slot, which [`FILE`] links into.
const VM_MOUNT: &str = "console";
const LIMIT: u64 = 1 << 20;
/// The most that is read, of a file that has passed the limit since it was last trimmed.
const MAX_READ_BYTES: u64 = 16 << 20;
const QUOTED_BYTES: usize = 2048;
/// How Go, Rust and Linux say that they are about to die. A stack dump follows.
const PANIC_MARKS: [&str; 4] = ["panic: ", "fatal error: ", " panicked at ", "Kernel panic - "];
/// Linux gives the cause before its mark, and Rust on the next line.
const LINES_BEFORE_PANIC: usize = 3;
const LINES_FROM_PANIC: usize = 2;

/// A VM's root can write to its console, also while no daemon is there to trim it. So it gets a size that it cannot
/// pass.
pub fn mount_for_vm(slot_dir: &Path) -> io::Result<()> {
    let (point, flags) = (slot_dir.join(VM_MOUNT), MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
    fs::create_dir(&point)?;
    mount("console", &point, "tmpfs", flags, c"size=2m,mode=700")?;
    std::os::unix::fs::symlink(Path::new(VM_MOUNT).join(FILE), slot_dir.join(FILE))
}

/// Undoes [`mount_for_vm`], however far that got.
pub fn unmount_for_vm(slot_dir: &Path) -> io::Result<()> {
    match unmount(slot_dir.join(VM_MOUNT), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::NOENT | Errno::INVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// What best tells why the runtime ended: the lines around its panic, or else the last ones.
pub fn read_excerpt(path: &Path) -> String {
    let mut bytes = Vec::new();
    // A console that cannot be read has nothing to add to the error that quotes it.
    let _ = File::open(path).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes));
    excerpt(&String::from_utf8_lossy(&bytes))
}

/// Cuts a file that has passed the limit back to the lines that would be quoted.
pub fn trim(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.len() <= LIMIT {
        return Ok(());
    }
    let kept = read_excerpt(path);
    writeln!(OpenOptions::new().write(true).truncate(true).open(path)?, "{kept}")
}

fn excerpt(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let Some(panic) = lines.iter().position(|line| PANIC_MARKS.iter().any(|mark| line.contains(mark))) else {
        return end(text, QUOTED_BYTES).trim().to_owned();
    };
    let before = lines[panic.saturating_sub(LINES_BEFORE_PANIC)..panic].join("\n");
    let from = lines[panic..lines.len().min(panic + LINES_FROM_PANIC)].join("\n");
    let from = &from[..from.floor_char_boundary(QUOTED_BYTES / 2)];
    format!("{}\n{from}", end(&before, QUOTED_BYTES / 2)).trim().to_owned()
}

fn end(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_quoted_and_not_the_stack_dump_after_it_even_after_a_trim() {
        let console = tempfile::NamedTempFile::new().unwrap();
        let dump = "goroutine 7 [select]:\nruntime.gopark()\n".repeat(30_000);
        fs::write(&console, format!("{}panic: out of fds\n\n{dump}", "é".repeat(5000) + "\n")).unwrap();

        let quoted = read_excerpt(console.path());
        assert!(quoted.ends_with("é\npanic: out of fds") && quoted.len() <= QUOTED_BYTES, "{quoted}");
        trim(console.path()).unwrap();
        assert_eq!(fs::read_to_string(&console).unwrap(), quoted + "\n");
    }

    #[test]
    fn without_a_panic_the_end_is_quoted() {
        let quoted = excerpt(&("starting\n".repeat(1000) + "no such device\n"));
        assert!(quoted.ends_with("starting\nno such device") && quoted.len() <= QUOTED_BYTES, "{quoted}");
    }
}
