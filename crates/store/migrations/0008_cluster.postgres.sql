
-- One row, if the database is a cluster's.
CREATE TABLE cluster (
    -- Derived from the cluster's key, to tell a wrong one.
    key_check TEXT,
    -- Sealed. Every node's guests trust it, so that their snapshots can move.
    gateway_authority TEXT,
    -- Grows with each change to what nodes keep copies of in memory.
    revision BIGINT NOT NULL
);

CREATE FUNCTION revise() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE cluster SET revision = revision + 1;
    RETURN NULL;
END $$;
CREATE TRIGGER revise AFTER INSERT OR UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION revise();
CREATE TRIGGER revise AFTER DELETE ON api_keys FOR EACH ROW EXECUTE FUNCTION revise();
CREATE TRIGGER revise AFTER INSERT OR UPDATE ON network_ceilings FOR EACH ROW EXECUTE FUNCTION revise();

-- Leases are kept by this one clock.
CREATE FUNCTION now_ms() RETURNS BIGINT LANGUAGE sql AS $$
    SELECT CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)
$$;

CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    -- Also in its data folder.
    folder_id TEXT NOT NULL,
    -- Changes when its sandboxes are taken from it.
    epoch BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    lease_ms BIGINT NOT NULL,
    is_cordoned BOOLEAN NOT NULL DEFAULT FALSE,
    -- JSON: its state, load and templates.
    report TEXT NOT NULL
);

-- For each node, what pairing.last_write is for a single server.
CREATE TABLE writers (
    name TEXT PRIMARY KEY,
    last_write BIGINT NOT NULL
);

CREATE INDEX sandboxes_by_node ON sandboxes (node) WHERE ended_at IS NULL;
CREATE INDEX sandboxes_by_pause ON sandboxes (pause_snapshot_id) WHERE pause_snapshot_id IS NOT NULL;

-- When an account's budget of requests will be whole again, in microseconds. A crash just refills it.
CREATE UNLOGGED TABLE request_budgets (
    account_id TEXT PRIMARY KEY,
    full_at BIGINT NOT NULL
);

-- What is in the bucket. A row is written before its object and deleted after it.
CREATE TABLE shelf_objects (
    key TEXT PRIMARY KEY,
    -- Null until it is whole, and again once it is being removed.
    digest TEXT,
    -- It stays until then even if no file refers to it.
    kept_until BIGINT NOT NULL
);
CREATE INDEX shelf_objects_by_digest ON shelf_objects (digest);

CREATE TABLE shelf_files (
    kind TEXT NOT NULL,
    folder TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Null for a symbolic link.
    object_key TEXT REFERENCES shelf_objects (key),
    link_target TEXT,
    mode BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    -- Other folders have it too, as with the image in a snapshot.
    is_common BOOLEAN NOT NULL,
    -- The node that put it there, and what that node runs.
    node TEXT NOT NULL,
    runtime TEXT NOT NULL,
    put_at BIGINT NOT NULL,
    PRIMARY KEY (kind, folder, name)
);
CREATE INDEX shelf_files_by_object ON shelf_files (object_key);
