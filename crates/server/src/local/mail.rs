//! The email data routes. Their id is that of the mail server, or of its sandbox.

use axum::extract::State;
use sandlot_api::Timestamp;
use sandlot_api::local::{Email, EmailAttachment, Initialized, LocalError, MailData, MailDump, Mailbox, OCCUPIED};
use sandlot_environments::Address;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::validation::{Field, Violations};
use super::wire::{Auth, Input, Query, Reply};
use crate::extract::{Json, Path};
use crate::{AppState, Routes, Routing};

const SERVER_NAME: &str = "poste_email_toolathlon";
const MAX_ATTACHMENT_BYTES: u64 = 10 << 20;

pub(super) fn routes() -> Routes {
    Routes::new().add(Routing::HostedServer, routes!(initialize_mail)).add(Routing::HostedServer, routes!(dump_mail))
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
    state.environments.initialize_data(&caller, &id, SERVER_NAME, json!(data)).await?;
    let message = format!("Mailboxes initialized: {}", data.users.len());
    Ok(Json(Initialized { sandbox_id: id, status: OCCUPIED.into(), message }))
}

/// Get all mail, in the form that initialize takes
#[utoipa::path(get, path = "/local-sandbox/poste_email_toolathlon/{id}/dump", tag = "local-sandbox",
    params(("id" = String, Path)),
    responses((status = 200, body = MailDump), (status = "default", body = LocalError)))]
async fn dump_mail(State(state): State<AppState>, Auth(caller): Auth, Path(id): Path<String>) -> Reply<Json<MailDump>> {
    let data = state.environments.dump_data(&caller, &id, SERVER_NAME).await?;
    Ok(Json(MailDump { sandbox_id: id, server_name: SERVER_NAME.into(), dumped_at: Timestamp::now(), data }))
}

/// The body may be left out.
fn check_mail_data(body: &Value) -> Result<MailData, Violations> {
    let mut violations = Violations::default();
    let body = Field::root("body", body);
    body.members(&mut violations);
    let mut data = MailData::default();
    for (user, field) in body.member("users").members(&mut violations).unwrap_or_default() {
        let address = field.accept(&mut violations, Address::parse(user));
        let items = field.object(&mut violations).and_then(|field| field.member("emails").items(&mut violations));
        let emails = items.into_iter().flatten().filter_map(|item| check_email(item, &mut violations));
        let mailbox = data
            .users
            .entry(address.as_ref().map_or("", Address::as_str).to_owned())
            .or_insert(Mailbox { emails: None });
        mailbox.emails.get_or_insert_default().extend(emails);
    }
    violations.or_ok(data)
}

fn check_email(field: Field<'_>, violations: &mut Violations) -> Option<Email> {
    let field = field.object(violations)?;
    let [subject, from_addr, to_addr] = ["subject", "from_addr", "to_addr"].map(|name| {
        let member = field.member(name).required(violations);
        check_header(&member, violations).unwrap_or_default()
    });
    let [email_id, cc_addr, bcc_addr, date, message_id, folder] =
        ["email_id", "cc_addr", "bcc_addr", "date", "message_id", "folder"]
            .map(|name| check_header(&field.member(name), violations));
    let [body_text, body_html] =
        ["body_text", "body_html"].map(|name| field.member(name).string(violations).map(Into::into));
    let [is_read, is_important] = ["is_read", "is_important"].map(|name| field.member(name).boolean(violations));
    let attachments = field.member("attachments").items(violations).map(|items| {
        let check = |item: Field<'_>| {
            let item = item.object(violations)?;
            Some(EmailAttachment {
                filename: check_header(&item.member("filename").required(violations), violations)?,
                content_type: check_header(&item.member("content_type"), violations),
                size: item.member("size").integer(violations, 0..=MAX_ATTACHMENT_BYTES),
            })
        };
        items.into_iter().filter_map(check).collect()
    });
    Some(Email {
        email_id,
        subject,
        from_addr,
        to_addr,
        cc_addr,
        bcc_addr,
        date,
        message_id,
        body_text,
        body_html,
        is_read,
        is_important,
        folder,
        attachments,
    })
}

fn check_header(field: &Field<'_>, violations: &mut Violations) -> Option<String> {
    let text = field.string(violations)?;
    if text.contains(['\r', '\n']) {
        return field.reject(violations, "value_error", "Value error, a header is one line");
    }
    Some(text.into())
}
