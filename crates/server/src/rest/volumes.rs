//! Volumes and their files.

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use sandlot_api::files::{
    DeleteFile, FileDeleted, FileEntry, FileQuery, FileWritten, MakeDirectory, MoveFile, PathQuery, UploadQuery,
    WriteFile,
};
use sandlot_api::volumes::{CreateVolume, ListVolumes, Volume};
use sandlot_api::{Deleted, Page};
use utoipa_axum::routes;

use super::files::{Binary, FileOrListing, attachment};
use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query, patient};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Volume, routes!(create_volume))
        .add(Routing::AnyNode, routes!(list_volumes))
        .add(Routing::VolumeRecord, routes!(get_volume, delete_volume))
        .add(Routing::Volume, routes!(read_volume_file, write_volume_file, delete_volume_file))
        .add(Routing::Volume, routes!(download_volume_file, upload_volume_file))
        .add(Routing::Volume, routes!(stat_volume_file))
        .add(Routing::Volume, routes!(make_volume_directory))
        .add(Routing::Volume, routes!(move_volume_file))
}

/// Create a volume
#[utoipa::path(post, path = "/v1/volumes", tag = "volumes",
    request_body = CreateVolume,
    responses((status = 201, description = "The volume", body = Volume)),
)]
async fn create_volume(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(request): Json<CreateVolume>,
) -> ApiResult<(StatusCode, Json<Volume>)> {
    Ok((StatusCode::CREATED, Json(state.control.volumes.create_volume(&caller, request).await?)))
}

/// List volumes
#[utoipa::path(get, path = "/v1/volumes", tag = "volumes",
    params(ListVolumes),
    responses((status = 200, description = "Newest first", body = Page<Volume>)),
)]
async fn list_volumes(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<ListVolumes>,
) -> ApiResult<Json<Page<Volume>>> {
    Ok(Json(state.control.volumes.list_volumes(&caller, query).await?))
}

/// Get a volume
#[utoipa::path(get, path = "/v1/volumes/{name}", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id")),
    responses((status = 200, description = "The volume", body = Volume)),
)]
async fn get_volume(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
) -> ApiResult<Json<Volume>> {
    Ok(Json(state.control.volumes.get_volume(&caller, &name).await?))
}

/// Delete a volume and its files
///
/// It is refused while a running or paused sandbox mounts the volume.
#[utoipa::path(delete, path = "/v1/volumes/{name}", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id")),
    responses((status = 200, description = "It is gone", body = Deleted)),
)]
async fn delete_volume(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.volumes.delete_volume(&caller, &name).await?))
}

/// Read a volume's file, or list a directory
///
/// In all of a volume's file routes, a path starts at the top of the volume, and `user` must be left out.
#[utoipa::path(get, path = "/v1/volumes/{name}/files", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id"), FileQuery),
    responses((status = 200, description = "The content, or with `list` the entries", body = FileOrListing)),
)]
async fn read_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<FileQuery>,
) -> ApiResult<Json<FileOrListing>> {
    Ok(Json(match query.list {
        true => FileOrListing::Listing(state.control.volumes.list_files(&caller, &name, query).await?),
        false => FileOrListing::File(state.control.volumes.read_file(&caller, &name, query).await?),
    }))
}

/// Write a volume's file
#[utoipa::path(put, path = "/v1/volumes/{name}/files", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id")),
    request_body = WriteFile,
    responses((status = 200, description = "The file is on disk", body = FileWritten)),
)]
async fn write_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Json(request): Json<WriteFile>,
) -> ApiResult<Json<FileWritten>> {
    Ok(Json(state.control.volumes.write_file(&caller, &name, request).await?))
}

/// Delete a volume's file or directory
#[utoipa::path(delete, path = "/v1/volumes/{name}/files", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id"), DeleteFile),
    responses((status = 200, description = "It is gone", body = FileDeleted)),
)]
async fn delete_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<DeleteFile>,
) -> ApiResult<Json<FileDeleted>> {
    Ok(Json(state.control.volumes.delete_file(&caller, &name, query).await?))
}

/// Download a volume's file of any size
#[utoipa::path(get, path = "/v1/volumes/{name}/files/raw", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id"), PathQuery),
    responses((status = 200, description = "The bytes", body = inline(Binary), content_type = "application/octet-stream")),
)]
async fn download_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<PathQuery>,
) -> ApiResult<Response> {
    Ok(attachment("application/octet-stream", state.control.volumes.download_file(&caller, &name, query).await?))
}

/// Upload a file of any size to a volume
///
/// An existing file is untouched unless the whole body arrives.
#[utoipa::path(put, path = "/v1/volumes/{name}/files/raw", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id"), UploadQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The file is on disk", body = FileWritten)),
)]
async fn upload_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<UploadQuery>,
    body: Body,
) -> ApiResult<Json<FileWritten>> {
    Ok(Json(state.control.volumes.upload_file(&caller, &name, query, patient(body)).await?))
}

/// Describe a volume's file, directory or link
#[utoipa::path(get, path = "/v1/volumes/{name}/files/stat", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id"), PathQuery),
    responses((status = 200, description = "What is at the path", body = FileEntry)),
)]
async fn stat_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<PathQuery>,
) -> ApiResult<Json<FileEntry>> {
    Ok(Json(state.control.volumes.stat_file(&caller, &name, query).await?))
}

/// Make a directory in a volume
#[utoipa::path(post, path = "/v1/volumes/{name}/files/mkdir", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id")),
    request_body = MakeDirectory,
    responses(
        (status = 201, description = "The new directory", body = FileEntry),
        (status = 200, description = "It was there already", body = FileEntry),
    ),
)]
async fn make_volume_directory(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Json(request): Json<MakeDirectory>,
) -> ApiResult<(StatusCode, Json<FileEntry>)> {
    let (entry, is_new) = state.control.volumes.make_directory(&caller, &name, request).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(entry)))
}

/// Move a volume's file or directory
#[utoipa::path(post, path = "/v1/volumes/{name}/files/move", tag = "volumes",
    params(("name" = String, Path, description = "The volume's name or id")),
    request_body = MoveFile,
    responses((status = 200, description = "What is now at `to`", body = FileEntry)),
)]
async fn move_volume_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Json(request): Json<MoveFile>,
) -> ApiResult<Json<FileEntry>> {
    Ok(Json(state.control.volumes.move_file(&caller, &name, request).await?))
}
