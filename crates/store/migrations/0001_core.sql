-- Times are milliseconds since 1970, and money is millionths of a US dollar.

CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    metered BOOLEAN NOT NULL,
    limits TEXT NOT NULL,
    default_project_id TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- A deleted project stays for the ended sandboxes that name it.
    deleted_at BIGINT
);
CREATE UNIQUE INDEX projects_by_name ON projects (account_id, name) WHERE deleted_at IS NULL;

CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    -- Orders sandboxes made in the same millisecond.
    ordinal BIGINT NOT NULL,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT NOT NULL REFERENCES projects (id),
    parent_id TEXT,
    snapshot_id TEXT,
    image_id TEXT NOT NULL,
    backend TEXT NOT NULL,
    spec TEXT NOT NULL,
    status TEXT NOT NULL,
    lifetime_ms BIGINT,
    created_at BIGINT NOT NULL,
    ready_at BIGINT,
    paused_at BIGINT,
    ended_at BIGINT,
    pause_snapshot_id TEXT,
    paused_bytes BIGINT NOT NULL DEFAULT 0,
    memory_lost BOOLEAN NOT NULL DEFAULT FALSE,
    end_reason TEXT,
    end_detail TEXT,
    hourly_rate BIGINT NOT NULL,
    prepaid BOOLEAN NOT NULL,
    reserved BIGINT NOT NULL,
    ran_ms BIGINT NOT NULL DEFAULT 0,
    running_since BIGINT
);
CREATE INDEX sandboxes_live ON sandboxes (account_id, ordinal) WHERE ended_at IS NULL;
CREATE INDEX sandboxes_by_account ON sandboxes (account_id, ordinal);
CREATE INDEX sandboxes_by_project ON sandboxes (project_id, ordinal);
CREATE INDEX sandboxes_by_parent ON sandboxes (parent_id, ordinal) WHERE parent_id IS NOT NULL;
CREATE INDEX sandboxes_failed ON sandboxes (account_id, ordinal) WHERE status = 'failed';
CREATE INDEX sandboxes_by_end ON sandboxes (ended_at) WHERE ended_at IS NOT NULL;

-- An index of the labels in each sandbox's spec.
CREATE TABLE sandbox_labels (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    account_id TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, name)
);
CREATE INDEX sandbox_labels_by_name ON sandbox_labels (account_id, name, ordinal);
CREATE INDEX sandbox_labels_by_value ON sandbox_labels (account_id, name, value, ordinal);

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    name TEXT,
    image_id TEXT NOT NULL,
    backend TEXT NOT NULL,
    spec TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX snapshots_by_account ON snapshots (account_id, id);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    name TEXT,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT REFERENCES projects (id),
    sandbox_id TEXT REFERENCES sandboxes (id) ON DELETE CASCADE,
    admin BOOLEAN NOT NULL,
    -- The operator chose it, in the server's settings.
    configured BOOLEAN NOT NULL,
    created_by TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
CREATE INDEX api_keys_by_account ON api_keys (account_id, id);
CREATE INDEX api_keys_by_sandbox ON api_keys (sandbox_id) WHERE sandbox_id IS NOT NULL;
CREATE INDEX api_keys_by_expiry ON api_keys (expires_at) WHERE expires_at IS NOT NULL;

-- Rows are only ever added. An account's credit is the balance of its last entry.
CREATE TABLE ledger (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    number BIGINT NOT NULL,
    kind TEXT NOT NULL,
    amount BIGINT NOT NULL,
    balance BIGINT NOT NULL CHECK (balance >= 0),
    sandbox_id TEXT,
    note TEXT,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (account_id, number)
);

-- Running time that has ended, by UTC day since 1970. It outlasts the sandboxes' records.
CREATE TABLE daily_usage (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    day BIGINT NOT NULL,
    project_id TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (account_id, day, project_id)
);

CREATE TABLE idempotency_keys (
    digest TEXT PRIMARY KEY,
    request_digest TEXT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    result_ids TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX idempotency_keys_by_sandbox ON idempotency_keys (sandbox_id);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);

-- One row, made by the first start.
CREATE TABLE server (
    admin_account_id TEXT NOT NULL REFERENCES accounts (id),
    -- When running sandboxes were last seen alive. One lost with the host is not billed past it.
    alive_at BIGINT NOT NULL
);
