//! The pool of ready guests.

use axum::extract::State;
use sandlot_api::pool::{FillPool, Pool};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new().add(Routing::Create, routes!(fill_pool))
}

/// Ask for ready guests
///
/// Makes copies of an image or snapshot ready for creates that are about to come, and answers when they are. They cost
/// nothing, and those that no create takes go after five minutes.
#[utoipa::path(
    post, path = "/v1/pool", tag = "sandboxes",
    request_body = FillPool,
    responses((status = 200, description = "How many are ready", body = Pool)),
)]
async fn fill_pool(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(request): Json<FillPool>,
) -> ApiResult<Json<Pool>> {
    Ok(Json(state.control.creation.fill_pool(&caller, request).await?))
}
