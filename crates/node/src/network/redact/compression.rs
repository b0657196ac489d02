//! Bodies that a host compressed although it was asked not to. They are decompressed to be searched,
//! and compressed again, since the guest may rely on the format.

use std::io::{self, Write};
use std::mem::take;

use bytes::{Buf, Bytes};
use flate2::Compression;
use flate2::write::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};

/// The registered codings that compress. Hosts also send labels such as `utf-8`, which change nothing.
const COMPRESSIONS: [&str; 9] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress", "x-compress", "dcb", "dcz"];
/// Deflate expands at most about a thousandfold, so this bounds the memory of one step.
const MAX_STEP_BYTES: usize = 1024;

pub(super) enum Codec {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>, GzEncoder<Vec<u8>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>, ZlibEncoder<Vec<u8>>),
}

impl Codec {
    /// `None` if the body is not compressed, and an error if it cannot be read.
    pub fn for_reply(headers: &HeaderMap) -> io::Result<Option<Self>> {
        let named_in = |header| -> Vec<&str> {
            let labels = headers.get_all(header).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
            let known = |label: &[u8]| {
                COMPRESSIONS.into_iter().find(|name| label.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
            };
            labels.filter_map(known).collect()
        };
        let level = Compression::fast();
        match (&named_in(CONTENT_ENCODING)[..], &named_in(TRANSFER_ENCODING)[..]) {
            ([], []) => Ok(None),
            (["gzip" | "x-gzip"], []) => {
                Ok(Some(Self::Gzip(MultiGzDecoder::new(Vec::new()).into(), GzEncoder::new(Vec::new(), level))))
            }
            (["deflate"], []) => {
                Ok(Some(Self::Deflate(ZlibDecoder::new(Vec::new()).into(), ZlibEncoder::new(Vec::new(), level))))
            }
            (content, transfer) => Err(io::Error::other(format!(
                "the reply is compressed with {}, so it cannot be checked for secrets",
                [content, transfer].concat().join(" and ")
            ))),
        }
    }

    /// Consumes the start of `input`.
    pub fn decompress(&mut self, input: &mut Bytes) -> io::Result<Vec<u8>> {
        let step = &input[..input.len().min(MAX_STEP_BYTES)];
        let plain = match self {
            Self::Gzip(decoder, _) => pass(decoder, step).map(|()| take(decoder.get_mut())),
            Self::Deflate(decoder, _) => pass(decoder, step).map(|()| take(decoder.get_mut())),
        };
        input.advance(step.len());
        plain
    }

    pub fn finish_decompressing(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(decoder, _) => decoder.try_finish().map(|()| take(decoder.get_mut())),
            Self::Deflate(decoder, _) => decoder.try_finish().map(|()| take(decoder.get_mut())),
        }
    }

    pub fn compress(&mut self, plain: &[u8], is_last: bool) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(_, encoder) => {
                pass(encoder, plain)?;
                if is_last {
                    encoder.try_finish()?;
                }
                Ok(take(encoder.get_mut()))
            }
            Self::Deflate(_, encoder) => {
                pass(encoder, plain)?;
                if is_last {
                    encoder.try_finish()?;
                }
                Ok(take(encoder.get_mut()))
            }
        }
    }
}

/// Flushes, so that a stream of events is not delayed.
fn pass(coder: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    coder.write_all(bytes)?;
    coder.flush()
}
