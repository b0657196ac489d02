-- The Idempotency-Keys of calls that grant credit. Those in idempotency_keys each belong to a sandbox.
CREATE TABLE grant_idempotency_keys (
    digest TEXT PRIMARY KEY,
    request_digest TEXT NOT NULL,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    created_at BIGINT NOT NULL
);

-- The entries of a connection log that changed in a few seconds, as a JSON list, until they are merged into network_logs.
CREATE TABLE network_log_batches (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    id TEXT NOT NULL,
    entries TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, id)
);
