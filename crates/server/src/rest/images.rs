//! Images and registry credentials.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandlot_api::events::ImageEvent;
use sandlot_api::images::ImageRemoval;
use sandlot_api::images::{
    BuildImage, CommitSandbox, Image, ImageLog, ImportImage, PruneImages, Pruned, PullImage, Registry, RegistryLogin,
    StartCommand, TagImage,
};
use sandlot_api::{Deleted, List, SandboxId};
use sandlot_control::Progress;
use serde::Serialize;
use tokio::sync::watch;
use utoipa_axum::routes;

use super::events::event_stream;
use super::files::{Binary, attachment};
use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query, patient};
use crate::{AppState, Routes, Routing};

/// How far the log may run ahead of a slow client before lines are left out.
const MAX_UNSENT_BYTES: usize = 4 << 20;
const GAP: &str = "[lines left out]\n";

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::SameNodeForKey, routes!(list_images))
        .add(Routing::SameNodeForKey, routes!(pull_image))
        .add(Routing::SameNodeForKey, routes!(import_images))
        .add(Routing::SameNodeForKey, routes!(build_image))
        .add(Routing::SameNodeForKey, routes!(prune_images))
        .add(Routing::SameNodeForKey, routes!(get_image, delete_image))
        .add(Routing::SameNodeForKey, routes!(preview_image_removal))
        .add(Routing::SameNodeForKey, routes!(set_start_command, clear_start_command))
        .add(Routing::SameNodeForKey, routes!(tag_image))
        .add(Routing::SameNodeForKey, routes!(save_image))
        .add(Routing::Sandbox, routes!(commit_sandbox))
        .add(Routing::AnyNode, routes!(list_registries))
        .add(Routing::AnyNode, routes!(save_registry, delete_registry))
}

/// List images
#[utoipa::path(get, path = "/v1/images", tag = "images", responses((status = 200, body = List<Image>)))]
async fn list_images(Auth(caller): Auth, State(state): State<AppState>) -> ApiResult<Json<List<Image>>> {
    Ok(Json(state.control.images.list_images(&caller).await?))
}

/// Get an image
#[utoipa::path(
    get, path = "/v1/images/{name}", tag = "images", params(("name" = String, Path, description = "Percent-encoded")),
    responses((status = 200, body = Image))
)]
async fn get_image(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
) -> ApiResult<Json<Image>> {
    Ok(Json(state.control.images.get_image(&caller, &name).await?))
}

/// Remove a name, and the image with its last one
#[utoipa::path(
    delete, path = "/v1/images/{name}", tag = "images", params(("name" = String, Path, description = "Percent-encoded")),
    responses((status = 200, body = Deleted))
)]
async fn delete_image(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.images.delete_image(&caller, &name).await?))
}

/// Ask what removing a name would do
#[utoipa::path(
    get, path = "/v1/images/{name}/removal", tag = "images",
    params(("name" = String, Path, description = "Percent-encoded")),
    responses((status = 200, body = ImageRemoval))
)]
async fn preview_image_removal(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
) -> ApiResult<Json<ImageRemoval>> {
    Ok(Json(state.control.images.preview_removal(&caller, &name).await?))
}

/// Remove unused pulled images and the build cache
#[utoipa::path(
    post, path = "/v1/images/prune", tag = "images", request_body = PruneImages,
    responses((status = 200, body = Pruned))
)]
async fn prune_images(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Json(request): Json<PruneImages>,
) -> ApiResult<Json<Pruned>> {
    Ok(Json(state.control.images.prune_images(&caller, request).await?))
}

/// Pull an image, or update one whose tag has moved
#[utoipa::path(
    post, path = "/v1/images/pull", tag = "images", request_body = PullImage,
    responses((status = 200, content((Image = "application/json"), (ImageEvent<Image> = "text/event-stream"))))
)]
async fn pull_image(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Json(request): Json<PullImage>,
) -> ApiResult<Response> {
    reply(request.stream, |log| async move { state.control.images.pull_image(&caller, &request, &log).await }).await
}

/// Import a `docker save` or OCI archive
#[utoipa::path(
    post, path = "/v1/images/import", tag = "images", params(ImportImage),
    request_body(content_type = "application/x-tar", description = "The archive, plain or with gzip, zstd or xz"),
    responses((status = 200, content((List<Image> = "application/json"), (ImageEvent<List<Image>> = "text/event-stream"))))
)]
async fn import_images(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Query(query): Query<ImportImage>,
    archive: Body,
) -> ApiResult<Response> {
    reply(query.stream, |log| async move {
        state.control.images.import_images(&caller, query.name.as_deref(), patient(archive), &log).await
    })
    .await
}

/// Build an image from a Dockerfile
///
/// Hanging up stops the build. The steps that had finished stay cached. A file `.sandlot-secrets/ID` in the context is
/// a secret for `RUN --mount=type=secret,id=ID`, and `COPY` cannot see it.
#[utoipa::path(
    post, path = "/v1/images/build", tag = "images", params(BuildImage),
    request_body(content_type = "application/x-tar", description = "The context, plain or with gzip, zstd or xz"),
    responses((status = 200, content((Image = "application/json"), (ImageEvent<Image> = "text/event-stream"))))
)]
async fn build_image(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Query(query): Query<BuildImage>,
    context: Body,
) -> ApiResult<Response> {
    reply(
        query.stream,
        |log| async move { state.control.images.build_image(&caller, query, patient(context), &log).await },
    )
    .await
}

/// Give an image another name
#[utoipa::path(
    post, path = "/v1/images/{name}/tag", tag = "images", request_body = TagImage,
    params(("name" = String, Path, description = "Percent-encoded")), responses((status = 200, body = Image))
)]
async fn tag_image(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
    Json(request): Json<TagImage>,
) -> ApiResult<Json<Image>> {
    Ok(Json(state.control.images.tag_image(&caller, &name, request).await?))
}

/// Download an image as an OCI archive
#[utoipa::path(
    get, path = "/v1/images/{name}/archive", tag = "images",
    params(("name" = String, Path, description = "Percent-encoded")),
    responses((status = 200, description = "The archive", body = inline(Binary), content_type = "application/x-tar"))
)]
async fn save_image(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
) -> ApiResult<Response> {
    Ok(attachment("application/x-tar", state.control.images.save_image(&caller, &name).await?))
}

/// Keep a sandbox's disk as an image
///
/// The image has the files of one moment, and none of the sandbox's variables, secrets or processes.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/image", tag = "images", params(("id" = String, Path)), request_body = CommitSandbox,
    responses((status = 200, content((Image = "application/json"), (ImageEvent<Image> = "text/event-stream"))))
)]
async fn commit_sandbox(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(id): Path<SandboxId>,
    Json(request): Json<CommitSandbox>,
) -> ApiResult<Response> {
    reply(request.stream, |log| async move { state.control.images.commit_sandbox(&caller, &id, request, &log).await })
        .await
}

/// Set an image's start command
///
/// It is run once, and kept only if it becomes ready.
#[utoipa::path(
    put, path = "/v1/images/{name}/start", tag = "images", request_body = StartCommand,
    params(("name" = String, Path, description = "Percent-encoded")), responses((status = 200, body = Image))
)]
async fn set_start_command(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
    Json(start): Json<StartCommand>,
) -> ApiResult<Json<Image>> {
    Ok(Json(state.control.images.set_start_command(&caller, &name, Some(start)).await?))
}

/// Clear an image's start command
#[utoipa::path(
    delete, path = "/v1/images/{name}/start", tag = "images",
    params(("name" = String, Path, description = "Percent-encoded")), responses((status = 200, body = Image))
)]
async fn clear_start_command(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
) -> ApiResult<Json<Image>> {
    Ok(Json(state.control.images.set_start_command(&caller, &name, None).await?))
}

/// List the registries that the account has credentials for
#[utoipa::path(get, path = "/v1/registries", tag = "images", responses((status = 200, body = List<Registry>)))]
async fn list_registries(Auth(caller): Auth, State(state): State<AppState>) -> ApiResult<Json<List<Registry>>> {
    Ok(Json(state.control.images.list_registry_logins(&caller).await?))
}

/// Save credentials for a registry
#[utoipa::path(
    put, path = "/v1/registries/{name}", tag = "images", request_body = RegistryLogin,
    params(("name" = String, Path, description = "HOST or HOST:PORT")), responses((status = 200, body = Registry))
)]
async fn save_registry(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
    Json(login): Json<RegistryLogin>,
) -> ApiResult<Json<Registry>> {
    Ok(Json(state.control.images.save_registry_login(&caller, &name, login).await?))
}

/// Forget the credentials for a registry
#[utoipa::path(
    delete, path = "/v1/registries/{name}", tag = "images",
    params(("name" = String, Path, description = "HOST or HOST:PORT")), responses((status = 200, body = Deleted))
)]
async fn delete_registry(
    Auth(caller): Auth,
    State(state): State<AppState>,
    Path(name): Path<String>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.images.delete_registry_login(&caller, &name).await?))
}

/// Answers with the job's result, or with `log` events and then `result` or `error`.
///
/// The stream begins at the first line of the log, so a request that is refused outright gets its proper status.
async fn reply<T, F>(streamed: bool, job: impl FnOnce(Progress) -> F) -> ApiResult<Response>
where
    T: Serialize + Send + 'static,
    F: Future<Output = sandlot_control::Result<T>> + Send + 'static,
{
    if !streamed {
        return Ok(Json(job(Progress::silent()).await?).into_response());
    }
    let (unsent, mut news) = watch::channel(String::new());
    let unsent = Arc::new(unsent);
    let mut job = Box::pin(job(log_into(unsent.clone())));
    let early = tokio::select! {
        biased;
        outcome = &mut job => match outcome {
            Err(error) if unsent.borrow().is_empty() => return Err(error.into()),
            outcome => Some(outcome),
        },
        _ = news.changed() => None,
    };
    news.mark_changed();
    let job = Box::pin(async move {
        let outcome = if let Some(outcome) = early { outcome } else { job.await };
        outcome.map(ImageEvent::Result)
    });
    let batches = stream::unfold(Some((job, news, unsent)), |state| async move {
        let (mut job, mut news, unsent) = state?;
        let last = tokio::select! {
            last = &mut job => Some(last),
            _ = news.changed() => None,
        };
        let mut data = String::new();
        unsent.send_if_modified(|text| {
            std::mem::swap(text, &mut data);
            false
        });
        let log = (!data.is_empty()).then(|| Ok(ImageEvent::Log(ImageLog { data })));
        let state = last.is_none().then_some((job, news, unsent));
        Some((stream::iter(log.into_iter().chain(last)), state))
    });
    Ok(event_stream(batches.flatten(), ImageEvent::Error))
}

fn log_into(unsent: Arc<watch::Sender<String>>) -> Progress {
    Progress::new(move |line| {
        unsent.send_modify(|text| match text.len() {
            ..MAX_UNSENT_BYTES => text.extend([line, "\n"]),
            _ if text.ends_with(GAP) => {}
            _ => text.push_str(GAP),
        });
    })
}
