//! Executions on disk: a row each, and a file of output for each that wrote anything.
//!
//! A file is written only while its row exists and is removed before it, so none is orphaned. One
//! that is missing or torn, as after a power cut, reads as output that is no longer kept.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::executions::ExecutionStatus;
use sandlot_api::{AccountId, ExecutionId, SandboxId};
use sandlot_core::Result;
use sandlot_core::clock::{self, DAY, Millis};
use sandlot_peers::Peers;
use sandlot_store::{self as store, Row, Store, Transaction, id_column};

use super::log::Log;
use super::order::Order;
use super::run::{End, Run, RunInfo, RunState};

/// Starts an output file; the digit is the format's version. The two logs follow, stdout first, and then their order.
const MAGIC: &[u8] = b"sandlot-output-1";
/// Or the retention of sandboxes, if that is shorter.
const MAX_AGE: Millis = 7 * DAY;
const MAX_KEPT_PER_SANDBOX: i64 = 1000;
const MAX_KEPT_BYTES_PER_SANDBOX: i64 = 256 << 20;
/// Rows removed in one transaction, during which SQLite's other writers wait.
const REMOVAL_BATCH: usize = 500;

const STATUSES: [(ExecutionStatus, &str); 4] = [
    (ExecutionStatus::Running, "running"),
    (ExecutionStatus::Completed, "completed"),
    (ExecutionStatus::Timeout, "timeout"),
    (ExecutionStatus::Cancelled, "cancelled"),
];

pub(super) struct Table {
    store: Store,
    peers: Arc<dyn Peers>,
    retention: Duration,
}

impl Table {
    pub fn new(store: Store, peers: Arc<dyn Peers>, retention: Duration) -> Self {
        Self { store, peers, retention }
    }

    pub async fn save(&self, run: &Run) -> Result<()> {
        let mut is_stored = run.is_stored.lock().await;
        if run.left.is_cancelled() {
            return Ok(());
        }
        let (end, lengths, kept, file) = {
            let RunState { stdout, stderr, order, end } = &*run.state.borrow();
            let mut file = MAGIC.to_vec();
            stdout.encode(&mut file);
            stderr.encode(&mut file);
            order.encode(&mut file);
            (end.clone(), [stdout.end(), stderr.end()], stdout.kept() + stderr.kept(), file)
        };
        let row = self.write_row(run, end.as_ref(), lengths, kept);
        let file = async { if kept == 0 { Ok(()) } else { self.peers.outputs().write(&run.info.id, file).await } };
        if *is_stored {
            // The file first: if the daemon dies between the two, the next one follows the command again.
            let written = file.await;
            return row.await.and(written);
        }
        row.await?;
        *is_stored = true;
        file.await
    }

    async fn write_row(&self, run: &Run, end: Option<&End>, lengths: [u64; 2], kept: usize) -> Result<()> {
        let info = &run.info;
        store::query(
            "INSERT INTO executions (id, sandbox_id, command, background, started_at, status, exit_code, signal,
                 out_of_memory, message, stdout_bytes, stderr_bytes, kept_bytes, duration_ms, finished_at, cpu_wait_ms,
                 pid, account_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
                 (SELECT account_id FROM sandboxes WHERE id = $2))
             ON CONFLICT (id) DO UPDATE SET status = $6, exit_code = $7, signal = $8, out_of_memory = $9, message = $10,
                 stdout_bytes = $11, stderr_bytes = $12, kept_bytes = $13, duration_ms = $14, finished_at = $15,
                 cpu_wait_ms = $16, pid = $17
             WHERE executions.finished_at IS NULL",
        )
        .bind(info.id.as_str())
        .bind(info.sandbox.as_str())
        .bind(&info.command)
        .bind(info.background)
        .bind(info.started_at)
        .bind(status_name(end.map_or(ExecutionStatus::Running, |end| end.status)))
        .bind(end.and_then(|end| end.exit_code))
        .bind(end.and_then(|end| end.signal))
        .bind(end.is_some_and(|end| end.out_of_memory))
        .bind(end.and_then(|end| end.message.as_deref()))
        .bind(lengths[0].cast_signed())
        .bind(lengths[1].cast_signed())
        .bind(kept as i64)
        .bind(end.map(|end| end.duration_ms.cast_signed()))
        .bind(end.map(|end| end.finished_at))
        .bind(end.and_then(|end| end.cpu_wait_ms).map(u64::cast_signed))
        .bind(run.pid.get().copied())
        // Every command writes its end, and writing that twice does no harm.
        .execute(if end.is_some() { self.store.unconfirmed_writer() } else { self.store.writer() })
        .await?;
        Ok(())
    }

    /// Without its output, which [`Self::read_output`] adds.
    pub async fn find(&self, id: &ExecutionId) -> Result<Option<Arc<Run>>> {
        let row = store::query("SELECT * FROM executions WHERE id = $1").bind(id.as_str());
        row.try_map(run_of).fetch_optional(self.store.reader()).await
    }

    /// Returns whether there was any.
    pub async fn read_output(&self, run: &Run) -> Result<bool> {
        let Some(file) = self.peers.outputs().read(&run.info.id).await? else { return Ok(false) };
        let logs = file
            .strip_prefix(MAGIC)
            .and_then(|mut rest| Some((Log::decode(&mut rest)?, Log::decode(&mut rest)?, Order::decode(rest))));
        let Some(logs) = logs else { return Ok(false) };
        run.state.send_modify(|state| (state.stdout, state.stderr, state.order) = logs);
        Ok(true)
    }

    /// The commands that ran when the last daemon stopped, with the output that it had stored.
    pub async fn unfinished(&self, sandbox: Option<&SandboxId>) -> Result<Vec<Arc<Run>>> {
        let mut rows = store::query("SELECT * FROM executions WHERE finished_at IS NULL");
        if let Some(sandbox) = sandbox {
            rows.push(" AND sandbox_id = ").push_bind(sandbox.as_str());
        } else if let Some(node) = self.peers.node_name() {
            rows.push(" AND EXISTS (SELECT 1 FROM sandboxes s WHERE s.id = sandbox_id AND s.node = ")
                .push_bind(node)
                .push(")");
        }
        let runs = rows.try_map(run_of).fetch_all(self.store.reader()).await?;
        for run in &runs {
            if !self.read_output(run).await.unwrap_or(false) {
                // The guest still has it, and is asked from the start.
                run.state.send_replace(RunState::default());
            }
        }
        Ok(runs)
    }

    /// Newest first, without their output.
    pub async fn list(
        &self,
        sandbox: &SandboxId,
        before: Option<&str>,
        status: Option<ExecutionStatus>,
        limit: i64,
    ) -> Result<Vec<Arc<Run>>> {
        let rows = store::query(
            "SELECT * FROM executions WHERE sandbox_id = $1 AND ($2 IS NULL OR id < $2) AND ($3 IS NULL OR status = $3)
             ORDER BY id DESC LIMIT $4",
        );
        let rows = rows.bind(sandbox.as_str()).bind(before).bind(status.map(status_name)).bind(limit);
        rows.try_map(run_of).fetch_all(self.store.reader()).await
    }

    pub async fn discard(&self, run: &Run) -> Result<()> {
        if *run.is_stored.lock().await { self.remove(&[run.info.id.to_string()]).await } else { Ok(()) }
    }

    /// Removes what finished longest ago, until the sandbox is within its limits.
    pub async fn prune(&self, sandbox: &SandboxId) -> Result<()> {
        let excess = store::query_scalar(
            "SELECT id FROM (
                 SELECT id, COUNT(*) OVER newer AS place, SUM(kept_bytes) OVER newer AS bytes
                 FROM executions WHERE sandbox_id = $1 AND finished_at IS NOT NULL
                 WINDOW newer AS (ORDER BY finished_at DESC, id DESC)
             ) AS ranked WHERE place > $2 OR bytes > $3",
        );
        let excess = excess.bind(sandbox.as_str()).bind(MAX_KEPT_PER_SANDBOX).bind(MAX_KEPT_BYTES_PER_SANDBOX);
        self.remove(&excess.fetch_all(self.store.reader()).await?).await
    }

    /// The same for an account, so that its sandboxes neither fill the disk nor push out another account's output.
    pub async fn prune_account(&self, account: &AccountId, most_bytes: u64) -> Result<()> {
        let excess = store::query_scalar(
            "SELECT id FROM (
                 SELECT id, SUM(kept_bytes) OVER (ORDER BY finished_at DESC, id DESC) AS bytes
                 FROM executions WHERE account_id = $1 AND finished_at IS NOT NULL
             ) AS ranked WHERE bytes > $2
             AND (SELECT SUM(kept_bytes) FROM executions WHERE account_id = $1) > $2",
        );
        let excess = excess.bind(account.as_str()).bind(most_bytes.cast_signed());
        self.remove(&excess.fetch_all(self.store.reader()).await?).await
    }

    /// The sandbox's finished commands that had started by `started_by` and still ran at `moment`, oldest first.
    pub async fn running_at(
        &self,
        sandbox: &SandboxId,
        moment: Millis,
        started_by: Millis,
        limit: i64,
    ) -> Result<Vec<Arc<Run>>> {
        let rows = store::query(
            "SELECT * FROM executions WHERE sandbox_id = $1 AND finished_at >= $2 AND started_at <= $3
             ORDER BY id LIMIT $4",
        );
        let rows = rows.bind(sandbox.as_str()).bind(moment).bind(started_by).bind(limit);
        rows.try_map(run_of).fetch_all(self.store.reader()).await
    }

    /// Makes a finished command a running one with no output yet. `None` if it is not finished, or no longer kept.
    pub async fn reopen(&self, id: &ExecutionId) -> Result<Option<Arc<Run>>> {
        let reopen = store::query(
            "UPDATE executions SET status = 'running', exit_code = NULL, signal = NULL, out_of_memory = FALSE,
                 message = NULL, stdout_bytes = 0, stderr_bytes = 0, kept_bytes = 0, duration_ms = NULL, finished_at = NULL
             WHERE id = $1 AND finished_at IS NOT NULL RETURNING *",
        );
        self.peers.outputs().remove(&[id.to_string()]).await?;
        reopen.bind(id.as_str()).try_map(run_of).fetch_optional(self.store.writer()).await
    }

    pub async fn expire(&self) -> Result<()> {
        let old = store::query_scalar("SELECT id FROM executions WHERE finished_at < $1");
        let old = old.bind(clock::now() - MAX_AGE.min(clock::millis(self.retention)));
        self.remove(&old.fetch_all(self.store.reader()).await?).await
    }

    async fn remove(&self, ids: &[String]) -> Result<()> {
        for batch in ids.chunks(REMOVAL_BATCH) {
            self.peers.outputs().remove(batch).await?;
            let mut transaction = self.store.begin().await?;
            for id in batch {
                store::query("DELETE FROM executions WHERE id = $1").bind(id).execute(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}

/// For a sandbox that ended on a node that is lost, and was last seen running at `last_seen`.
pub(crate) async fn cancel_unfinished(
    transaction: &mut Transaction,
    sandbox: &SandboxId,
    message: &str,
    last_seen: Millis,
) -> Result<()> {
    let cancel = store::query(
        "UPDATE executions SET status = 'cancelled', message = $2, finished_at = $3, duration_ms = GREATEST($4 - started_at, 0)
         WHERE sandbox_id = $1 AND finished_at IS NULL",
    );
    cancel.bind(sandbox.as_str()).bind(message).bind(clock::now()).bind(last_seen).execute(transaction).await.map(drop)
}

fn status_name(status: ExecutionStatus) -> &'static str {
    STATUSES.iter().find(|(known, _)| *known == status).map_or("", |(_, name)| name)
}

fn run_of(row: Row) -> Result<Arc<Run>> {
    let count = |column| row.try_get(column).map(i64::cast_unsigned);
    let name: &str = row.try_get("status")?;
    let status = STATUSES.iter().find(|(_, known)| *known == name).map(|(status, _)| *status);
    let end = match row.try_get("finished_at")? {
        None => None,
        Some(finished_at) => Some(End {
            status: status.ok_or_else(|| store::damaged(format!("unknown status {name:?}")))?,
            exit_code: row.try_get("exit_code")?,
            signal: row.try_get("signal")?,
            out_of_memory: row.try_get("out_of_memory")?,
            message: row.try_get("message")?,
            duration_ms: count("duration_ms")?,
            cpu_wait_ms: row.try_get::<Option<i64>, _>("cpu_wait_ms")?.map(i64::cast_unsigned),
            finished_at,
        }),
    };
    let info = RunInfo {
        id: id_column(&row, "id")?,
        sandbox: id_column(&row, "sandbox_id")?,
        command: row.try_get("command")?,
        background: row.try_get("background")?,
        started_at: row.try_get("started_at")?,
    };
    let (stdout, stderr) = (Log::forgotten(count("stdout_bytes")?), Log::forgotten(count("stderr_bytes")?));
    let run = Run::with(info, RunState { stdout, stderr, end, ..RunState::default() }, true);
    run.note_pid(row.try_get::<Option<i64>, _>("pid")?.and_then(|pid| pid.try_into().ok()));
    Ok(run)
}

#[cfg(test)]
mod tests {
    use sandlot_core::{Tasks, ids};
    use sandlot_node::guest::Excerpt;
    use sandlot_peers::SingleHost;

    use super::*;

    async fn open(directory: &tempfile::TempDir) -> Table {
        let settings = store::testing::settings(directory.path()).await.unwrap();
        let store = Store::open(&settings, store::Role::Server).await.unwrap();
        let images = crate::tests::image_store(directory.path());
        let peers = SingleHost::open(directory.path(), store.clone(), Tasks::default(), images).await.unwrap();
        Table::new(store, Arc::new(peers), Duration::MAX)
    }

    /// Saves a run that wrote "hi", then changes its row to claim this end and size.
    async fn add(table: &Table, sandbox: &str, finished_at: Option<Millis>, kept_bytes: i64) -> ExecutionId {
        let (id, sandbox) = (ids::ordered(ExecutionId::PREFIX), SandboxId::new(sandbox));
        let run = Run::new(RunInfo { id, sandbox, command: "echo".into(), background: false, started_at: 0 });
        let output = Excerpt { head: "hi".into(), end: 2, ..Excerpt::default() };
        run.state.send_modify(|state| state.stdout.absorb(&output));
        run.abandon(String::new());
        table.save(&run).await.unwrap();
        let change =
            store::query("UPDATE executions SET finished_at = $1, kept_bytes = $2, account_id = 'own' WHERE id = $3");
        let change = change.bind(finished_at).bind(kept_bytes).bind(run.info.id.as_str());
        change.execute(table.store.writer()).await.unwrap();
        run.info.id.clone()
    }

    async fn is_kept(table: &Table, id: &ExecutionId) -> bool {
        let has_row = table.find(id).await.unwrap().is_some();
        assert_eq!(has_row, table.peers.outputs().read(id).await.unwrap().is_some());
        has_row
    }

    #[tokio::test]
    async fn each_limit_removes_the_oldest_row_with_its_file_and_never_a_running_one() {
        let directory = tempfile::tempdir().unwrap();
        let (table, now) = (open(&directory).await, clock::now());
        let running = add(&table, "a", None, 1).await;
        let expired = add(&table, "b", Some(now - MAX_AGE - 1), 1).await;
        let over_the_account = add(&table, "c", Some(now - 3), MAX_KEPT_BYTES_PER_SANDBOX).await;
        let over_the_sandbox = add(&table, "a", Some(now - 2), 1).await;
        let newest = add(&table, "a", Some(now - 1), MAX_KEPT_BYTES_PER_SANDBOX).await;

        table.prune(&SandboxId::new("a")).await.unwrap();
        assert!(!is_kept(&table, &over_the_sandbox).await && is_kept(&table, &expired).await);
        table.expire().await.unwrap();
        assert!(!is_kept(&table, &expired).await && is_kept(&table, &over_the_account).await);
        let most = MAX_KEPT_BYTES_PER_SANDBOX.unsigned_abs();
        table.prune_account(&AccountId::new("other"), most).await.unwrap();
        assert!(is_kept(&table, &over_the_account).await);
        table.prune_account(&AccountId::new("own"), most).await.unwrap();
        assert!(!is_kept(&table, &over_the_account).await);
        assert!(is_kept(&table, &running).await && is_kept(&table, &newest).await);
    }

    #[tokio::test]
    async fn a_torn_file_reads_as_output_that_is_no_longer_kept() {
        let directory = tempfile::tempdir().unwrap();
        let table = open(&directory).await;
        let id = add(&table, "a", Some(0), 2).await;
        table.peers.outputs().write(&id, MAGIC.into()).await.unwrap();
        let run = table.find(&id).await.unwrap().unwrap();
        assert!(!table.read_output(&run).await.unwrap());
        let execution = run.execution();
        assert!(execution.truncated && execution.stdout.contains("2 bytes omitted"));
    }
}
