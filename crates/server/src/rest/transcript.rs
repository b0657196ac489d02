//! Both output streams of a command, in order.

use axum::extract::State;
use sandlot_api::ExecutionId;
use sandlot_api::transcript::{Transcript, TranscriptQuery};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new().add(Routing::Execution, routes!(read_transcript))
}

/// Read both streams in order
///
/// The order is that in which the server received them. The call never waits, and wakes no sandbox.
#[utoipa::path(get, path = "/v1/executions/{id}/transcript", tag = "executions",
    params(("id" = String, Path), TranscriptQuery),
    responses((status = 200, description = "All that is kept from those offsets on", body = Transcript)),
)]
async fn read_transcript(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
    Query(query): Query<TranscriptQuery>,
) -> ApiResult<Json<Transcript>> {
    Ok(Json(state.control.executions.transcript(&caller, &id, query).await?))
}
