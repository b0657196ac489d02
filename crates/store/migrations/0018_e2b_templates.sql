-- The builds of E2B's templates. A template is only the name that its builds share.
CREATE TABLE e2b_builds (
    id          TEXT PRIMARY KEY,
    account_id  TEXT NOT NULL REFERENCES accounts (id) ON DELETE CASCADE,
    template    TEXT NOT NULL,
    -- JSON: the size, and the tags that it gets when it is ready.
    request     TEXT NOT NULL,
    status      TEXT NOT NULL,
    -- JSON, if it failed.
    failure     TEXT,
    -- The node of a cluster that runs it.
    node        TEXT,
    created_at  BIGINT NOT NULL,
    updated_at  BIGINT NOT NULL
);
CREATE INDEX e2b_builds_by_template ON e2b_builds (account_id, template);

CREATE TABLE e2b_tags (
    account_id TEXT NOT NULL,
    template   TEXT NOT NULL,
    tag        TEXT NOT NULL,
    build_id   TEXT NOT NULL REFERENCES e2b_builds (id) ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (account_id, template, tag)
);
CREATE INDEX e2b_tags_by_build ON e2b_tags (build_id);
