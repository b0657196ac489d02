//! Starting commands, feeding them and reading their output.

use std::time::Duration;

use bytes::Bytes;
use sandlot_protocol::executions::{
    Cancel, Input, ListRunning, Peek, Poll, Progress, Resize, Running, SendSignal, Span, Start,
};
use sandlot_protocol::transfers::CHUNK_BYTES;
use sandlot_protocol::{Call, Ticket};
use tokio::time::Instant;

use super::{
    Command, Error, ExecutionId, Exit, Failure, FailureKind, Guest, MAX_STDIN_BYTES, MAX_WAIT_MS, Read, Result,
    TerminalSize, Until,
};

const MAX_WAIT: Duration = Duration::from_millis(MAX_WAIT_MS);
/// How long a command may leave its input unread before a write to it fails.
const STDIN_DEADLINE: Duration = Duration::from_secs(600);
/// Keeps an agent that answers a long poll at once from making its caller spin.
const SHORTEST_FRUITLESS_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Output {
    pub stdout: Excerpt,
    pub stderr: Excerpt,
    /// Once this is set, the excerpts reach the end of all that the command wrote.
    pub exit: Option<Exit>,
    /// Of the command's first process. Agents before version 3 do not tell it.
    pub pid: Option<u32>,
}

/// All that is kept of one stream, from the offset asked for: `head`, then a gap, then `tail`.
///
/// Without a gap everything is in `head`. The bytes are exact, so a cut may fall inside a character.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    pub head: Bytes,
    pub skipped: u64,
    pub tail: Bytes,
    /// How much the command has written to this stream: the offset to read from next.
    pub end: u64,
}

impl Guest {
    /// Starts a command and reads from it, in one round trip. If the guest knows the id, it only reads.
    ///
    /// Dropping the future leaves the command running.
    pub async fn start(&self, id: &ExecutionId, command: Command, stdin: Bytes, read: Read) -> Result<Output> {
        if stdin.len() > MAX_STDIN_BYTES {
            let message = format!("stdin is over the limit of {} MiB", MAX_STDIN_BYTES >> 20);
            return Err(Failure::new(FailureKind::TooLarge, message).into());
        }
        // A guest that is held refuses here. Once the command may have started, the call must wait to say so.
        self.link.open().await?;
        let start = Start { id: id.clone(), command, read };
        let (progress, bytes) = loop {
            match self.exchange(&start, stdin.clone(), wait_of(read)).await {
                Err(Error::Node(crate::Error::DiskFull)) => {}
                answer => break answer?,
            }
        };
        self.confirmed(Output::checked(read, progress, bytes)?).await
    }

    async fn confirmed(&self, output: Output) -> Result<Output> {
        if output.exit.is_some() {
            self.link.confirm_intact().await?;
        }
        Ok(output)
    }

    /// One long poll, of [`MAX_WAIT_MS`] at most. An execution that the guest has forgotten is `NotFound`.
    pub async fn output(&self, id: &ExecutionId, read: Read) -> Result<Output> {
        self.poll(&Poll { id: id.clone(), read }, read).await
    }

    /// The same for a further reader, which neither holds the command back nor lets it outrun its follower.
    pub async fn peek(&self, id: &ExecutionId, read: Read) -> Result<Output> {
        self.poll(&Peek { id: id.clone(), read }, read).await
    }

    async fn poll(&self, call: &impl Call<Reply = Progress>, read: Read) -> Result<Output> {
        let asked = Instant::now();
        let (progress, bytes) = self.exchange(call, Bytes::new(), wait_of(read)).await?;
        let output = self.confirmed(Output::checked(read, progress, bytes)?).await?;
        let has_news = output.stdout.end > read.stdout || output.stderr.end > read.stderr;
        if output.exit.is_none() && (read.until == Until::Exit || !has_news) {
            tokio::time::sleep_until(asked + wait_of(read).min(SHORTEST_FRUITLESS_WAIT)).await;
        }
        Ok(output)
    }

    /// Appends to the input of a command that keeps it open, waiting while the command lags behind.
    /// Input for a command that has ended, or that closed its end, is dropped.
    ///
    /// The guest takes one `ticket`'s bytes once, so the call may be repeated, also on a resumed guest.
    pub async fn write_stdin(&self, id: &ExecutionId, mut bytes: Bytes, close: bool, mut ticket: Ticket) -> Result<()> {
        loop {
            ticket.0 = ticket.0.wrapping_add(1);
            let chunk = bytes.split_to(bytes.len().min(CHUNK_BYTES));
            let input = Input { id: id.clone(), ticket, close: close && bytes.is_empty() };
            let deadline = Instant::now() + STDIN_DEADLINE;
            while !self.exchange(&input, chunk.clone(), MAX_WAIT).await?.0 {
                if Instant::now() > deadline {
                    return Err(Failure::new(FailureKind::Busy, "the command is not reading its input").into());
                }
                tokio::time::sleep(SHORTEST_FRUITLESS_WAIT).await;
            }
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    /// In no order.
    pub async fn running(&self) -> Result<Vec<Running>> {
        self.call(&ListRunning {}).await
    }

    /// False if the command has ended. The guest acts on one `ticket` once.
    pub async fn signal(&self, id: &ExecutionId, signal: i32, ticket: Ticket) -> Result<bool> {
        self.call(&SendSignal { id: id.clone(), ticket, signal }).await
    }

    pub async fn resize(&self, id: &ExecutionId, size: TerminalSize) -> Result<()> {
        self.call(&Resize { id: id.clone(), size }).await
    }

    /// Kills every process of a command, also after its first has exited, and waits for its end.
    /// An unknown id is no error.
    pub async fn cancel(&self, id: &ExecutionId) -> Result<()> {
        self.exchange(&Cancel { id: id.clone() }, Bytes::new(), MAX_WAIT).await.map(drop)
    }
}

fn wait_of(read: Read) -> Duration {
    MAX_WAIT.min(Duration::from_millis(read.wait_ms))
}

impl Output {
    fn checked(read: Read, progress: Progress, mut bytes: Bytes) -> Result<Self> {
        let stdout = Excerpt::checked(read.stdout, progress.stdout, &mut bytes);
        let stderr = Excerpt::checked(read.stderr, progress.stderr, &mut bytes);
        let exit_is_possible = progress.exit.is_none_or(|exit| {
            (0..=255).contains(&exit.code)
                && exit.signal.is_none_or(|signal| (1..=64).contains(&signal))
                && i64::try_from(exit.duration_ms).is_ok()
        });
        match (stdout, stderr) {
            (Some(stdout), Some(stderr)) if bytes.is_empty() && exit_is_possible => {
                Ok(Self { stdout, stderr, exit: progress.exit, pid: progress.pid })
            }
            _ => Err(Error::Garbled("output that does not add up")),
        }
    }
}

impl Excerpt {
    /// Takes the span's bytes off the front of `bytes`, if it covers exactly what lies past `offset`.
    fn checked(offset: u64, span: Span, bytes: &mut Bytes) -> Option<Self> {
        let (head, tail) = (span.head as usize, span.tail as usize);
        let covered = span.skipped.checked_add(u64::from(span.head) + u64::from(span.tail))?;
        let adds_up = covered == span.end.saturating_sub(offset) && (span.skipped > 0 || tail == 0);
        (adds_up && head + tail <= bytes.len() && i64::try_from(span.end).is_ok()).then(|| Self {
            head: bytes.split_to(head),
            skipped: span.skipped,
            tail: bytes.split_to(tail),
            end: span.end,
        })
    }
}

#[cfg(test)]
mod tests {
    use sandlot_protocol::frame;

    use super::*;

    #[test]
    fn fuzz_accepted_output_is_exactly_the_bytes_that_came() {
        let reply = concat!(
            r#"{"stdout":{"head":2,"skipped":7,"tail":1,"end":10},"stderr":{"head":1,"skipped":0,"tail":0,"end":1},"#,
            r#""exit":{"outcome":"completed","code":0,"signal":null,"out_of_memory":false,"duration_ms":1}}"#,
            "\nabze"
        );
        sandlot_fuzz::fuzz(&[reply], |bytes| {
            let Ok((progress, start)) = frame::parse(bytes) else { return false };
            let payload = Bytes::copy_from_slice(&bytes[start..]);
            let Ok(Output { stdout, stderr, .. }) = Output::checked(Read::default(), progress, payload) else {
                return false;
            };
            assert_eq!([stdout.head, stdout.tail, stderr.head, stderr.tail].concat(), bytes[start..]);
            true
        });
    }
}
