//! Turns the errors of system calls into failures that name their subject.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use rustix::io::Errno;
use sandlot_protocol::{Cause, Failure, FailureKind};

pub type Result<T> = std::result::Result<T, Failure>;

pub trait About<T> {
    /// `subject` is a path, or what was being done.
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> About<T> for std::result::Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| failure(subject, &error.into()))
    }
}

pub fn failure(subject: impl Display, error: &io::Error) -> Failure {
    let errno = Errno::from_io_error(error);
    let kind = match error.kind() {
        ErrorKind::NotFound => FailureKind::NotFound,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => FailureKind::Forbidden,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => FailureKind::DiskFull,
        ErrorKind::FileTooLarge => FailureKind::TooLarge,
        ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => FailureKind::Conflict,
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => FailureKind::Conflict,
        ErrorKind::OutOfMemory => FailureKind::Busy,
        _ if matches!(errno, Some(Errno::MFILE | Errno::NFILE)) => FailureKind::Busy,
        _ if errno == Some(Errno::IO) => FailureKind::Internal,
        _ => FailureKind::Invalid,
    };
    let text = error.to_string();
    let cause = text.split(" (os error ").next().unwrap_or(&text);
    Failure { cause: cause_of(error), ..Failure::new(kind, format!("{subject}: {cause}")) }
}

fn cause_of(error: &io::Error) -> Option<Cause> {
    Some(match error.kind() {
        ErrorKind::NotFound => Cause::FileNotFound,
        ErrorKind::AlreadyExists => Cause::FileExists,
        ErrorKind::IsADirectory => Cause::IsADirectory,
        ErrorKind::NotADirectory => Cause::NotADirectory,
        ErrorKind::DirectoryNotEmpty => Cause::DirectoryNotEmpty,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Cause::PermissionDenied,
        _ => return None,
    })
}

/// Runs work that may block. It goes on to its end even if the future is dropped.
pub fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|panic| Err(Failure::internal(panic.to_string()))) }
}
