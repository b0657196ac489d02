//! Volumes, which take a key, and their files, which take the volume's token.

use std::path::Path as FilePath;

use axum::Extension;
use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{StatusCode, header};
use sandlot_api::ErrorKind;
use sandlot_api::files::{DeleteFile, FileEntry, FileKind, FileQuery, MakeDirectory, PathQuery, UploadQuery};
use sandlot_api::volumes::{CreateVolume, ListVolumes, Volume};
use sandlot_control::Caller;
use sandlot_control::e2b::Grant;
use sandlot_control::volumes::Rights;
use serde::Deserialize;
use serde_json::{Value, json};

use super::envd::{cleaned, to_depth};
use super::errors::{OtherFields, refuse_others};
use crate::AppState;
use crate::audit::{self, Made};
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path, Query, bearer_of, patient};

const PAGE: u32 = 100;

fn with_token(state: &AppState, caller: &Caller, volume: &Volume) -> ApiResult<Json<Value>> {
    let token = state.control.e2b_grants.token(caller, Grant::Volume(&volume.id))?;
    Ok(Json(json!({ "volumeID": volume.id, "name": volume.name, "token": token })))
}

#[derive(Deserialize)]
pub(super) struct NewVolume {
    name: String,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn create(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(NewVolume { name, others }): Json<NewVolume>,
) -> ApiResult<Response> {
    refuse_others(&others)?;
    let made = state.control.volumes.create_volume(&caller, CreateVolume { name, ..CreateVolume::default() }).await?;
    let reply = with_token(&state, &caller, &made)?;
    Ok((StatusCode::CREATED, Extension(Made(json!({ "id": made.id }))), reply).into_response())
}

/// Those of the key's project, which are the ones that its sandboxes can mount.
pub(super) async fn list(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<Vec<Value>>> {
    let (mut all, mut starting_after) = (Vec::new(), None);
    loop {
        let query = ListVolumes { limit: Some(PAGE), starting_after, project_id: Some(caller.project().clone()) };
        let page = state.control.volumes.list_volumes(&caller, query).await?;
        all.extend(page.data.iter().map(|volume| json!({ "volumeID": volume.id, "name": volume.name })));
        starting_after = page.next_cursor;
        if starting_after.is_none() {
            return Ok(Json(all));
        }
    }
}

pub(super) async fn get(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<Json<Value>> {
    with_token(&state, &caller, &state.control.volumes.get_volume(&caller, &id).await?)
}

pub(super) async fn delete(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    state.control.volumes.delete_volume(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The query of every call on a volume's files, and the body of a change of rights.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    path: String,
    depth: usize,
    force: bool,
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
}

/// A call on one path of a volume that has shown its token.
pub(super) struct Call {
    state: AppState,
    caller: Caller,
    volume: String,
    options: Options,
}

impl FromRequestParts<AppState> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &AppState) -> ApiResult<Self> {
        let Path(volume): Path<String> = Path::from_request_parts(head, state).await?;
        let token = bearer_of(&head.headers).unwrap_or_default();
        let caller = state.control.e2b_grants.admit(token, Grant::Volume(&volume)).await?;
        audit::identify(&caller);
        let Query(options) = Query::from_request_parts(head, state).await?;
        Ok(Self { state: state.clone(), caller, volume, options })
    }
}

impl Call {
    async fn stat(&self, path: &str) -> ApiResult<FileEntry> {
        let query = PathQuery { path: path.to_owned(), user: None };
        Ok(self.state.control.volumes.stat_file(&self.caller, &self.volume, query).await?)
    }

    /// Without `force`, nothing is replaced and no parent is made.
    async fn check_place(&self) -> ApiResult<()> {
        let Options { path, force, .. } = &self.options;
        if *force {
            return Ok(());
        }
        match self.stat(path).await {
            Ok(_) => Err(ApiError::new(ErrorKind::Conflict, format!("{path} already exists: pass force"))),
            Err(error) if error.kind == ErrorKind::NotFound => self.stat(&format!("/{}", parent(path))).await.map(drop),
            Err(error) => Err(error),
        }
    }

    /// Sets the rights that `given` has, and describes the path.
    async fn set_and_describe(&self, given: &Options) -> ApiResult<Json<Value>> {
        let (path, rights) = (&self.options.path, Rights { uid: given.uid, gid: given.gid, mode: given.mode });
        let entry = match rights == Rights::default() {
            true => self.stat(path).await?,
            false => self.state.control.volumes.set_rights(&self.caller, &self.volume, path, rights).await?,
        };
        Ok(Json(describe(path, &entry)))
    }
}

fn parent(path: &str) -> &str {
    path.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn describe(path: &str, entry: &FileEntry) -> Value {
    let path = cleaned(&FilePath::new("/").join(path));
    let number = |id: &Option<String>| id.as_ref().and_then(|id| id.parse::<u32>().ok()).unwrap_or_default();
    let kind = match entry.kind {
        FileKind::File => "file",
        FileKind::Dir => "directory",
        FileKind::Symlink => "symlink",
        FileKind::Other => "unknown",
    };
    // All three times are required, but Sandlot tells only one.
    let time = entry.modified_at.unwrap_or_default();
    let mut described = json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind,
        "size": entry.size_bytes,
        "mode": u32::from_str_radix(&entry.mode, 8).unwrap_or_default(),
        "uid": number(&entry.owner),
        "gid": number(&entry.group),
        "atime": time,
        "mtime": time,
        "ctime": time,
    });
    if let Some(target) = &entry.target {
        described["target"] = json!(target);
    }
    described
}

pub(super) async fn stat(call: Call) -> ApiResult<Json<Value>> {
    call.set_and_describe(&Options::default()).await
}

/// Changes the owner too.
pub(super) async fn chmod(call: Call, Json(rights): Json<Options>) -> ApiResult<Json<Value>> {
    call.set_and_describe(&rights).await
}

pub(super) async fn remove(Call { state, caller, volume, options }: Call) -> ApiResult<StatusCode> {
    let request = DeleteFile { path: options.path, recursive: true, user: None };
    state.control.volumes.delete_file(&caller, &volume, request).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn list_directory(Call { state, caller, volume, options }: Call) -> ApiResult<Json<Vec<Value>>> {
    let query = FileQuery { path: Some(options.path), recursive: options.depth > 1, ..FileQuery::default() };
    let listing = state.control.volumes.list_files(&caller, &volume, query).await?;
    let entries = to_depth(&listing, options.depth)?.into_iter();
    Ok(Json(entries.map(|entry| describe(&format!("{}/{}", listing.path, entry.name), entry)).collect()))
}

pub(super) async fn make_directory(call: Call) -> ApiResult<(StatusCode, Json<Value>)> {
    call.check_place().await?;
    let request = MakeDirectory { path: call.options.path.clone(), user: None };
    call.state.control.volumes.make_directory(&call.caller, &call.volume, request).await?;
    Ok((StatusCode::CREATED, call.set_and_describe(&call.options).await?))
}

pub(super) async fn download(Call { state, caller, volume, options }: Call) -> ApiResult<Response> {
    let query = PathQuery { path: options.path, user: None };
    let bytes = state.control.volumes.download_file(&caller, &volume, query).await?;
    // A guest's bytes must never be rendered on the API's origin.
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((headers, Body::from_stream(bytes)).into_response())
}

pub(super) async fn upload(call: Call, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    call.check_place().await?;
    // The mode goes with the file, so that a private one is never open to all.
    let mode = call.options.mode.map(|mode| format!("{mode:o}"));
    let query = UploadQuery { path: call.options.path.clone(), mode, user: None };
    call.state.control.volumes.upload_file(&call.caller, &call.volume, query, patient(body)).await?;
    Ok((StatusCode::CREATED, call.set_and_describe(&call.options).await?))
}
