-- Null if the sandbox's agent did not tell it.
ALTER TABLE executions ADD COLUMN pid BIGINT;

-- The sandboxes that were made through the E2B door. A row goes when its sandbox ends.
CREATE TABLE e2b_sandboxes (
    sandbox_id   TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
    account_id   TEXT NOT NULL,
    -- Sealed JSON.
    registration TEXT NOT NULL
);
CREATE INDEX e2b_sandboxes_by_account ON e2b_sandboxes (account_id);

-- Each stands for one key in one sandbox. It is sealed and not hashed, because URLs are signed with it.
CREATE TABLE e2b_tokens (
    sandbox_id TEXT NOT NULL REFERENCES e2b_sandboxes (sandbox_id) ON DELETE CASCADE,
    key_id     TEXT NOT NULL,
    token      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (sandbox_id, key_id)
);

CREATE TABLE e2b_secrets (
    -- Sorts in the order of making.
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    name       TEXT NOT NULL,
    -- Sealed JSON.
    value      TEXT NOT NULL,
    metadata   TEXT NOT NULL,
    version    BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (project_id, name)
);
