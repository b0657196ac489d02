-- A sandbox's own rules and sealed secrets are in its spec, which forks and snapshots carry over.

CREATE TABLE network_ceilings (
    account_id TEXT PRIMARY KEY REFERENCES accounts (id),
    rules TEXT NOT NULL
);

-- What earlier guests of a sandbox did, as a JSON list. The node holds the rest.
CREATE TABLE network_logs (
    sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
    entries TEXT NOT NULL
);
