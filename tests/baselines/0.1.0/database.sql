BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'core','2026-12-25 22:18:01',1,X'BD90D96BB3458569D61F35AAB4B5ACC8D3D4D970BC10694458638A9CF82842DAC445ED043E164AADCB71835BEF2F575D',3912096);
INSERT INTO "_sqlx_migrations" VALUES(2,'executions','2026-12-25 22:18:01',1,X'A963A6998C1CB39DB452320B28A6A4EACDAAA074DEF90A87F2EC22EFA5EAF558F0918B1F13E92F62248C3CD4258415B0',2594038);
INSERT INTO "_sqlx_migrations" VALUES(3,'previews','2026-12-25 22:18:01',1,X'53F0AC7CDD528FC2AA685FB8D5F4CE837BE36EB1A4209C40AE9CBEC309A59CF99322A757CDD2CD36D24178674952537D',440606);
INSERT INTO "_sqlx_migrations" VALUES(4,'images','2026-12-25 22:18:01',1,X'19FADD71EEB005B8686D00FBB8F3E716DF74ED9A4AE6A01735D41A785D8E75E261E9B1CC20EF2014F96C4CB5F865F36A',865701);
INSERT INTO "_sqlx_migrations" VALUES(5,'network','2026-12-25 22:18:01',1,X'B7AF7E5A4226CE07228D7A653C45950BC9A413DBB4180025C3703651BF8018D7D7707939AD7ED0EA339B9AD29FC5711A',514193);
INSERT INTO "_sqlx_migrations" VALUES(6,'local','2026-12-25 22:18:01',1,X'6DB3CCC2236247D77FBEBC470A034B6503524FCE24BE0D621F9EF8D4FC3C726F2BFED1B23FCDC7CD88A9E20FDF31B4EE',1330882);
INSERT INTO "_sqlx_migrations" VALUES(7,'audit','2026-12-25 22:18:01',1,X'050E38EA15479B25DCABED468C81DFFE69090C45A674273684D3C3B17022C0F52007743A1F326312FD76FD1C0A9A189F',487703);
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    metered BOOLEAN NOT NULL,
    limits TEXT NOT NULL,
    default_project_id TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO "accounts" VALUES('acct_06637cb2761b160a1bdb383c','admin',0,'{"max_sandboxes":null,"max_lifetime_seconds":null,"max_stored_bytes":null,"max_requests_per_minute":null,"allow_root":true}','proj_06637cb2761c6dd63ec5316e',1798237081443);
INSERT INTO "accounts" VALUES('acct_06637cb2798d943edc6ef645','baseline',1,'{"max_sandboxes":200,"max_lifetime_seconds":null,"max_stored_bytes":53687091200,"max_requests_per_minute":30000,"allow_root":true}','proj_06637cb2798db15e8f2afbf0',1798237081669);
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
INSERT INTO "api_keys" VALUES('key_06637cb276249a5bf19301b2','cebdfafeb4d1f2039b2ad69633b6345ede54a82c9ac057e00013113da048c217','','admin','acct_06637cb2761b160a1bdb383c',NULL,NULL,1,1,NULL,1798237081445,NULL);
INSERT INTO "api_keys" VALUES('key_06637cb27990c1d5e050ddda','b4ce15f80951d11bd92278d93b4c8c2ea8982d668c5498acb877e0dbbd36d788','fac3','first','acct_06637cb2798d943edc6ef645',NULL,NULL,0,0,'key_06637cb276249a5bf19301b2',1798237081669,NULL);
INSERT INTO "api_keys" VALUES('key_06637cb279f4e8363c314f45','c1ec257433f1a344bad1f809af1327cd35ff16b57571e9f3342854078cbf8692','f019','narrow','acct_06637cb2798d943edc6ef645','proj_06637cb279dd14049f370efa',NULL,0,0,'key_06637cb27990c1d5e050ddda',1798237081695,NULL);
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
INSERT INTO "audit" VALUES('aud_06637cb279b17c425b283137',1798237081678,'acct_06637cb2761b160a1bdb383c','key_06637cb276249a5bf19301b2','req_ae3174b24d8c8bb11e56','127.0.0.1','POST /v1/admin/accounts',NULL,'["acct_06637cb2798d943edc6ef645"]',201);
INSERT INTO "audit" VALUES('aud_06637cb279e2f4ffdd394f46',1798237081690,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_c0d9f2644215006bd30a','127.0.0.1','POST /v1/projects',NULL,'["proj_06637cb279dd14049f370efa"]',201);
INSERT INTO "audit" VALUES('aud_06637cb27a0bad39edd70686',1798237081701,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_43ed086e77e6628820e6','127.0.0.1','POST /v1/keys',NULL,'["key_06637cb279f4e8363c314f45"]',201);
INSERT INTO "audit" VALUES('aud_06637cb2803790bd472fabef',1798237082105,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_e05fe3982f23179fc6f1','127.0.0.1','POST /v1/sandboxes',NULL,'["sbx_4ae5ae965bf9811e8676"]',201);
INSERT INTO "audit" VALUES('aud_06637cb2823b4edca3b1579a',1798237082237,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_f45ca57026d70cc9c636','127.0.0.1','POST /v1/sandboxes/{id}/exec','sbx_4ae5ae965bf9811e8676','[]',200);
INSERT INTO "audit" VALUES('aud_06637cb2825964ce8cb73f96',1798237082245,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_300ae2c875d2facd853d','127.0.0.1','POST /v1/sandboxes/{id}/ports','sbx_4ae5ae965bf9811e8676','[]',200);
INSERT INTO "audit" VALUES('aud_06637cb28addf4032c21a912',1798237082803,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_438f4478044f5aac6391','127.0.0.1','POST /v1/sandboxes/{id}/fork','sbx_4ae5ae965bf9811e8676','["sbx_67b6c3a4b932331bd45b"]',201);
INSERT INTO "audit" VALUES('aud_06637cb28c0d0d1419ccfbef',1798237082881,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_c6cce59d408016e19661','127.0.0.1','DELETE /v1/sandboxes/{id}','sbx_67b6c3a4b932331bd45b','[]',200);
INSERT INTO "audit" VALUES('aud_06637cb28d7487214df37349',1798237082973,'acct_06637cb2798d943edc6ef645','key_06637cb27990c1d5e050ddda','req_31091ce7cdfbaa7f7ce4','127.0.0.1','DELETE /v1/sandboxes/{id}','sbx_4ae5ae965bf9811e8676','[]',200);
CREATE TABLE daily_usage (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    day BIGINT NOT NULL,
    project_id TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (account_id, day, project_id)
);
INSERT INTO "daily_usage" VALUES('acct_06637cb2798d943edc6ef645',20812,'proj_06637cb279dd14049f370efa',2,50);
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
INSERT INTO "executions" VALUES('exec_06637cb2805dd6e8103cb455','sbx_4ae5ae965bf9811e8676','echo out; echo err >&2; exit 3',0,'completed',3,NULL,0,NULL,4,4,8,116,1798237082115,1798237082237);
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
INSERT INTO "ledger" VALUES('acct_06637cb2798d943edc6ef645',1,'grant',5000000,5000000,NULL,NULL,1798237081669);
INSERT INTO "ledger" VALUES('acct_06637cb2798d943edc6ef645',2,'reserve',-22500,4977500,'sbx_4ae5ae965bf9811e8676',NULL,1798237081713);
INSERT INTO "ledger" VALUES('acct_06637cb2798d943edc6ef645',3,'reserve',-22500,4955000,'sbx_67b6c3a4b932331bd45b',NULL,1798237082251);
INSERT INTO "ledger" VALUES('acct_06637cb2798d943edc6ef645',4,'refund',22475,4977475,'sbx_67b6c3a4b932331bd45b',NULL,1798237082809);
INSERT INTO "ledger" VALUES('acct_06637cb2798d943edc6ef645',5,'refund',22475,4999950,'sbx_4ae5ae965bf9811e8676',NULL,1798237082890);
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
INSERT INTO "local_url_key" VALUES(1,'3fff2b9f6791daef11a7bf93667773ef2f0f9d2239a0590753588410299ed8c4');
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
INSERT INTO "projects" VALUES('proj_06637cb2761c6dd63ec5316e','acct_06637cb2761b160a1bdb383c','default',1798237081443,NULL);
INSERT INTO "projects" VALUES('proj_06637cb2798db15e8f2afbf0','acct_06637cb2798d943edc6ef645','default',1798237081669,NULL);
INSERT INTO "projects" VALUES('proj_06637cb279dd14049f370efa','acct_06637cb2798d943edc6ef645','project',1798237081689,NULL);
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
INSERT INTO "sandbox_labels" VALUES('sbx_4ae5ae965bf9811e8676','acct_06637cb2798d943edc6ef645',1798237081712177,'team','語');
INSERT INTO "sandbox_labels" VALUES('sbx_67b6c3a4b932331bd45b','acct_06637cb2798d943edc6ef645',1798237082249901,'team','語');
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
INSERT INTO "sandboxes" VALUES('sbx_4ae5ae965bf9811e8676',1798237081712177,'acct_06637cb2798d943edc6ef645','proj_06637cb279dd14049f370efa',NULL,NULL,'a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131','gvisor','{"name":null,"image":{"name":"default","id":"a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131","env":{},"user":"user","workdir":"/workspace"},"size":"small","resources":{"cpus":2,"memory_mib":4096,"disk_gib":10},"user":null,"env":{},"labels":{"team":"語"},"network":{"rules":{"deny_by_default":false,"allow":[],"deny":[]},"secrets":[]},"idle_pause_seconds":null}','deleted',900000,1798237081712,1798237082100,NULL,1798237082968,NULL,0,0,'destroyed',NULL,90000,1,25,788,NULL);
INSERT INTO "sandboxes" VALUES('sbx_67b6c3a4b932331bd45b',1798237082249901,'acct_06637cb2798d943edc6ef645','proj_06637cb279dd14049f370efa','sbx_4ae5ae965bf9811e8676',NULL,'a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131','gvisor','{"name":null,"image":{"name":"default","id":"a4dc5b8de3176902c58824a378daad96f24473adab171d8cf0ae5498856fd131","env":{},"user":"user","workdir":"/workspace"},"size":"small","resources":{"cpus":2,"memory_mib":4096,"disk_gib":10},"user":null,"env":{},"labels":{"team":"語"},"network":{"rules":{"deny_by_default":false,"allow":[],"deny":[]},"secrets":[]},"idle_pause_seconds":null}','deleted',900000,1798237082249,1798237082796,NULL,1798237082877,NULL,0,0,'destroyed',NULL,90000,1,25,12,NULL);
CREATE TABLE server (
    admin_account_id TEXT NOT NULL REFERENCES accounts (id),
    -- When running sandboxes were last seen alive. One lost with the host is not billed past it.
    alive_at BIGINT NOT NULL
);
INSERT INTO "server" VALUES('acct_06637cb2761b160a1bdb383c',1798237081443);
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
