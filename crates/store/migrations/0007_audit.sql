-- No foreign keys: an entry outlives the key and the sandbox that it names.
CREATE TABLE audit (
    -- Sorts by time.
    id         TEXT PRIMARY KEY,
    at         BIGINT NOT NULL,
    account_id TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    request_id TEXT NOT NULL,
    address    TEXT,
    action     TEXT NOT NULL,
    target     TEXT,
    -- A JSON list of ids.
    created    TEXT NOT NULL,
    status     INTEGER
) WITHOUT ROWID;
CREATE INDEX audit_by_account ON audit (account_id, id);
