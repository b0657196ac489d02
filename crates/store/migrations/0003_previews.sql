CREATE TABLE previews (
    -- The first label of its host name. Kept as it is, because the owner can ask for the URL again.
    name        TEXT PRIMARY KEY,
    sandbox_id  TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    port        INTEGER NOT NULL,
    -- Signs the links of a private preview. Null for a public one.
    link_secret TEXT,
    created_at  BIGINT NOT NULL,
    UNIQUE (sandbox_id, port)
);
