//! Mailboxes: whose a client means, and their contents in and out.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sandlot_api::SandboxId;
use sandlot_api::local::{Email, EmailAttachment, MailAccess, MailData, Mailbox};
use serde::Serialize;
use serde_json::Value;

use super::catalogue::Mail;
use super::{Field, Violations, chore, rows, user};
use crate::{Access, Awake, Caller, Control, Error, Result, ids};

pub(super) const NOT_AN_ADDRESS: &str =
    "Value error, an email address here is name@domain, of letters, digits and the signs . _ + -";
const DEFAULT_ADDRESS: &str = "user@example.com";
const PASSWORD: &str = "password";
const MAX_TEXT_BYTES: usize = 254;
const MAX_ATTACHMENT_BYTES: u64 = 10 << 20;
const MAX_DUMP_BYTES: usize = 64 << 20;

/// The address in the one spelling that names its mailbox's folder.
pub(super) fn check_address(text: &str) -> Option<String> {
    let address = text.trim().to_ascii_lowercase();
    let (name, domain) = address.split_once('@')?;
    let is_plain = |part: &str, signs: &[u8]| {
        !part.is_empty()
            && !part.starts_with('.')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || signs.contains(&byte))
    };
    (address.len() <= MAX_TEXT_BYTES && is_plain(name, b"._+-") && is_plain(domain, b".-")).then_some(address)
}

#[derive(Serialize)]
pub(super) struct Account {
    pub email: String,
    /// The sandbox's mail system takes any.
    password: &'static str,
    pub name: String,
}

impl Account {
    /// `address` has been checked.
    pub fn default_for(address: Option<&str>) -> Self {
        let email = address.unwrap_or(DEFAULT_ADDRESS);
        Self { email: email.into(), password: PASSWORD, name: email.split('@').next().unwrap_or_default().into() }
    }

    /// From base64, in either alphabet, of `{email, password, name}`.
    pub fn from_header(header: &[u8]) -> Result<Self> {
        let invalid = |problem| Error::invalid(format!("x-email-config: {problem}"));
        let text = String::from_utf8_lossy(header).trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
        let config = URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        let config =
            config.ok_or_else(|| invalid("it must be base64 of a JSON object with email, password and name"))?;
        let address = config["email"].as_str().and_then(check_address);
        let mut account = Self::default_for(Some(&address.ok_or_else(|| invalid("email must be an address"))?));
        match config["name"].as_str() {
            Some(name) if name.len() > MAX_TEXT_BYTES || name.contains(char::is_control) => {
                return Err(invalid("name must be one short line"));
            }
            Some(name) if !name.is_empty() => account.name = name.into(),
            _ => {}
        }
        Ok(account)
    }

    pub fn access(self, mail: &Mail) -> MailAccess {
        MailAccess {
            email: self.email,
            password: self.password.into(),
            name: self.name,
            imap_server: "127.0.0.1".into(),
            imap_port: mail.imap_port,
            smtp_server: "127.0.0.1".into(),
            smtp_port: mail.smtp_port,
            use_ssl: false,
            use_starttls: false,
        }
    }
}

/// The body may be left out.
pub fn check_mail_data(body: &Value) -> Result<MailData, Violations> {
    let mut faults = Violations::default();
    let body = Field::root("body", body);
    body.members(&mut faults);
    let mut data = MailData::default();
    for (user, field) in body.member("users").members(&mut faults).unwrap_or_default() {
        let address = check_address(user).or_else(|| field.reject(&mut faults, "value_error", NOT_AN_ADDRESS));
        let items = field.object(&mut faults).and_then(|field| field.member("emails").items(&mut faults));
        let emails = items.into_iter().flatten().filter_map(|item| check_email(item, &mut faults));
        let mailbox = data.users.entry(address.unwrap_or_default()).or_insert(Mailbox { emails: None });
        mailbox.emails.get_or_insert_default().extend(emails);
    }
    faults.or_ok(data)
}

fn check_email(field: Field<'_>, faults: &mut Violations) -> Option<Email> {
    let field = field.object(faults)?;
    let [subject, from_addr, to_addr] = ["subject", "from_addr", "to_addr"].map(|name| {
        let member = field.member(name).required(faults);
        check_header(&member, faults).unwrap_or_default()
    });
    let [email_id, cc_addr, bcc_addr, date, message_id, folder] =
        ["email_id", "cc_addr", "bcc_addr", "date", "message_id", "folder"]
            .map(|name| check_header(&field.member(name), faults));
    let [body_text, body_html] =
        ["body_text", "body_html"].map(|name| field.member(name).string(faults).map(Into::into));
    let [is_read, is_important] = ["is_read", "is_important"].map(|name| field.member(name).boolean(faults));
    let attachments = field.member("attachments").items(faults).map(|items| {
        let check = |item: Field<'_>| {
            let item = item.object(faults)?;
            Some(EmailAttachment {
                filename: check_header(&item.member("filename").required(faults), faults)?,
                content_type: check_header(&item.member("content_type"), faults),
                size: item.member("size").integer(faults, 0..=MAX_ATTACHMENT_BYTES),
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

fn check_header(field: &Field<'_>, faults: &mut Violations) -> Option<String> {
    let text = field.string(faults)?;
    if text.contains(['\r', '\n']) {
        return field.reject(faults, "value_error", "Value error, a header is one line");
    }
    Some(text.into())
}

impl Control {
    /// `id` is that of a sandbox or of one of its servers; `server` names the mail server.
    pub async fn initialize_mail(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        server: &str,
        data: &MailData,
    ) -> Result<()> {
        let (awake, mail, file) = self.post_office(caller, id, server).await?;
        awake.guest.write_file(&user(), &file, None, serde_json::json!(data).to_string().into()).await?;
        chore(&awake.guest, [mail.command, vec!["initialize".into(), file]].concat()).await
    }

    pub async fn dump_mail(self: &Arc<Self>, caller: &Caller, id: &str, server: &str) -> Result<MailData> {
        let (awake, mail, file) = self.post_office(caller, id, server).await?;
        chore(&awake.guest, [mail.command, vec!["dump".into(), file.clone()]].concat()).await?;
        let dump = awake.guest.read_file(&user(), &file, MAX_DUMP_BYTES).await;
        awake.guest.remove_file(&user(), &file, false).await?;
        serde_json::from_slice(&dump?)
            .map_err(|fault| Error::conflict(format!("the sandbox's mail cannot be read: {fault}")))
    }

    /// The running sandbox, its mail system, and a name for the file that is passed to it.
    async fn post_office(self: &Arc<Self>, caller: &Caller, id: &str, server: &str) -> Result<(Awake, Mail, String)> {
        let asked = SandboxId::new(id);
        let holder = rows::sandbox_of_server(&self.store, id).await?.and_then(|holder| self.find_live(&holder));
        // A stranger's server id must not give away the id of its sandbox.
        let holder = holder.filter(|live| caller.reaches(&live.id, &live.owner, Access::Work).unwrap_or(false));
        let (live, row) =
            self.find_local(caller, holder.as_ref().map_or(&asked, |live| &live.id), Access::Work).await?;
        let mail = row.setup.servers.into_iter().find(|found| found.name == server).and_then(|found| found.mail);
        let mail = mail.ok_or_else(|| Error::not_found(format!("local sandbox {} has no server {server}", live.id)))?;
        Ok((self.wake(&live).await?, mail, ids::random("/tmp/mail-")))
    }
}
