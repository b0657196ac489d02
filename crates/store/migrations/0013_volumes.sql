CREATE TABLE volumes (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT NOT NULL REFERENCES projects (id),
    name TEXT NOT NULL,
    size_gib BIGINT NOT NULL,
    -- The node that has its file, in a cluster.
    node TEXT,
    created_at BIGINT NOT NULL,
    -- False while its file is being made or removed. Such a row only tells its node what to clean up.
    is_live BOOLEAN NOT NULL
);
CREATE UNIQUE INDEX volumes_by_name ON volumes (account_id, project_id, name) WHERE is_live;

CREATE TABLE sandbox_volumes (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    volume_id TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, volume_id)
);
CREATE INDEX sandbox_volumes_by_volume ON sandbox_volumes (volume_id);
