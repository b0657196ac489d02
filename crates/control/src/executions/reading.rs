//! Looking at executions. Only a call that waits for a running command wakes its sandbox.

use std::time::Duration;

use sandlot_api::executions::{Execution, ExecutionQuery, ListExecutions, OutputPage, OutputQuery};
use sandlot_api::files::Encoding;
use sandlot_api::{ExecutionId, Page, SandboxId};

use super::Executions;
use super::run::{Run, RunState};
use sandlot_accounts::{Access, Caller};
use sandlot_core::paging::Limit;
use sandlot_core::utf8::{MAX_CHARACTER_BYTES, unfinished_end, unfinished_start};
use sandlot_core::{Result, input};

const MAX_WAIT_MS: u64 = 600_000;
const MAX_PAGE_BYTES: u64 = 1 << 20;

/// Consecutive bytes of one stream; see [`OutputPage`] for the fields.
pub struct Output {
    pub bytes: Vec<u8>,
    pub offset: u64,
    pub next_offset: u64,
    pub total_bytes: u64,
    pub eof: bool,
}

impl Output {
    pub fn encode(self, encoding: Encoding) -> OutputPage {
        let Self { bytes, offset, next_offset, total_bytes, eof } = self;
        OutputPage { data: encoding.encode(&bytes), offset, next_offset, total_bytes, eof }
    }

    pub(super) fn of(state: &RunState, query: &OutputQuery) -> Self {
        let log = state.log(query.stream);
        let (mut offset, mut bytes) = log.read(query.offset, query.limit.unwrap_or(MAX_PAGE_BYTES) as usize);
        let mut next_offset = offset + bytes.len() as u64;
        let eof = state.end.is_some() && next_offset >= log.end();
        if query.encoding == Some(Encoding::Utf8) {
            let begun = if eof { 0 } else { unfinished_end(&bytes) };
            bytes.truncate(bytes.len() - begun);
            // A character that runs into the gap has no rest to come back for.
            if !log.is_lost(next_offset) {
                next_offset -= begun as u64;
            }
            if offset > query.offset {
                offset += bytes.drain(..unfinished_start(&bytes)).len() as u64;
            }
        }
        Self { bytes, offset, next_offset, total_bytes: log.end(), eof }
    }
}

impl Executions {
    pub async fn execution(&self, caller: &Caller, id: &ExecutionId, query: ExecutionQuery) -> Result<Execution> {
        let run = self.find_run(caller, id).await?;
        self.wait_for(caller, &run, query.wait_ms, |state| state.end.is_some()).await?;
        Ok(run.execution())
    }

    pub async fn execution_output(&self, caller: &Caller, id: &ExecutionId, query: OutputQuery) -> Result<Output> {
        let run = self.find_run(caller, id).await?;
        input::within("limit", query.limit, MAX_CHARACTER_BYTES as u64..=MAX_PAGE_BYTES)?;
        let one_character = OutputQuery { limit: Some(MAX_CHARACTER_BYTES as u64), ..query };
        let has_news =
            |state: &RunState| state.end.is_some() || Output::of(state, &one_character).next_offset > query.offset;
        self.wait_for(caller, &run, query.wait_ms, has_news).await?;
        Ok(Output::of(&run.state.borrow(), &query))
    }

    async fn wait_for(
        &self,
        caller: &Caller,
        run: &Run,
        wait_ms: u64,
        is_reached: impl Fn(&RunState) -> bool,
    ) -> Result<()> {
        input::within("wait_ms", Some(wait_ms), 0..=MAX_WAIT_MS)?;
        if wait_ms > 0 && !is_reached(&run.state.borrow()) {
            let _awake = self.wake_for(run).await?;
            let wait = tokio::time::timeout(Duration::from_millis(wait_ms), run.until(is_reached));
            let _ = caller.unless_cut_off(wait).await?;
        }
        Ok(())
    }

    /// Newest first, without their output.
    pub async fn list_executions(
        &self,
        caller: &Caller,
        sandbox: &SandboxId,
        query: ListExecutions,
    ) -> Result<Page<Execution>> {
        self.sandboxes.record(caller, sandbox, Access::Work).await?;
        let (limit, before) = (Limit::new(query.limit)?, query.starting_after.as_deref());
        // Memory first: a run that leaves it meanwhile is in the store by then. Where a run is in both, memory is newer.
        let fresh = self.runs.of_sandbox(sandbox);
        let mut stored = self.table.list(sandbox, before, query.status, limit.rows() + fresh.len() as i64).await?;
        stored.retain(|old| fresh.iter().all(|run| run.info.id != old.info.id));
        let mut data: Vec<_> = fresh.iter().chain(&stored).map(|run| run.summary()).collect();
        data.retain(|execution| {
            query.status.is_none_or(|status| status == execution.status)
                && before.is_none_or(|before| execution.id.as_str() < before)
        });
        data.sort_by(|first, second| second.id.cmp(&first.id));
        Ok(limit.page(data, |last| last.id.to_string()))
    }
}
