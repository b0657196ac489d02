-- An account's images. No two accounts share an id.
CREATE TABLE images (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    bytes BIGINT NOT NULL,
    -- When it last gained or lost a name.
    renamed_at BIGINT NOT NULL
);
CREATE INDEX images_by_account ON images (account_id);

CREATE TABLE image_names (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    image_id TEXT NOT NULL REFERENCES images (id),
    source TEXT NOT NULL,
    start_command TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (account_id, name)
);
CREATE INDEX image_names_by_image ON image_names (image_id);

CREATE TABLE registry_logins (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    registry TEXT NOT NULL,
    username TEXT NOT NULL,
    password TEXT NOT NULL,
    PRIMARY KEY (account_id, registry)
);

CREATE TABLE templates (
    id TEXT PRIMARY KEY,
    -- Null for one that serves every account.
    account_id TEXT REFERENCES accounts (id),
    image_id TEXT NOT NULL,
    -- The node's, when it was made.
    fingerprint TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);
