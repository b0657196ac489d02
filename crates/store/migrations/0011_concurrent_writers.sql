-- What a sandbox is for: 'standard', 'build' or 'local'. Until now the form of its id told.
ALTER TABLE sandboxes ADD COLUMN kind TEXT NOT NULL DEFAULT 'standard';
UPDATE sandboxes SET kind = CASE WHEN substr(id, 1, 4) = 'bld_' THEN 'build' ELSE 'local' END
WHERE substr(id, 1, 4) = 'bld_' OR id LIKE '________-____-____-____-____________';

-- Used only in PostgreSQL. Each of a server's concurrent transactions has one of these rows to itself.
CREATE TABLE write_slots (
    -- A node's name, or empty for a single server.
    writer TEXT NOT NULL,
    slot BIGINT NOT NULL,
    -- A random number from the slot's last transaction, which shows later whether that committed.
    last_write BIGINT NOT NULL,
    -- Added to data_directories.generation, which would be one row for all of them to wait on.
    commits BIGINT NOT NULL,
    PRIMARY KEY (writer, slot)
);

CREATE INDEX audit_by_target ON audit (target, id) WHERE target IS NOT NULL;

-- An index of audit.created, filled by a trigger.
CREATE TABLE audit_created (
    created_id TEXT NOT NULL,
    audit_id TEXT NOT NULL REFERENCES audit (id) ON DELETE CASCADE,
    PRIMARY KEY (created_id, audit_id)
) WITHOUT ROWID;
CREATE INDEX audit_created_by_entry ON audit_created (audit_id);

-- How many entries each account has, up to the id in audit_counted.
CREATE TABLE audit_counts (
    account_id TEXT PRIMARY KEY,
    entries BIGINT NOT NULL
);
CREATE INDEX audit_counts_by_entries ON audit_counts (entries);

-- One row.
CREATE TABLE audit_counted (
    last_id TEXT NOT NULL
);
INSERT INTO audit_counted VALUES ('');

-- A digest of what a template was made from. Its id, which names the snapshot, is new each time that it is made.
ALTER TABLE templates ADD COLUMN recipe TEXT;
UPDATE templates SET recipe = id;
CREATE UNIQUE INDEX templates_by_recipe ON templates (recipe);
