//! The part of a file that one JSON reply carries.

use sandlot_api::ErrorCode;
use sandlot_api::files::{Encoding, FileContent, FileQuery};
use sandlot_core::utf8::{MAX_CHARACTER_BYTES, unfinished_end};
use sandlot_core::{Error, Result, input};

use super::{MAX_JSON_FILE_BYTES, too_large_for_json};

#[derive(Clone, Copy)]
pub(crate) struct FilePage {
    pub offset: u64,
    /// Without one, the rest of the file must fit.
    limit: Option<u64>,
    encoding: Encoding,
}

impl FilePage {
    /// Also returns the file's path.
    pub fn requested(query: &FileQuery) -> Result<(&str, Self)> {
        let path = query.path.as_deref().ok_or_else(|| Error::invalid("path is required, unless list=true"))?;
        let limit = input::within("limit", query.limit, MAX_CHARACTER_BYTES as u64..=MAX_JSON_FILE_BYTES)?;
        input::within("offset", Some(query.offset), 0..=i64::MAX.cast_unsigned())?;
        Ok((path, Self { offset: query.offset, limit, encoding: query.encoding }))
    }

    /// One byte past the limit tells whether there is more.
    pub fn bytes_to_read(self) -> u64 {
        self.limit.unwrap_or(MAX_JSON_FILE_BYTES) + 1
    }

    /// As text, it ends on a whole character.
    pub fn content(self, path: String, mut bytes: Vec<u8>) -> Result<FileContent> {
        let Self { offset, limit, encoding } = self;
        let has_more = bytes.len() as u64 >= self.bytes_to_read();
        if has_more && limit.is_none() {
            return Err(too_large_for_json(&path, "read it with offset and limit, or with files/raw"));
        }
        bytes.truncate(self.bytes_to_read() as usize - 1);
        if encoding == Encoding::Utf8 {
            bytes.truncate(bytes.len() - if has_more { unfinished_end(&bytes) } else { 0 });
            if let Err(error) = str::from_utf8(&bytes) {
                let at = offset + error.valid_up_to() as u64;
                return Err(Error::invalid(format!("{path} is not UTF-8 at byte {at}: use encoding=base64"))
                    .with_code(ErrorCode::NotUtf8));
            }
        }
        let (content, bytes) = (encoding.encode(&bytes), bytes.len() as u64);
        let next_offset = has_more.then_some(offset + bytes);
        Ok(FileContent { object: "file".into(), path, content, bytes, encoding, next_offset })
    }
}
