//! Files and archives. Every call has its actor's rights and no more.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::transfers::{Sink, Source};
use crate::{Actor, Call, Ticket};

/// The most entries in a listing.
pub const MAX_ENTRIES: u32 = 10_000;

/// Names and values that are kept with a file, as extended attributes.
pub type Metadata = BTreeMap<String, String>;

/// A regular file from `offset` to its end, whatever size it claims. Symlinks are followed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadFile {
    pub actor: Actor,
    pub path: String,
    pub offset: u64,
    /// Stops after this many bytes.
    pub length: Option<u64>,
}

impl Source for ReadFile {
    const ROUTE: &'static str = "/v1/files/read";
}

/// Makes missing parents. An existing file is untouched until the last byte has arrived, and keeps its owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteFile {
    pub actor: Actor,
    pub path: String,
    /// By default an existing file keeps its mode, and a new one gets 0644.
    pub mode: Option<u32>,
    /// Replaces all that the file had. Agents before version 3 ignore it.
    #[serde(default)]
    pub metadata: Option<Metadata>,
}

impl Sink for WriteFile {
    const ROUTE: &'static str = "/v1/files/write";
}

/// A tar of a directory, rooted at `.`. Symlinks are stored, not followed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pack {
    pub actor: Actor,
    pub path: String,
    pub gzip: bool,
}

impl Source for Pack {
    const ROUTE: &'static str = "/v1/files/pack";
}

/// Unpacks a tar or tar.gz over a directory, which is made if it is missing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unpack {
    pub actor: Actor,
    pub path: String,
}

impl Sink for Unpack {
    const ROUTE: &'static str = "/v1/files/unpack";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct List {
    pub actor: Actor,
    pub path: String,
    pub recursive: bool,
    /// Cut to [`MAX_ENTRIES`]. The shallowest entries are the ones kept.
    pub limit: u32,
}

impl Call for List {
    const ROUTE: &'static str = "/v1/files/list";
    type Reply = Listing;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// Sorted by name.
    pub entries: Vec<Entry>,
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the listed directory. Bytes that are not UTF-8 show as U+FFFD.
    pub name: String,
    pub kind: EntryKind,
    pub size_bytes: u64,
    /// The permission bits.
    pub mode: u32,
    pub modified_unix_seconds: i64,
    /// Where a symlink points.
    pub target: Option<String>,
    /// What a symlink leads to, unless it dangles. Agents before version 3 give none of the fields from here on.
    #[serde(default)]
    pub target_kind: Option<EntryKind>,
    /// A name, or the number if it has none.
    #[serde(default)]
    pub owner: Option<String>,
    #[serde(default)]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Dir,
    Symlink,
    #[serde(other)]
    Other,
}

/// Removes a file, a symlink (never its target) or a directory, which must be empty unless `recursive`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remove {
    pub ticket: Ticket,
    pub actor: Actor,
    pub path: String,
    pub recursive: bool,
}

impl Call for Remove {
    const ROUTE: &'static str = "/v1/files/remove";
    type Reply = ();
}

/// Describes a path, which is named by its last part. A symlink is not followed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stat {
    pub actor: Actor,
    pub path: String,
}

impl Call for Stat {
    const ROUTE: &'static str = "/v1/files/stat";
    type Reply = Entry;
}

/// Makes a directory and its missing parents. The reply is false if it was there already.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakeDirectory {
    pub ticket: Ticket,
    pub actor: Actor,
    pub path: String,
}

impl Call for MakeDirectory {
    const ROUTE: &'static str = "/v1/files/mkdir";
    type Reply = (Entry, bool);
}

/// As `rename(2)`, but it makes missing parents and also works between file systems.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub ticket: Ticket,
    pub actor: Actor,
    pub from: String,
    pub to: String,
}

impl Call for Move {
    const ROUTE: &'static str = "/v1/files/move";
    type Reply = Entry;
}
