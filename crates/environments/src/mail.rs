//! Mailboxes: whose a client means, and their contents in and out.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sandlot_api::SandboxId;
use sandlot_api::local::{MailAccess, MailData};
use serde::Serialize;
use serde_json::Value;

use sandlot_accounts::{Access, Caller};
use sandlot_core::{Error, Result, ids};
use sandlot_sandboxes::AwakeSandbox;

use crate::catalogue::Mail;
use crate::{Environments, run_helper, table, user};

const DEFAULT_ADDRESS: &str = "user@example.com";
const PASSWORD: &str = "password";
const MAX_TEXT_BYTES: usize = 254;
const MAX_DUMP_BYTES: usize = 64 << 20;

/// An email address, in the one spelling that names its mailbox's directory.
#[derive(Clone)]
pub struct Address(pub(crate) String);

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let address = text.trim().to_ascii_lowercase();
        let (name, domain) = address.split_once('@').unwrap_or_default();
        let is_plain = |part: &str, signs: &[u8]| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || signs.contains(&byte))
        };
        if address.len() <= MAX_TEXT_BYTES && is_plain(name, b"._+-") && is_plain(domain, b".-") {
            return Ok(Self(address));
        }
        Err(Error::invalid("an email address here is name@domain, of letters, digits and the signs . _ + -"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Serialize)]
pub(super) struct MailAccount {
    pub email: String,
    /// The sandbox's mail system takes any.
    password: &'static str,
    pub name: String,
}

impl MailAccount {
    pub fn default_for(address: Option<&Address>) -> Self {
        let email = address.map_or(DEFAULT_ADDRESS, Address::as_str);
        Self { email: email.into(), password: PASSWORD, name: email.split('@').next().unwrap_or_default().into() }
    }

    /// From base64, in either alphabet, of `{email, password, name}`.
    pub fn from_header(header: &[u8]) -> Result<Self> {
        let invalid = |problem| Error::invalid(format!("x-email-config: {problem}"));
        let text = String::from_utf8_lossy(header).trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
        let config = URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        let config =
            config.ok_or_else(|| invalid("it must be base64 of a JSON object with email, password and name"))?;
        let address = config["email"].as_str().and_then(|text| Address::parse(text).ok());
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

impl Environments {
    /// `id` is that of a sandbox or of one of its servers; `server` names the mail server.
    pub async fn initialize_mail(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        server: &str,
        data: &MailData,
    ) -> Result<()> {
        let (awake, mail, file) = self.mail_system(caller, id, server).await?;
        awake.guest.write_file(&user(), &file, None, serde_json::json!(data).to_string().into()).await?;
        run_helper(&awake.guest, [mail.command, vec!["initialize".into(), file]].concat()).await
    }

    pub async fn dump_mail(self: &Arc<Self>, caller: &Caller, id: &str, server: &str) -> Result<MailData> {
        let (awake, mail, file) = self.mail_system(caller, id, server).await?;
        run_helper(&awake.guest, [mail.command, vec!["dump".into(), file.clone()]].concat()).await?;
        let dump = awake.guest.read_file(&user(), &file, MAX_DUMP_BYTES).await;
        awake.guest.remove_file(&user(), &file, false).await?;
        serde_json::from_slice(&dump?)
            .map_err(|problem| Error::conflict(format!("the sandbox's mail cannot be read: {problem}")))
    }

    /// The running sandbox, its mail system, and a name for the file that is passed to it.
    async fn mail_system(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        server: &str,
    ) -> Result<(AwakeSandbox, Mail, String)> {
        let asked = SandboxId::new(id);
        let holder =
            table::sandbox_of_server(&self.store, id).await?.and_then(|holder| self.sandboxes.find_live(&holder));
        // A stranger's server id must not give away the id of its sandbox.
        let holder = holder.filter(|live| caller.reaches(&live.id, &live.owner, Access::Work).unwrap_or(false));
        let (live, local) =
            self.find_local(caller, holder.as_ref().map_or(&asked, |live| &live.id), Access::Work).await?;
        let mail = local.setup.servers.into_iter().find(|found| found.name == server).and_then(|found| found.mail);
        let mail = mail.ok_or_else(|| Error::not_found(format!("local sandbox {} has no server {server}", live.id)))?;
        Ok((self.sandboxes.wake(&live).await?, mail, ids::random("/tmp/mail-")))
    }
}
