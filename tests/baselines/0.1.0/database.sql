BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'core','2026-12-25 22:11:21',1,X'BD90D96BB3458569D61F35AAB4B5ACC8D3D4D970BC10694458638A9CF82842DAC445ED043E164AADCB71835BEF2F575D',3442156);
INSERT INTO "_sqlx_migrations" VALUES(2,'executions','2026-12-25 22:11:21',1,X'A963A6998C1CB39DB452320B28A6A4EACDAAA074DEF90A87F2EC22EFA5EAF558F0918B1F13E92F62248C3CD4258415B0',777045);
INSERT INTO "_sqlx_migrations" VALUES(3,'previews','2026-12-25 22:11:21',1,X'53F0AC7CDD528FC2AA685FB8D5F4CE837BE36EB1A4209C40AE9CBEC309A59CF99322A757CDD2CD36D24178674952537D',441898);
INSERT INTO "_sqlx_migrations" VALUES(4,'images','2026-12-25 22:11:21',1,X'19FADD71EEB005B8686D00FBB8F3E716DF74ED9A4AE6A01735D41A785D8E75E261E9B1CC20EF2014F96C4CB5F865F36A',1016704);
INSERT INTO "_sqlx_migrations" VALUES(5,'network','2026-12-25 22:11:21',1,X'B7AF7E5A4226CE07228D7A653C45950BC9A413DBB4180025C3703651BF8018D7D7707939AD7ED0EA339B9AD29FC5711A',553436);
INSERT INTO "_sqlx_migrations" VALUES(6,'local','2026-12-25 22:11:21',1,X'6DB3CCC2236247D77FBEBC470A034B6503524FCE24BE0D621F9EF8D4FC3C726F2BFED1B23FCDC7CD88A9E20FDF31B4EE',788706);
INSERT INTO "_sqlx_migrations" VALUES(7,'audit','2026-12-25 22:11:21',1,X'050E38EA15479B25DCABED468C81DFFE69090C45A674273684D3C3B17022C0F52007743A1F326312FD76FD1C0A9A189F',527248);
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    metered BOOLEAN NOT NULL,
    limits TEXT NOT NULL,
    default_project_id TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO "accounts" VALUES('acct_06637c9a9d3d8cc3ba2c8972','admin',0,'{"max_sandboxes":null,"max_lifetime_seconds":null,"max_stored_bytes":null,"max_requests_per_minute":null,"allow_root":true}','proj_06637c9a9d3de337c18b7931',1798236681354);
INSERT INTO "accounts" VALUES('acct_06637c9aa0140abd92bf92c4','baseline',1,'{"max_sandboxes":200,"max_lifetime_seconds":null,"max_stored_bytes":53687091200,"max_requests_per_minute":30000,"allow_root":true}','proj_06637c9aa01424aadaafb868',1798236681540);
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    name TEXT,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT REFERENCES projects (id),
    sandbox_id TEXT REFERENCES sandboxes (id) ON DELETE CASCADE,
    admin BOOLEAN NOT NULL,
    -- The operator chose it, in the server's settings.
    configured BOOLEAN NOT NULL,
    created_by TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
INSERT INTO "api_keys" VALUES('key_06637c9a9d452848ce7d1bf1','2d54e1abd41fed523d49c70718174398b0ef96d533348f92199cf102c1c2dd32','','admin','acct_06637c9a9d3d8cc3ba2c8972',NULL,NULL,1,1,NULL,1798236681356,NULL);
INSERT INTO "api_keys" VALUES('key_06637c9aa016e4aee817f731','65db8daf151d389f1567bb2b8c243b5ec80f30ddea956d658766e16780ef817c','7526','first','acct_06637c9aa0140abd92bf92c4',NULL,NULL,0,0,'key_06637c9a9d452848ce7d1bf1',1798236681541,NULL);
INSERT INTO "api_keys" VALUES('key_06637c9aa05b4c8115a3660d','409e854f4a7082ab94f544fb54f0e14219b82076f95c1778ac79c0759fb685fe','1bad','narrow','acct_06637c9aa0140abd92bf92c4','proj_06637c9aa04555de022b8e4d',NULL,0,0,'key_06637c9aa016e4aee817f731',1798236681558,NULL);
CREATE TABLE audit (
    -- Sorts by time.
    id         TEXT PRIMARY KEY,
    at         BIGINT NOT NULL,
    account_id TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    request_id TEXT NOT NULL,
    address    TEXT,
    action     TEXT NOT NULL,
    target     TEXT,
    -- A JSON list of ids.
    created    TEXT NOT NULL,
    status     INTEGER
) WITHOUT ROWID;
INSERT INTO "audit" VALUES('aud_06637c9aa0289cfa06244608',1798236681545,'acct_06637c9a9d3d8cc3ba2c8972','key_06637c9a9d452848ce7d1bf1','req_0ea9781217f0322d53fd','127.0.0.1','POST /v1/admin/accounts',NULL,'["acct_06637c9aa0140abd92bf92c4"]',201);
INSERT INTO "audit" VALUES('aud_06637c9aa04b429513fae2e3',1798236681554,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_5ab95ee7aecced6b2daf','127.0.0.1','POST /v1/projects',NULL,'["proj_06637c9aa04555de022b8e4d"]',201);
INSERT INTO "audit" VALUES('aud_06637c9aa066a411d42db27d',1798236681561,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_6e87f70662b6be9444fb','127.0.0.1','POST /v1/keys',NULL,'["key_06637c9aa05b4c8115a3660d"]',201);
INSERT INTO "audit" VALUES('aud_06637c9aa3d4afbec63325f7',1798236681786,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_fd75e737eb0e16f4e5d1','127.0.0.1','POST /v1/sandboxes',NULL,'["sbx_8b80d386bf7290a0bea6"]',201);
INSERT INTO "audit" VALUES('aud_06637c9aa4ee70eccafbcf1a',1798236681858,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_0350cfccc986a2154bac','127.0.0.1','POST /v1/sandboxes/{id}/exec','sbx_8b80d386bf7290a0bea6','[]',200);
INSERT INTO "audit" VALUES('aud_06637c9aa5095f2b71077da4',1798236681865,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_90d24401eadf64deda30','127.0.0.1','POST /v1/sandboxes/{id}/ports','sbx_8b80d386bf7290a0bea6','[]',200);
INSERT INTO "audit" VALUES('aud_06637c9aa97f1a9e461e8317',1798236682157,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_75492de282a32876ecaf','127.0.0.1','POST /v1/sandboxes/{id}/fork','sbx_8b80d386bf7290a0bea6','["sbx_cfe1b8bf9929b35a6b11"]',201);
INSERT INTO "audit" VALUES('aud_06637c9aaa43bfe984c9ee1b',1798236682208,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_67f6f238963671db3138','127.0.0.1','DELETE /v1/sandboxes/{id}','sbx_cfe1b8bf9929b35a6b11','[]',200);
INSERT INTO "audit" VALUES('aud_06637c9aab05cee769a405a2',1798236682257,'acct_06637c9aa0140abd92bf92c4','key_06637c9aa016e4aee817f731','req_139f15801453222c816d','127.0.0.1','DELETE /v1/sandboxes/{id}','sbx_8b80d386bf7290a0bea6','[]',200);
CREATE TABLE daily_usage (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    day BIGINT NOT NULL,
    project_id TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (account_id, day, project_id)
);
INSERT INTO "daily_usage" VALUES('acct_06637c9aa0140abd92bf92c4',20812,'proj_06637c9aa04555de022b8e4d',2,50);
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
INSERT INTO "executions" VALUES('exec_06637c9aa3e7f6bbc48d2e89','sbx_8b80d386bf7290a0bea6','echo out; echo err >&2; exit 3',0,'completed',3,NULL,0,NULL,4,4,8,63,1798236681791,1798236681857);
CREATE TABLE idempotency_keys (
    digest TEXT PRIMARY KEY,
    request_digest TEXT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    result_ids TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE TABLE image_names (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    image_id TEXT NOT NULL REFERENCES images (id),
    source TEXT NOT NULL,
    start_command TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (account_id, name)
);
CREATE TABLE images (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    bytes BIGINT NOT NULL,
    -- When it last gained or lost a name.
    renamed_at BIGINT NOT NULL
);
CREATE TABLE ledger (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    number BIGINT NOT NULL,
    kind TEXT NOT NULL,
    amount BIGINT NOT NULL,
    balance BIGINT NOT NULL CHECK (balance >= 0),
    sandbox_id TEXT,
    note TEXT,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (account_id, number)
);
INSERT INTO "ledger" VALUES('acct_06637c9aa0140abd92bf92c4',1,'grant',5000000,5000000,NULL,NULL,1798236681541);
INSERT INTO "ledger" VALUES('acct_06637c9aa0140abd92bf92c4',2,'reserve',-22500,4977500,'sbx_8b80d386bf7290a0bea6',NULL,1798236681575);
INSERT INTO "ledger" VALUES('acct_06637c9aa0140abd92bf92c4',3,'reserve',-22500,4955000,'sbx_cfe1b8bf9929b35a6b11',NULL,1798236681871);
INSERT INTO "ledger" VALUES('acct_06637c9aa0140abd92bf92c4',4,'refund',22475,4977475,'sbx_cfe1b8bf9929b35a6b11',NULL,1798236682164);
INSERT INTO "ledger" VALUES('acct_06637c9aa0140abd92bf92c4',5,'refund',22475,4999950,'sbx_8b80d386bf7290a0bea6',NULL,1798236682212);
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
CREATE TABLE local_url_key (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    secret TEXT NOT NULL
);
INSERT INTO "local_url_key" VALUES(1,'460f1e1542cd44d41ffc60e7f4701232794d537cb40259f4de27adaf508139be');
CREATE TABLE network_ceilings (
    account_id TEXT PRIMARY KEY REFERENCES accounts (id),
    rules TEXT NOT NULL
);
CREATE TABLE network_logs (
    sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
    entries TEXT NOT NULL
);
CREATE TABLE previews (
    -- The first label of its host name. Kept as it is, because the owner can ask for the URL again.
    name        TEXT PRIMARY KEY,
    sandbox_id  TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    port        INTEGER NOT NULL,
    -- Signs the links of a private preview. Null for a public one.
    link_secret TEXT,
    created_at  BIGINT NOT NULL,
    UNIQUE (sandbox_id, port)
);
CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- A deleted project stays for the ended sandboxes that name it.
    deleted_at BIGINT
);
INSERT INTO "projects" VALUES('proj_06637c9a9d3de337c18b7931','acct_06637c9a9d3d8cc3ba2c8972','default',1798236681354,NULL);
INSERT INTO "projects" VALUES('proj_06637c9aa01424aadaafb868','acct_06637c9aa0140abd92bf92c4','default',1798236681540,NULL);
INSERT INTO "projects" VALUES('proj_06637c9aa04555de022b8e4d','acct_06637c9aa0140abd92bf92c4','project',1798236681553,NULL);
CREATE TABLE registry_logins (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    registry TEXT NOT NULL,
    username TEXT NOT NULL,
    password TEXT NOT NULL,
    PRIMARY KEY (account_id, registry)
);
CREATE TABLE sandbox_labels (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    account_id TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, name)
);
INSERT INTO "sandbox_labels" VALUES('sbx_8b80d386bf7290a0bea6','acct_06637c9aa0140abd92bf92c4',1798236681569944,'team','語');
INSERT INTO "sandbox_labels" VALUES('sbx_cfe1b8bf9929b35a6b11','acct_06637c9aa0140abd92bf92c4',1798236681870312,'team','語');
CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    -- Orders sandboxes made in the same millisecond.
    ordinal BIGINT NOT NULL,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT NOT NULL REFERENCES projects (id),
    parent_id TEXT,
    snapshot_id TEXT,
    image_id TEXT NOT NULL,
    backend TEXT NOT NULL,
    spec TEXT NOT NULL,
    status TEXT NOT NULL,
    lifetime_ms BIGINT,
    created_at BIGINT NOT NULL,
    ready_at BIGINT,
    paused_at BIGINT,
    ended_at BIGINT,
    pause_snapshot_id TEXT,
    paused_bytes BIGINT NOT NULL DEFAULT 0,
    memory_lost BOOLEAN NOT NULL DEFAULT FALSE,
    end_reason TEXT,
    end_detail TEXT,
    hourly_rate BIGINT NOT NULL,
    prepaid BOOLEAN NOT NULL,
    reserved BIGINT NOT NULL,
    ran_ms BIGINT NOT NULL DEFAULT 0,
    running_since BIGINT
);
INSERT INTO "sandboxes" VALUES('sbx_8b80d386bf7290a0bea6',1798236681569944,'acct_06637c9aa0140abd92bf92c4','proj_06637c9aa04555de022b8e4d',NULL,NULL,'a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131','gvisor','{"name":null,"image":{"name":"default","id":"a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131","env":{},"user":"user","workdir":"/workspace"},"size":"small","resources":{"cpus":2,"memory_mib":4096,"disk_gib":10},"user":null,"env":{},"labels":{"team":"語"},"network":{"rules":{"deny_by_default":false,"allow":[],"deny":[]},"secrets":[]},"idle_pause_seconds":null}','deleted',900000,1798236681569,1798236681782,NULL,1798236682255,NULL,0,0,'destroyed',NULL,90000,1,25,429,NULL);
INSERT INTO "sandboxes" VALUES('sbx_cfe1b8bf9929b35a6b11',1798236681870312,'acct_06637c9aa0140abd92bf92c4','proj_06637c9aa04555de022b8e4d','sbx_8b80d386bf7290a0bea6',NULL,'a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131','gvisor','{"name":null,"image":{"name":"default","id":"a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131","env":{},"user":"user","workdir":"/workspace"},"size":"small","resources":{"cpus":2,"memory_mib":4096,"disk_gib":10},"user":null,"env":{},"labels":{"team":"語"},"network":{"rules":{"deny_by_default":false,"allow":[],"deny":[]},"secrets":[]},"idle_pause_seconds":null}','deleted',900000,1798236681870,1798236682152,NULL,1798236682205,NULL,0,0,'destroyed',NULL,90000,1,25,10,NULL);
CREATE TABLE server (
    admin_account_id TEXT NOT NULL REFERENCES accounts (id),
    -- When running sandboxes were last seen alive. One lost with the host is not billed past it.
    alive_at BIGINT NOT NULL
);
INSERT INTO "server" VALUES('acct_06637c9a9d3d8cc3ba2c8972',1798236681355);
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    project_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    name TEXT,
    image_id TEXT NOT NULL,
    backend TEXT NOT NULL,
    spec TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL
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
CREATE UNIQUE INDEX projects_by_name ON projects (account_id, name) WHERE deleted_at IS NULL;
CREATE INDEX sandboxes_live ON sandboxes (account_id, ordinal) WHERE ended_at IS NULL;
CREATE INDEX sandboxes_by_account ON sandboxes (account_id, ordinal);
CREATE INDEX sandboxes_by_project ON sandboxes (project_id, ordinal);
CREATE INDEX sandboxes_by_parent ON sandboxes (parent_id, ordinal) WHERE parent_id IS NOT NULL;
CREATE INDEX sandboxes_failed ON sandboxes (account_id, ordinal) WHERE status = 'failed';
CREATE INDEX sandboxes_by_end ON sandboxes (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX sandbox_labels_by_name ON sandbox_labels (account_id, name, ordinal);
CREATE INDEX sandbox_labels_by_value ON sandbox_labels (account_id, name, value, ordinal);
CREATE INDEX snapshots_by_account ON snapshots (account_id, id);
CREATE INDEX api_keys_by_account ON api_keys (account_id, id);
CREATE INDEX api_keys_by_sandbox ON api_keys (sandbox_id) WHERE sandbox_id IS NOT NULL;
CREATE INDEX api_keys_by_expiry ON api_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX idempotency_keys_by_sandbox ON idempotency_keys (sandbox_id);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);
CREATE INDEX executions_by_sandbox ON executions (sandbox_id, id);
CREATE INDEX executions_by_end ON executions (finished_at);
CREATE INDEX images_by_account ON images (account_id);
CREATE INDEX image_names_by_image ON image_names (image_id);
CREATE INDEX local_servers_by_sandbox ON local_servers (sandbox_id, position);
CREATE INDEX audit_by_account ON audit (account_id, id);
COMMIT;
