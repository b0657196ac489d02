//! Files as JSON, as streamed bytes and as archives.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header;
use sandlot_api::SandboxId;
use sandlot_api::files::{
    ArchiveFormat, ArchiveQuery, ArchiveUnpacked, DeleteFile, FileContent, FileDeleted, FileListing, FileQuery,
    FileWritten, PathQuery, UploadQuery, WriteFile,
};
use sandlot_control::files::Download;
use serde::Serialize;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query, patient};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(read_file, write_file, delete_file))
        .add(Routing::Sandbox, routes!(download_file, upload_file))
        .add(Routing::Sandbox, routes!(download_archive, upload_archive))
}

/// Stands for a body of bare bytes in the OpenAPI document.
pub(super) enum Binary {}

impl ToSchema for Binary {}

impl PartialSchema for Binary {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::Binary)))
            .into()
    }
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum FileOrListing {
    File(FileContent),
    Listing(FileListing),
}

/// Read a file, or list a directory
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files", tag = "files",
    params(("id" = String, Path), FileQuery),
    responses((status = 200, description = "The content, or with `list` the entries", body = FileOrListing)),
)]
async fn read_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<FileQuery>,
) -> ApiResult<Json<FileOrListing>> {
    Ok(Json(match query.list {
        true => FileOrListing::Listing(state.control.files.list_files(&caller, &id, query).await?),
        false => FileOrListing::File(state.control.files.read_file(&caller, &id, query).await?),
    }))
}

/// Write a file
#[utoipa::path(put, path = "/v1/sandboxes/{id}/files", tag = "files",
    params(("id" = String, Path)),
    request_body = WriteFile,
    responses((status = 200, description = "The file is in place", body = FileWritten)),
)]
async fn write_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<WriteFile>,
) -> ApiResult<Json<FileWritten>> {
    Ok(Json(state.control.files.write_file(&caller, &id, request).await?))
}

/// Delete a file or a directory
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/files", tag = "files",
    params(("id" = String, Path), DeleteFile),
    responses((status = 200, description = "It is gone", body = FileDeleted)),
)]
async fn delete_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<DeleteFile>,
) -> ApiResult<Json<FileDeleted>> {
    Ok(Json(state.control.files.delete_file(&caller, &id, query).await?))
}

/// Download a file of any size
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files/raw", tag = "files",
    params(("id" = String, Path), PathQuery),
    responses((status = 200, description = "The bytes", body = inline(Binary), content_type = "application/octet-stream")),
)]
async fn download_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<PathQuery>,
) -> ApiResult<Response> {
    Ok(attachment("application/octet-stream", state.control.files.download_file(&caller, &id, query).await?))
}

/// Upload a file of any size
///
/// An existing file is untouched unless the whole body arrives.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/files/raw", tag = "files",
    params(("id" = String, Path), UploadQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The file is in place", body = FileWritten)),
)]
async fn upload_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<UploadQuery>,
    body: Body,
) -> ApiResult<Json<FileWritten>> {
    Ok(Json(state.control.files.upload_file(&caller, &id, query, patient(body)).await?))
}

/// Download a directory as a tar or tar.gz
#[utoipa::path(get, path = "/v1/sandboxes/{id}/archive", tag = "files",
    params(("id" = String, Path), ArchiveQuery),
    responses((status = 200, description = "The archive, rooted at `.`", content(
        (inline(Binary) = "application/gzip"),
        (inline(Binary) = "application/x-tar"),
    ))),
)]
async fn download_archive(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<ArchiveQuery>,
) -> ApiResult<Response> {
    let content_type = match query.format {
        ArchiveFormat::Tar => "application/x-tar",
        ArchiveFormat::TarGz => "application/gzip",
    };
    Ok(attachment(content_type, state.control.files.download_archive(&caller, &id, query).await?))
}

/// Unpack a tar or tar.gz over a directory
#[utoipa::path(put, path = "/v1/sandboxes/{id}/archive", tag = "files",
    params(("id" = String, Path), PathQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "It is unpacked", body = ArchiveUnpacked)),
)]
async fn upload_archive(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<PathQuery>,
    body: Body,
) -> ApiResult<Json<ArchiveUnpacked>> {
    Ok(Json(state.control.files.upload_archive(&caller, &id, query, patient(body)).await?))
}

/// A guest's bytes must never be rendered on the API's origin. A failure midway cuts the
/// connection, so that no client takes a part for the whole.
pub(super) fn attachment(content_type: &'static str, download: Download) -> Response {
    ([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, "attachment")], Body::from_stream(download))
        .into_response()
}
