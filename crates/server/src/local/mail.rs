//! The email data routes. Their id is that of the mail server, or of its sandbox.

use axum::extract::State;
use sandlot_api::Timestamp;
use sandlot_api::local::{Initialized, LocalError, MailData, MailDump, OCCUPIED};
use sandlot_control::local::check_mail_data;
use utoipa_axum::routes;

use super::wire::{Auth, Input, Query, Reply};
use crate::extract::{Json, Path};
use crate::{AppState, Routes};

const SERVER_NAME: &str = "poste_email_toolathlon";

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(initialize_mail)).routes(routes!(dump_mail))
}

/// Replace the mail of the users given
#[utoipa::path(post, path = "/local-sandbox/poste_email_toolathlon/{id}/initialize", tag = "local-sandbox",
    params(("id" = String, Path)), request_body = Option<MailData>,
    responses((status = 200, body = Initialized), (status = "default", body = LocalError)))]
async fn initialize_mail(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    _: Query,
    Input(body): Input,
) -> Reply<Json<Initialized>> {
    let data = check_mail_data(&body)?;
    state.control.initialize_mail(&caller, &id, SERVER_NAME, &data).await?;
    let message = format!("Mailboxes initialized: {}", data.users.len());
    Ok(Json(Initialized { sandbox_id: id, status: OCCUPIED.into(), message }))
}

/// Get all mail, in the form that initialize takes
#[utoipa::path(get, path = "/local-sandbox/poste_email_toolathlon/{id}/dump", tag = "local-sandbox",
    params(("id" = String, Path)),
    responses((status = 200, body = MailDump), (status = "default", body = LocalError)))]
async fn dump_mail(State(state): State<AppState>, Auth(caller): Auth, Path(id): Path<String>) -> Reply<Json<MailDump>> {
    let data = state.control.dump_mail(&caller, &id, SERVER_NAME).await?;
    Ok(Json(MailDump { sandbox_id: id, server_name: SERVER_NAME.into(), dumped_at: Timestamp::now(), data }))
}
