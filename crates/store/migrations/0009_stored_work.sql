-- The data directories that these records describe: one for a single server, and one for each node of a cluster.
CREATE TABLE data_directories (
    -- Also in the directory's file `database-mark`.
    id TEXT PRIMARY KEY,
    -- Counts its server's transactions. The file follows it, and is never ahead.
    generation BIGINT NOT NULL,
    -- The file is known to have reached this generation, on disk.
    confirmed BIGINT NOT NULL
);

ALTER TABLE sandboxes ADD COLUMN pause_reason TEXT;
-- Set while a pause has stopped the clock of its lifetime.
ALTER TABLE sandboxes ADD COLUMN clock_stopped_at BIGINT;
-- How long earlier pauses stopped that clock, which is how far they moved the deadline.
ALTER TABLE sandboxes ADD COLUMN stopped_ms BIGINT NOT NULL DEFAULT 0;
-- While the clock is stopped, it ends then and not at its deadline.
ALTER TABLE sandboxes ADD COLUMN kept_until BIGINT;

-- The size of the write layer, which each sandbox that starts from it gets a copy of.
ALTER TABLE sandboxes ADD COLUMN disk_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE snapshots ADD COLUMN disk_bytes BIGINT NOT NULL DEFAULT 0;

-- Kept output is bounded for each account.
ALTER TABLE executions ADD COLUMN account_id TEXT;
UPDATE executions SET account_id = (SELECT account_id FROM sandboxes WHERE id = executions.sandbox_id);
CREATE INDEX executions_by_account ON executions (account_id, kept_bytes);
