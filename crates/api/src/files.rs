//! Files and directories in a sandbox.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// How bytes are written in a JSON string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    #[serde(alias = "utf-8")]
    Utf8,
    Base64,
}

impl Encoding {
    /// As `utf8`, each invalid sequence becomes U+FFFD.
    pub fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            Self::Base64 => STANDARD.encode(bytes),
        }
    }

    /// Base64 may be wrapped into lines and may lack its padding.
    pub fn decode(self, text: String) -> Result<Vec<u8>, base64::DecodeError> {
        let mut bytes = text.into_bytes();
        match self {
            Self::Utf8 => Ok(bytes),
            Self::Base64 => {
                bytes.retain(|byte| !byte.is_ascii_whitespace());
                STANDARD_PAD_INDIFFERENT.decode(bytes)
            }
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// A relative path starts in the sandbox's working directory. Missing parents are made.
    pub path: String,
    pub content: String,
    #[serde(default)]
    pub encoding: Encoding,
    /// Permission bits in octal, such as `"755"`. An existing file keeps its own by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// Whose rights apply; the sandbox's user by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileWritten {
    /// Always `file`.
    pub object: String,
    pub path: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// Required to read; a listing is of the working directory by default.
    pub path: Option<String>,
    #[param(inline)]
    pub encoding: Encoding,
    /// Read from this byte on.
    pub offset: u64,
    /// Read at most this many bytes: 4 to 16777216. Without it, a larger file is an error.
    pub limit: Option<u64>,
    /// List a directory.
    pub list: bool,
    /// List its subdirectories too. Symbolic links are not followed.
    pub recursive: bool,
    /// Whose rights apply; the sandbox's user by default.
    pub user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileContent {
    /// Always `file`.
    pub object: String,
    pub path: String,
    pub content: String,
    /// How many bytes of the file `content` holds.
    pub bytes: u64,
    pub encoding: Encoding,
    /// Where to read on, if `limit` left some of the file unread.
    #[schema(required)]
    pub next_offset: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileListing {
    pub path: String,
    pub entries: Vec<FileEntry>,
    /// The directory holds more than is listed.
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// Relative to the listed directory, or else the last part of the path. Bytes that are not UTF-8 show as U+FFFD.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FileKind,
    pub size_bytes: u64,
    /// Permission bits in octal.
    pub mode: String,
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub modified_at: Option<Timestamp>,
    /// Where a symbolic link points.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// What a symbolic link leads to, unless it dangles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_type: Option<FileKind>,
    /// A name, or the number if it has none. A sandbox that an earlier release started does not tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The absolute path. Left out in a listing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Only E2B's clients set and see it.
    #[serde(skip)]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Dir,
    Symlink,
    Other,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteFile {
    pub path: String,
    /// Delete a directory with all that it holds.
    #[serde(default)]
    pub recursive: bool,
    /// Whose rights apply; the sandbox's user by default.
    pub user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileDeleted {
    /// Always `file`.
    pub object: String,
    pub path: String,
    pub deleted: bool,
}

/// The file of `GET …/files/raw` or `…/files/stat`, or the directory of `PUT …/archive`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PathQuery {
    pub path: String,
    /// Whose rights apply; the sandbox's user by default.
    pub user: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    pub path: String,
    /// Permission bits in octal, such as `755`. An existing file keeps its own by default.
    pub mode: Option<String>,
    /// Whose rights apply; the sandbox's user by default.
    pub user: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ArchiveQuery {
    /// The directory, which becomes `.` in the archive.
    pub path: String,
    #[serde(default)]
    #[param(inline)]
    pub format: ArchiveFormat,
    /// Whose rights apply; the sandbox's user by default.
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum ArchiveFormat {
    #[serde(rename = "tar")]
    Tar,
    #[default]
    #[serde(rename = "tar.gz")]
    TarGz,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ArchiveUnpacked {
    /// Always `archive`.
    pub object: String,
    pub path: String,
    /// The size of the archive as it was sent.
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MakeDirectory {
    /// Missing parents are made too.
    pub path: String,
    /// Whose rights apply; the sandbox's user by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MoveFile {
    pub from: String,
    /// The new path itself, not a directory to move into. A file there is replaced, and missing parents are made.
    pub to: String,
    /// Whose rights apply; the sandbox's user by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WatchQuery {
    /// A directory.
    pub path: String,
    /// Watch its subdirectories too. Symbolic links are not followed.
    #[serde(default)]
    pub recursive: bool,
    /// Whose rights apply; the sandbox's user by default.
    pub user: Option<String>,
}

/// The payload of a watch's `start` event. No later change is missed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WatchStarted {
    /// The absolute path of the directory.
    pub path: String,
}

/// The payload of a watch's `change` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileChange {
    #[serde(rename = "type")]
    pub kind: FileChangeKind,
    /// Relative to the watched directory. Empty for `overflow`.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileChangeKind {
    /// It was made, or moved here.
    Create,
    Write,
    Remove,
    /// It was moved away from this name.
    Rename,
    /// Its mode, owner or times changed.
    Attributes,
    /// Changes were missed: list the directory again.
    Overflow,
}
