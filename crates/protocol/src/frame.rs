//! The body of every request and reply: one line of JSON, then raw bytes, which are often none.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest request that the agent reads: a command with all its input.
pub const MAX_REQUEST_BYTES: usize = crate::executions::MAX_STDIN_BYTES + (4 << 20);
/// The largest reply that the node reads: the result of a hosted tool.
pub const MAX_REPLY_BYTES: usize = 20 << 20;

/// The start of a frame; the payload follows it.
pub fn head(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut head = serde_json::to_vec(message)?;
    head.push(b'\n');
    Ok(head)
}

/// The message, and the offset at which the payload starts.
pub fn parse<T: DeserializeOwned>(frame: &[u8]) -> serde_json::Result<(T, usize)> {
    let payload = frame.iter().position(|&byte| byte == b'\n').map_or(frame.len(), |newline| newline + 1);
    Ok((serde_json::from_slice(&frame[..payload])?, payload))
}
