-- No foreign key: a row goes together with its file of output, which a cascade would leave behind.
CREATE TABLE executions (
    -- Sorts in the order of starting.
    id            TEXT PRIMARY KEY,
    sandbox_id    TEXT NOT NULL,
    command       TEXT NOT NULL,
    background    BOOLEAN NOT NULL,
    status        TEXT NOT NULL,
    exit_code     INTEGER,
    signal        INTEGER,
    out_of_memory BOOLEAN NOT NULL,
    message       TEXT,
    stdout_bytes  BIGINT NOT NULL,
    stderr_bytes  BIGINT NOT NULL,
    -- How much of those is in the file.
    kept_bytes    BIGINT NOT NULL,
    duration_ms   BIGINT,
    started_at    BIGINT NOT NULL,
    finished_at   BIGINT
);
CREATE INDEX executions_by_sandbox ON executions (sandbox_id, id);
CREATE INDEX executions_by_end ON executions (finished_at);
