//! Named executions: an uploaded `main.py`, run in a directory of its own.
//!
//! All of an execution's state is in the guest, so it follows forks and resets. Its state file holds
//! the agent's id for it while it runs, and then `completed` or `failed`.

use std::fmt;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use sandlot_api::SandboxId;
use sandlot_api::local::{NamedExecutionLogs, NamedExecutionPhase as Phase};
use sandlot_node::guest::{self, Actor, Command, ExecutionId, FailureKind, Guest, Program, Read};

use sandlot_accounts::{Access, Caller};
use sandlot_core::{Error, Result, ids};
use sandlot_peers::ArchiveName;
use sandlot_sandboxes::AwakeSandbox;

use crate::catalogue::BASE_ENVIRONMENT;
use crate::transfers::unpack;
use crate::{Environments, user};

const MAX_NAME_BYTES: usize = 100;
const MAX_STATE_BYTES: usize = 100;
const LOG_PAGE_BYTES: usize = 1 << 20;

/// Safe as the name of a file.
pub struct ExecutionName(String);

impl ExecutionName {
    pub fn parse(name: &str) -> Result<Self> {
        let is_plain = !name.starts_with('.') && !name.contains(|sign: char| sign == '/' || sign.is_control());
        if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Ok(Self(name.into()));
        }
        Err(Error::invalid(format!("a name has 1 to {MAX_NAME_BYTES} bytes, no slash and no dot at its start")))
    }

    pub(super) fn upload(&self) -> String {
        format!("execution-{self}")
    }

    fn directory(&self) -> String {
        format!("/executions/{self}")
    }

    fn beside_directory(&self, extension: &str) -> String {
        format!("/executions/.{self}.{extension}")
    }
}

impl fmt::Display for ExecutionName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn unless_absent<T>(outcome: guest::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotFound => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// `None` if it was never started.
async fn phase_in(guest: &Guest, name: &ExecutionName) -> Result<Option<Phase>> {
    let state = unless_absent(guest.read_file(&user(), &name.beside_directory("state"), MAX_STATE_BYTES).await)?;
    let Some(state) = state else { return Ok(None) };
    let id = match &*String::from_utf8_lossy(&state) {
        "completed" => return Ok(Some(Phase::Completed)),
        "failed" => return Ok(Some(Phase::Failed)),
        id => ExecutionId::new(id),
    };
    Ok(Some(match unless_absent(guest.output(&id, Read::default()).await)?.map(|output| output.exit) {
        Some(None) => Phase::Running,
        Some(Some(exit)) if exit.code == 0 => Phase::Completed,
        _ => Phase::Failed,
    }))
}

impl Environments {
    /// One that has ended can be started again, in a fresh directory.
    pub async fn start_named_execution(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        name: &ExecutionName,
    ) -> Result<()> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        let upload = self.open_archive(&ArchiveName::upload(id, &name.upload())).await?.ok_or_else(|| {
            Error::invalid(format!("{name} has no upload: PUT a tar.gz to the URL from execution-upload-url first"))
        })?;
        let awake = self.sandboxes.wake(&live).await?;
        let guest = &awake.guest;
        let _only = self.executions.lock(id.as_str()).await;
        if phase_in(guest, name).await? == Some(Phase::Running) {
            return Err(Error::conflict(format!("{name} is still running")));
        }
        let (directory, log, state) = (name.directory(), name.beside_directory("log"), name.beside_directory("state"));
        unless_absent(guest.remove_file(&user(), &directory, true).await)?;
        unpack(guest, upload, &directory).await?;
        let execution: String = ids::random("named_");
        guest.write_file(&user(), &log, None, Bytes::new()).await?;
        guest.write_file(&user(), &state, None, execution.clone().into()).await?;

        let argv = vec![
            "python3".into(),
            "-I".into(),
            format!("/opt/mcp/{BASE_ENVIRONMENT}/execute.py"),
            directory,
            log,
            state,
        ];
        let actor =
            if awake.allows_root() { Actor { user: "root".into(), never_root: false, ..user() } } else { user() };
        let command = Command { env: awake.env([]), ..Command::new(Program::Argv(argv), actor) };
        guest.start(&ExecutionId::new(execution), command, Bytes::new(), Read::default()).await?;
        Ok(())
    }

    pub async fn named_execution_phase(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        name: &ExecutionName,
    ) -> Result<Phase> {
        Ok(self.named_execution(caller, id, name).await?.1)
    }

    pub async fn named_execution_logs(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        name: &ExecutionName,
        cursor: u64,
    ) -> Result<NamedExecutionLogs> {
        // The phase first: once that is final, the log is whole.
        let (awake, phase) = self.named_execution(caller, id, name).await?;
        let (log, length) = (name.beside_directory("log"), Some(LOG_PAGE_BYTES as u64));
        let mut page = BytesMut::new();
        if let Some(mut download) = unless_absent(awake.guest.download_file(&user(), &log, cursor, length).await)? {
            while page.len() < LOG_PAGE_BYTES
                && let Some(chunk) = download.try_next().await?
            {
                page.extend_from_slice(&chunk);
            }
        }
        let status = if page.len() >= LOG_PAGE_BYTES { Phase::Running } else { phase };
        let taken = if status == Phase::Running { whole_characters(&page) } else { &page };
        Ok(NamedExecutionLogs {
            status,
            logs: String::from_utf8_lossy(taken).into(),
            cursor: cursor + taken.len() as u64,
        })
    }

    /// Returns the token of the download.
    pub async fn export_artifacts(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        name: &ExecutionName,
    ) -> Result<String> {
        match self.named_execution(caller, id, name).await? {
            (_, Phase::Pending) => Err(Error::conflict(format!("{name} has not been started"))),
            (awake, _) => self.pack(&awake.sandbox, &name.directory()).await,
        }
    }

    async fn named_execution(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        name: &ExecutionName,
    ) -> Result<(AwakeSandbox, Phase)> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        let awake = self.sandboxes.wake(&live).await?;
        let _only = self.executions.lock(id.as_str()).await;
        let phase = match phase_in(&awake.guest, name).await? {
            Some(phase) => phase,
            None if self.archives().version(&ArchiveName::upload(id, &name.upload())).await?.is_some() => {
                Phase::Pending
            }
            None => return Err(Error::not_found(format!("local sandbox {id} has no execution {name}"))),
        };
        Ok((awake, phase))
    }
}

/// Without a last character whose other bytes are still to come.
fn whole_characters(bytes: &[u8]) -> &[u8] {
    let last = bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
    let is_unfinished = str::from_utf8(last).is_err_and(|problem| problem.error_len().is_none());
    &bytes[..bytes.len() - if is_unfinished { last.len() } else { 0 }]
}

#[cfg(test)]
mod tests {
    use super::whole_characters;

    #[test]
    fn a_page_of_log_never_ends_inside_a_character() {
        let text = "a€".as_bytes();
        assert_eq!([2, 3, 4].map(|end| whole_characters(&text[..end]).len()), [1, 1, 4]);
        assert_eq!(whole_characters(b"a\xff"), b"a\xff");
    }
}
