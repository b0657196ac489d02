//! Entries, listings and watches.

use std::path::{Component, Path, PathBuf};

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use sandlot_api::ErrorCode;
use sandlot_api::files::{
    DeleteFile, FileChange, FileChangeKind, FileEntry, FileKind, FileListing, FileQuery, MakeDirectory, MoveFile,
    PathQuery, WatchQuery,
};
use sandlot_control::Error;
use sandlot_control::files::{Watch, WatchId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self, Failure};
use super::{Session, from_home};
use crate::AppState;
use crate::error::{ApiError, ApiResult};
use crate::extract::Json;

/// Sandlot gives a directory no size. On E2B's disks it has at least one block.
const DIRECTORY_BYTES: u64 = 4096;

type Reply = ApiResult<Json<Value>>;

/// The request of every call. Each reads the fields that it needs.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Call {
    path: String,
    source: String,
    destination: String,
    depth: usize,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

/// Without `.` and `..`, as E2B gives paths.
pub(in crate::e2b) fn cleaned(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            clean.pop();
        } else {
            clean.push(part);
        }
    }
    clean
}

fn describe(directory: &str, entry: &FileEntry) -> Value {
    let path = cleaned(&entry.path.as_ref().map_or_else(|| Path::new(directory).join(&entry.name), PathBuf::from));
    let mode = u32::from_str_radix(&entry.mode, 8).unwrap_or_default() & 0o777;
    let rights =
        "rwxrwxrwx".chars().zip((0..9).rev()).map(|(letter, bit)| if mode >> bit & 1 == 1 { letter } else { '-' });
    let letter = match entry.kind {
        FileKind::Dir => 'd',
        FileKind::Symlink => 'L',
        FileKind::File | FileKind::Other => '-',
    };
    let size = if entry.kind == FileKind::Dir { DIRECTORY_BYTES } else { entry.size_bytes };
    // A link has the type of what it leads to.
    let kind = match entry.target_type.unwrap_or(entry.kind) {
        FileKind::Dir => "FILE_TYPE_DIRECTORY",
        FileKind::Symlink => "FILE_TYPE_SYMLINK",
        FileKind::File | FileKind::Other => "FILE_TYPE_FILE",
    };
    json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind,
        "size": size.to_string(),
        "mode": mode,
        "permissions": String::from_iter([letter].into_iter().chain(rights)),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": entry.modified_at,
        "metadata": entry.metadata,
        "isSymlink": entry.kind == FileKind::Symlink,
        "symlinkTarget": entry.target.as_ref().map(|target| cleaned(&path.join("..").join(target)).display().to_string()),
    })
}

fn entry_reply(entry: &FileEntry) -> Reply {
    Ok(Json(json!({ "entry": describe("", entry) })))
}

pub(super) async fn stat(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let query = PathQuery { path: from_home(&call.path), user: session.user };
    entry_reply(&state.control.e2b_files.stat_file(&session.caller, &session.id, query).await?)
}

pub(super) async fn make_directory(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let request = MakeDirectory { path: from_home(&call.path), user: session.user };
    match state.control.e2b_files.make_directory(&session.caller, &session.id, request).await {
        Ok((entry, true)) => entry_reply(&entry),
        Ok(_) => Err(Error::conflict("the directory exists already").with_code(ErrorCode::FileExists).into()),
        // Clients take that code to mean that a directory is there.
        Err(error) if error.code() == ErrorCode::FileExists => Err(ApiError::invalid(error.to_string())),
        Err(error) => Err(error.into()),
    }
}

/// An empty path means the home directory, which is not to be moved or removed for a field that was left out.
fn named(field: &str, path: &str) -> ApiResult<String> {
    if path.is_empty() { Err(ApiError::invalid(format!("{field} must not be empty"))) } else { Ok(from_home(path)) }
}

pub(super) async fn move_entry(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let request = MoveFile {
        from: named("source", &call.source)?,
        to: named("destination", &call.destination)?,
        user: session.user,
    };
    entry_reply(&state.control.e2b_files.move_file(&session.caller, &session.id, request).await?)
}

pub(super) async fn remove(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let request = DeleteFile { path: named("path", &call.path)?, recursive: true, user: session.user };
    match state.control.e2b_files.delete_file(&session.caller, &session.id, request).await {
        Err(error) if error.code() != ErrorCode::FileNotFound => Err(error.into()),
        _ => Ok(Json(json!({}))),
    }
}

pub(super) async fn list(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let (path, depth) = (Some(from_home(&call.path)), call.depth.max(1));
    let query = FileQuery { path, recursive: depth > 1, user: session.user, ..FileQuery::default() };
    let listing = state.control.e2b_files.list_files(&session.caller, &session.id, query).await?;
    let entries = to_depth(&listing, depth)?.into_iter().map(|entry| describe(&listing.path, entry));
    Ok(Json(json!({ "entries": Vec::from_iter(entries) })))
}

/// The entries that are at most `depth` below the directory, or an error if the listing lacks some.
pub(in crate::e2b) fn to_depth(listing: &FileListing, depth: usize) -> ApiResult<Vec<&FileEntry>> {
    let (wanted, deeper): (Vec<_>, Vec<_>) =
        listing.entries.iter().partition(|entry| entry.name.split('/').count() <= depth.max(1));
    // A listing is cut at its deepest part, so with one entry below the depth, all above it are there.
    if listing.truncated && deeper.is_empty() {
        return Err(ApiError::invalid(format!(
            "{} holds more than the {} entries of one listing",
            listing.path,
            wanted.len()
        )));
    }
    Ok(wanted)
}

async fn start_watch(state: &AppState, session: &Session, call: &Call) -> ApiResult<Watch> {
    let query = WatchQuery { path: from_home(&call.path), recursive: call.recursive, user: session.user.clone() };
    Ok(state.control.e2b_files.watch_directory(&session.caller, &session.id, query).await?)
}

/// With the watched `directory`, the event also describes its entry, if that is still there.
async fn event(state: &AppState, session: &Session, directory: Option<&str>, change: FileChange) -> ApiResult<Value> {
    let kind = match change.kind {
        FileChangeKind::Create => "EVENT_TYPE_CREATE",
        FileChangeKind::Write => "EVENT_TYPE_WRITE",
        FileChangeKind::Remove => "EVENT_TYPE_REMOVE",
        FileChangeKind::Rename => "EVENT_TYPE_RENAME",
        FileChangeKind::Attributes => "EVENT_TYPE_CHMOD",
        FileChangeKind::Overflow => {
            return Err(Error::conflict("the watch missed changes: too many went unread").into());
        }
    };
    let mut event = json!({ "name": change.name, "type": kind });
    if let Some(directory) =
        directory.filter(|_| !matches!(change.kind, FileChangeKind::Remove | FileChangeKind::Rename))
    {
        let query = PathQuery { path: format!("{directory}/{}", change.name), user: session.user.clone() };
        if let Ok(entry) = state.control.e2b_files.stat_file(&session.caller, &session.id, query).await {
            event["entry"] = describe("", &entry);
        }
    }
    Ok(event)
}

pub(super) async fn watch(State(state): State<AppState>, session: Session, body: Body) -> ApiResult<Response> {
    let call: Call = connect::only_message(body).await?;
    let watch = start_watch(&state, &session, &call).await?;
    let (directory, changes) =
        (call.include_entry.then(|| watch.path.clone()), state.until_shutdown(watch.changes()).boxed());
    let events = changes.then(move |change| {
        let (state, session, directory) = (state.clone(), session.clone(), directory.clone());
        async move {
            Ok::<_, Failure>(json!({ "filesystem": event(&state, &session, directory.as_deref(), change?).await? }))
        }
    });
    Ok(connect::reply(stream::iter([Ok(json!({ "start": {} }))]).chain(events), json!({ "keepalive": {} })))
}

/// A watcher's id is the watch's number, and then its directory if events are to describe their entries.
pub(super) async fn create_watcher(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let watch = start_watch(&state, &session, &call).await?;
    let directory = if call.include_entry { watch.path.clone() } else { String::new() };
    Ok(Json(json!({ "watcherId": format!("{:016x}:{directory}", watch.detach().0) })))
}

fn parse_watcher(id: &str) -> ApiResult<(WatchId, Option<&str>)> {
    let parsed =
        id.split_once(':').and_then(|(number, directory)| Some((u64::from_str_radix(number, 16).ok()?, directory)));
    let (number, directory) = parsed.ok_or_else(|| ApiError::not_found("there is no such watcher"))?;
    Ok((WatchId(number), Some(directory).filter(|directory| !directory.is_empty())))
}

pub(super) async fn poll_watcher(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    let ((id, directory), mut events) = (parse_watcher(&call.watcher_id)?, Vec::new());
    for change in state.control.e2b_files.poll_watch(&session.caller, &session.id, id).await? {
        events.push(event(&state, &session, directory, change).await?);
    }
    Ok(Json(json!({ "events": events })))
}

pub(super) async fn remove_watcher(State(state): State<AppState>, session: Session, Json(call): Json<Call>) -> Reply {
    state.control.e2b_files.stop_watch(&session.caller, &session.id, parse_watcher(&call.watcher_id)?.0).await?;
    Ok(Json(json!({})))
}
