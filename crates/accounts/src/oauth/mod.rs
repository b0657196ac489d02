//! OAuth grants: from a person's approval, through a code, to tokens that expire and are renewed.
//!
//! A grant is a key for one project, so it is listed, limited, audited and revoked as any key is. Nobody has that key's
//! secret: the client holds tokens, which only [`Accounts::authenticate_token`] accepts. Codes and tokens are stored as
//! digests and looked up at each use, so every node of a cluster agrees on them at once.
//!
//! A code or token that is refused gives an error of the kind `Unauthorized`.

pub(crate) mod table;

use std::sync::Arc;

use sandlot_api::{ErrorKind, KeyId, ProjectId};
use sandlot_core::clock::{self, DAY, HOUR, Millis, SECOND};
use sandlot_core::{Error, Result, ids};
use sandlot_store::Transaction;
use serde::{Deserialize, Serialize};

use self::table::{Code, Grant, TokenKind};
use crate::keyring::Key;
use crate::{Accounts, Caller, keys, lock_account};

pub const ACCESS_TOKEN_PREFIX: &str = "sl_at_";
const REFRESH_TOKEN_PREFIX: &str = "sl_rt_";
const CODE_PREFIX: &str = "sl_ac_";

const CODE_LIFETIME: Millis = 600 * SECOND;
const ACCESS_LIFETIME: Millis = HOUR;
/// A grant that is not refreshed for this long ends.
const REFRESH_LIFETIME: Millis = 90 * DAY;
/// How long a refresh token still works after its use, for a lost reply or two workers that refresh at once.
const REFRESH_GRACE: Millis = 30 * SECOND;
const MAX_CODES_PER_ACCOUNT: i64 = 100;
/// Of each kind, for one grant.
const MAX_TOKENS: i64 = 10;

/// What a client asks for. Stored as JSON, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct AuthorizationRequest {
    pub client_id: String,
    pub client_name: String,
    pub redirect_uri: String,
    pub code_challenge: String,
    /// The only URL at which its tokens work.
    pub resource: String,
}

/// What a client presents with its code. Each part must match its [`AuthorizationRequest`].
pub struct CodeExchange<'a> {
    pub code: &'a str,
    pub client_id: &'a str,
    pub redirect_uri: Option<&'a str>,
    /// Computed from the client's verifier.
    pub code_challenge: &'a str,
    pub resource: &'a str,
}

pub struct Tokens {
    pub access_token: String,
    pub refresh_token: String,
    /// The access token's lifetime in seconds.
    pub expires_in: i64,
}

fn refused(message: &str) -> Error {
    Error::new(ErrorKind::Unauthorized, message)
}

fn grant_ended() -> Error {
    refused("the grant was revoked or has expired: sign in again")
}

fn secret(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 24]>()))
}

/// The start of a refresh token, which is the same for all of one grant. By it a token that was replaced long ago is
/// recognised without being stored.
fn family_of(refresh_token: &str) -> &str {
    refresh_token.rsplit_once('_').map_or("", |(family, _)| family)
}

async fn issue_tokens(transaction: &mut Transaction, key: &Key, family: &str) -> Result<Tokens> {
    let now = clock::now();
    let lifetime = key.expires_at.map_or(ACCESS_LIFETIME, |end| ACCESS_LIFETIME.min(end - now));
    let (access_token, refresh_token) = (secret(ACCESS_TOKEN_PREFIX), secret(&format!("{family}_")));
    for (kind, token, lifetime) in
        [(TokenKind::Access, &access_token, lifetime), (TokenKind::Refresh, &refresh_token, REFRESH_LIFETIME)]
    {
        table::keep_newest_tokens(transaction, &key.id, kind, MAX_TOKENS - 1).await?;
        table::insert_token(transaction, &key.id, kind, &ids::digest(token), now + lifetime).await?;
    }
    Ok(Tokens { access_token, refresh_token, expires_in: (lifetime / SECOND).max(1) })
}

impl Accounts {
    /// Records the caller's consent, and returns the code that the client exchanges for its grant.
    pub async fn approve(
        &self,
        caller: &Caller,
        project: Option<&ProjectId>,
        request: AuthorizationRequest,
    ) -> Result<String> {
        let (owner, code) = (self.owner(caller, project).await?, secret(CODE_PREFIX));
        let mut transaction = self.store.begin().await?;
        lock_account(&mut transaction, &owner.account).await?;
        if table::count_codes(&mut transaction, &owner.account).await? >= MAX_CODES_PER_ACCOUNT {
            return Err(Error::limit(format!("an account may approve {MAX_CODES_PER_ACCOUNT} apps in 10 minutes")));
        }
        let approval = Code { owner, approved_by: caller.key.id.clone(), request, grant: None };
        table::insert_code(&mut transaction, &ids::digest(&code), &approval, clock::now() + CODE_LIFETIME).await?;
        transaction.commit().await?;
        Ok(code)
    }

    /// Makes the grant. A second exchange of one code revokes it, since either of the two may be a thief's.
    pub async fn exchange_code(self: &Arc<Self>, exchange: CodeExchange<'_>) -> Result<Tokens> {
        let (digest, unknown) = (ids::digest(exchange.code), || refused("the code is unknown or has expired"));
        let Code { owner, approved_by, request, .. } =
            table::find_code(self.store.reader(), &digest).await?.ok_or_else(unknown)?;
        if exchange.client_id != request.client_id {
            return Err(refused("the code was issued to another client"));
        } else if exchange.redirect_uri.is_some_and(|uri| uri != request.redirect_uri) {
            return Err(refused("redirect_uri is not that of the authorization request"));
        } else if exchange.code_challenge != request.code_challenge {
            return Err(refused("code_verifier does not match the code_challenge"));
        } else if exchange.resource != request.resource {
            return Err(refused("the code was issued for another resource"));
        }
        let approver = self.holder_of_key(&approved_by).await?;

        let mut transaction = self.store.begin().await?;
        lock_account(&mut transaction, &owner.account).await?;
        if let Some(grant) = table::find_code(&mut transaction, &digest).await?.ok_or_else(unknown)?.grant {
            drop(transaction);
            self.revoke_replayed(&grant).await?;
            return Err(refused("the code was used before, so its grant is now revoked: sign in again"));
        }
        let approver = approver.ok_or_else(|| refused("the key that approved the code was revoked or has expired"))?;
        if !crate::projects::exists(&mut transaction, &owner.project).await? {
            return Err(refused("the project that the code was approved for has been deleted"));
        }
        let (key, _) = Key::generate(&owner.account, Some(request.client_name.clone()));
        let key = Key { hint: String::new(), project: Some(owner.project), ..key };
        let key = keys::insert_as_made_by(&mut transaction, &approver, key).await?;
        let family = secret(REFRESH_TOKEN_PREFIX);
        table::insert_grant(&mut transaction, &key.id, &ids::digest(&family), &request).await?;
        table::mark_code_used(&mut transaction, &digest, &key.id).await?;
        let tokens = issue_tokens(&mut transaction, &key, &family).await?;
        self.store.commit_durably(transaction).await?;
        Ok(tokens)
    }

    /// Replaces the refresh token. One that was replaced earlier revokes the grant, since two parties hold it.
    pub async fn refresh(self: &Arc<Self>, token: &str, client_id: &str, resource: &str) -> Result<Tokens> {
        let family = family_of(token);
        let grant = table::find_by_family(self.store.reader(), &ids::digest(family)).await?.ok_or_else(grant_ended)?;
        if grant.client_id != client_id {
            return Err(refused("the refresh token was issued to another client"));
        } else if grant.resource != resource {
            return Err(refused("the refresh token was issued for another resource"));
        }
        let Caller { key, .. } = self.caller_of(&grant).await?;

        let mut transaction = self.store.begin().await?;
        lock_account(&mut transaction, &key.account).await?;
        if !table::mark_refreshed(&mut transaction, &key.id).await? {
            return Err(grant_ended());
        }
        let Some(expires_at) = table::expiry_of(&mut transaction, TokenKind::Refresh, &ids::digest(token)).await?
        else {
            drop(transaction);
            self.revoke_replayed(&key.id).await?;
            return Err(refused("the refresh token was replaced or has expired, so its grant is now revoked"));
        };
        // A retry within the grace leaves the first reply's token alone: the client may have kept either.
        let end_of_grace = clock::now() + REFRESH_GRACE;
        if expires_at > end_of_grace {
            table::expire_refresh_tokens_by(&mut transaction, &key.id, end_of_grace).await?;
        }
        let tokens = issue_tokens(&mut transaction, &key, family).await?;
        self.store.commit_durably(transaction).await?;
        Ok(tokens)
    }

    /// As [`Self::authenticate`], for an access token that was presented at `resource`.
    pub async fn authenticate_token(&self, token: &str, resource: &str) -> Result<Caller> {
        let grant = table::find_by_access_token(self.store.reader(), &ids::digest(token)).await?;
        let grant = grant.ok_or_else(|| refused("the access token is unknown, expired or revoked"))?;
        if grant.resource != resource {
            return Err(refused("the access token was issued for another resource"));
        }
        self.caller_of(&grant).await
    }

    /// A client ends its own grant, with either of its tokens. Any other token is no error, as RFC 7009 says.
    pub async fn revoke_token(self: &Arc<Self>, token: &str, client_id: &str) -> Result<()> {
        let grant = match table::find_by_access_token(self.store.reader(), &ids::digest(token)).await? {
            None => table::find_by_family(self.store.reader(), &ids::digest(family_of(token))).await?,
            found => found,
        };
        match grant.filter(|grant| grant.client_id == client_id) {
            Some(grant) => self.delete_key(&grant.key).await,
            None => Ok(()),
        }
    }

    async fn caller_of(&self, grant: &Grant) -> Result<Caller> {
        let caller = self.holder_of_key(&grant.key).await?.ok_or_else(grant_ended)?;
        self.count_request(&caller.holder).await?;
        Ok(caller)
    }

    async fn revoke_replayed(self: &Arc<Self>, grant: &KeyId) -> Result<()> {
        tracing::warn!(key = %grant, "revoking an OAuth grant whose code or refresh token was used again");
        self.delete_key(grant).await
    }

    /// Deletes expired codes, and the grants whose refresh tokens have all expired.
    pub(crate) async fn delete_expired_grants(self: &Arc<Self>) -> Result<()> {
        table::delete_expired_codes(&self.store).await?;
        for grant in table::not_refreshed_since(&self.store, clock::now() - REFRESH_LIFETIME).await? {
            self.delete_key(&grant.key).await?;
        }
        Ok(())
    }
}
