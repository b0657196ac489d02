-- Written before the sandbox's own row and removed when it ends, hence no reference to that row.
CREATE TABLE local_sandboxes (
    id TEXT PRIMARY KEY,
    benchmark TEXT,
    test_account_email TEXT
);

CREATE TABLE local_servers (
    id TEXT PRIMARY KEY,
    sandbox_id TEXT NOT NULL REFERENCES local_sandboxes (id) ON DELETE CASCADE,
    position BIGINT NOT NULL,
    -- JSON. What the catalogue said at the time; it may since have changed.
    definition TEXT NOT NULL
);
CREATE INDEX local_servers_by_sandbox ON local_servers (sandbox_id, position);

-- One row: the key, in hex, that signs MCP, upload and download URLs.
CREATE TABLE local_url_key (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    secret TEXT NOT NULL
);
