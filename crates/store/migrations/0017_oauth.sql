-- What a person has approved and the client has yet to collect. A used code stays until it expires, to detect a replay.
CREATE TABLE oauth_codes (
    digest TEXT PRIMARY KEY,
    account_id TEXT NOT NULL,
    approved_by TEXT NOT NULL,
    project_id TEXT NOT NULL,
    -- JSON: the client, its redirect URI, its PKCE challenge and the resource.
    request TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- The grant that it was exchanged for.
    key_id TEXT
);
CREATE INDEX oauth_codes_by_account ON oauth_codes (account_id);

-- A grant is a key whose secret nobody has. Its client reaches it through tokens.
CREATE TABLE oauth_grants (
    key_id TEXT PRIMARY KEY REFERENCES api_keys (id) ON DELETE CASCADE,
    -- Of the part that all of its refresh tokens share.
    family_digest TEXT NOT NULL UNIQUE,
    client_id TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    resource TEXT NOT NULL,
    refreshed_at BIGINT NOT NULL
);
CREATE INDEX oauth_grants_by_age ON oauth_grants (refreshed_at);

CREATE TABLE oauth_tokens (
    digest TEXT PRIMARY KEY,
    key_id TEXT NOT NULL REFERENCES oauth_grants (key_id) ON DELETE CASCADE,
    -- access or refresh
    kind TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX oauth_tokens_by_grant ON oauth_tokens (key_id, kind, expires_at);
