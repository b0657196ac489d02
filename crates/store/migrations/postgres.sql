-- Only in PostgreSQL, before the numbered migrations. One row.
CREATE TABLE pairing (
    -- Also in the one data folder that these records describe.
    id TEXT NOT NULL,
    claimed BOOLEAN NOT NULL,
    -- Each of the server's writes puts a random number here, which shows later whether it committed.
    last_write BIGINT NOT NULL
);
INSERT INTO pairing VALUES (gen_random_uuid(), FALSE, 0);
