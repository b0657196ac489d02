//! Reading both streams of a command in the order in which they arrived.

use sandlot_accounts::Caller;
use sandlot_api::ExecutionId;
use sandlot_api::executions::{OutputQuery, OutputStream};
use sandlot_api::files::Encoding;
use sandlot_api::transcript::{Transcript, TranscriptPiece, TranscriptQuery};
use sandlot_core::Result;

use super::run::RunState;
use super::{Executions, Output};

const STREAMS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];

impl Executions {
    pub async fn transcript(&self, caller: &Caller, id: &ExecutionId, query: TranscriptQuery) -> Result<Transcript> {
        let run = self.find_run(caller, id).await?;
        Ok(transcript_of(&run.state.borrow(), [query.stdout_offset, query.stderr_offset]))
    }
}

fn transcript_of(state: &RunState, asked: [u64; 2]) -> Transcript {
    let ends = STREAMS.map(|stream| state.log(stream).end());
    let restarted = asked[0] > ends[0] || asked[1] > ends[1];
    let (mut offsets, mut data) = (if restarted { [0, 0] } else { asked }, Vec::new());
    for mark in state.order.marks().iter().chain([&ends]) {
        for (index, stream) in STREAMS.into_iter().enumerate() {
            while let Some(piece) = next_piece(state, stream, &mut offsets[index], mark[index]) {
                data.push(piece);
            }
        }
    }
    let [stdout_offset, stderr_offset] = offsets;
    Transcript { data, stdout_offset, stderr_offset, restarted, eof: state.end.is_some() }
}

/// The consecutive characters from `offset` that end by `until`, if there are any. It moves `offset` past them.
fn next_piece(state: &RunState, stream: OutputStream, offset: &mut u64, until: u64) -> Option<TranscriptPiece> {
    let (first_kept, _) = state.log(stream).read(*offset, 0);
    let limit = Some(until.checked_sub(first_kept)?);
    let query = OutputQuery { stream, offset: *offset, limit, encoding: Some(Encoding::Utf8), ..Default::default() };
    let page = Output::of(state, &query).encode(Encoding::Utf8);
    let piece = TranscriptPiece { stream, data: page.data, skipped: page.offset - *offset };
    (std::mem::replace(offset, page.next_offset) < page.next_offset).then_some(piece)
}
