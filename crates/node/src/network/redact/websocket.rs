//! A WebSocket to a secret's host. The guest's bytes pass unchanged, and the host's messages are searched.
//!
//! A replacement changes a frame's length, so the frames are written anew (RFC 6455, section 5.2).

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::search::{Redactor, Search};
use crate::network::upstream::Duplex;

const FINAL: u8 = 0x80;
const EXTENSION_BITS: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
const MASKED: u8 = 0x80;
const MAX_SHORT_LENGTH: u8 = 125;
const LENGTH_IN_2_BYTES: u8 = 126;
const LENGTH_IN_8_BYTES: u8 = 127;
/// A longer frame is passed on as several, so that it need not be held in memory.
const MAX_FRAME_BYTES: u64 = 64 * 1024;

pub async fn websocket(guest: impl Duplex, server: impl Duplex, redactor: Arc<Redactor>) -> io::Result<()> {
    let ((mut from_guest, to_guest), (from_server, mut to_server)) =
        (tokio::io::split(guest), tokio::io::split(server));
    let sending = async {
        tokio::io::copy(&mut from_guest, &mut to_server).await?;
        to_server.shutdown().await
    };
    tokio::try_join!(sending, pass_frames(BufReader::new(from_server), to_guest, redactor)).map(drop)
}

async fn pass_frames(
    mut server: BufReader<impl AsyncRead + Unpin>,
    mut guest: impl AsyncWrite + Unpin,
    redactor: Arc<Redactor>,
) -> io::Result<()> {
    let mut message = Search::new(redactor.clone());
    while !server.fill_buf().await?.is_empty() {
        let (first, mut left) = read_header(&mut server).await?;
        if first & CONTROL != 0 {
            let mut payload = redactor.replace(&read_payload(&mut server, &mut left).await?);
            payload.truncate(MAX_SHORT_LENGTH.into());
            write_frame(&mut guest, first, &payload).await?;
            continue;
        }
        let mut opcode = first & OPCODE;
        loop {
            let payload = read_payload(&mut server, &mut left).await?;
            if left == 0 && first & FINAL != 0 {
                write_frame(&mut guest, FINAL | opcode, &message.finish(&payload)).await?;
            } else {
                write_frame(&mut guest, opcode, &message.push(&payload)).await?;
            }
            if left == 0 {
                break;
            }
            opcode = CONTINUATION;
        }
    }
    guest.shutdown().await
}

/// The frame's first byte, and the length of its payload.
async fn read_header(server: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, u64)> {
    let (first, second) = (server.read_u8().await?, server.read_u8().await?);
    // A compressed or masked payload could not be searched, and the host was offered neither.
    if first & EXTENSION_BITS != 0 || second & MASKED != 0 || (first & CONTROL != 0 && second > MAX_SHORT_LENGTH) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the host sent an invalid WebSocket frame"));
    }
    let length = match second {
        LENGTH_IN_2_BYTES => server.read_u16().await?.into(),
        LENGTH_IN_8_BYTES => server.read_u64().await?,
        length => length.into(),
    };
    Ok((first, length))
}

async fn read_payload(server: &mut (impl AsyncRead + Unpin), left: &mut u64) -> io::Result<Vec<u8>> {
    let length = MAX_FRAME_BYTES.min(*left);
    let mut payload = vec![0; length as usize];
    server.read_exact(&mut payload).await?;
    *left -= length;
    Ok(payload)
}

async fn write_frame(guest: &mut (impl AsyncWrite + Unpin), first: u8, payload: &[u8]) -> io::Result<()> {
    let length = match u16::try_from(payload.len()) {
        Ok(length) if length <= MAX_SHORT_LENGTH.into() => vec![length as u8],
        Ok(length) => [&[LENGTH_IN_2_BYTES][..], &length.to_be_bytes()].concat(),
        Err(_) => [&[LENGTH_IN_8_BYTES][..], &(payload.len() as u64).to_be_bytes()].concat(),
    };
    guest.write_all(&[&[first][..], &length, payload].concat()).await?;
    guest.flush().await
}
