BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'core','2026-12-29 04:54:58',1,X'BD90D96BB3458569D61F35AAB4B5ACC8D3D4D970BC10694458638A9CF82842DAC445ED043E164AADCB71835BEF2F575D',1206279);
INSERT INTO "_sqlx_migrations" VALUES(2,'executions','2026-12-29 04:54:58',1,X'A963A6998C1CB39DB452320B28A6A4EACDAAA074DEF90A87F2EC22EFA5EAF558F0918B1F13E92F62248C3CD4258415B0',293354);
INSERT INTO "_sqlx_migrations" VALUES(3,'previews','2026-12-29 04:54:58',1,X'53F0AC7CDD528FC2AA685FB8D5F4CE837BE36EB1A4209C40AE9CBEC309A59CF99322A757CDD2CD36D24178674952537D',190390);
INSERT INTO "_sqlx_migrations" VALUES(4,'images','2026-12-29 04:54:58',1,X'19FADD71EEB005B8686D00FBB8F3E716DF74ED9A4AE6A01735D41A785D8E75E261E9B1CC20EF2014F96C4CB5F865F36A',393601);
INSERT INTO "_sqlx_migrations" VALUES(5,'network','2026-12-29 04:54:58',1,X'B7AF7E5A4226CE07228D7A653C45950BC9A413DBB4180025C3703651BF8018D7D7707939AD7ED0EA339B9AD29FC5711A',226911);
INSERT INTO "_sqlx_migrations" VALUES(6,'local','2026-12-29 04:54:58',1,X'6DB3CCC2236247D77FBEBC470A034B6503524FCE24BE0D621F9EF8D4FC3C726F2BFED1B23FCDC7CD88A9E20FDF31B4EE',300858);
INSERT INTO "_sqlx_migrations" VALUES(7,'audit','2026-12-29 04:54:58',1,X'050E38EA15479B25DCABED468C81DFFE69090C45A674273684D3C3B17022C0F52007743A1F326312FD76FD1C0A9A189F',210975);
INSERT INTO "_sqlx_migrations" VALUES(8,'cluster','2026-12-29 04:54:58',1,X'E644F22731C88330A723470CB59284EFF48165EFDE894C2E29A0624FEA890F9326E32F15B51959319C1BFEF2040A96C3',1179308);
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    metered BOOLEAN NOT NULL,
    limits TEXT NOT NULL,
    default_project_id TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO "accounts" VALUES('acct_0663be979b8f2e20c2c2fb6a','admin',0,'{"max_sandboxes":null,"max_lifetime_seconds":null,"max_stored_bytes":null,"max_requests_per_minute":null,"allow_root":true}','proj_0663be979b8f44a70b3f8a49',1798520098754);
INSERT INTO "accounts" VALUES('acct_0663be979de5cbd71b15b2a6','baseline',1,'{"max_sandboxes":200,"max_lifetime_seconds":null,"max_stored_bytes":53687091200,"max_requests_per_minute":30000,"allow_root":true}','proj_0663be979de5d6e1979bcedc',1798520098907);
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
INSERT INTO "api_keys" VALUES('key_0663be979b91218215395f85','e0cd3bbd649ebf4161d76e9bc878dfe48185c4a621936bc1feb018df7d84e9fe','','admin','acct_0663be979b8f2e20c2c2fb6a',NULL,NULL,1,1,NULL,1798520098754,NULL);
INSERT INTO "api_keys" VALUES('key_0663be979de7108056f24a02','0fb3e75301fa658d62be38d74b71d1f46a4bcb80ef1af7c7643c8b403eab321d','4340','first','acct_0663be979de5cbd71b15b2a6',NULL,NULL,0,0,'key_0663be979b91218215395f85',1798520098907,NULL);
INSERT INTO "api_keys" VALUES('key_0663be979e0305130be632d1','82e43dda7854188a3ac552374f620cb45178508ae01a5c3e85091cddc54ced07','a21a','narrow','acct_0663be979de5cbd71b15b2a6','proj_0663be979dfa9110b8629836',NULL,0,0,'key_0663be979de7108056f24a02',1798520098915,NULL);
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
INSERT INTO "audit" VALUES('aud_0663be979deddff2e171b105',1798520098909,'acct_0663be979b8f2e20c2c2fb6a','key_0663be979b91218215395f85','req_92895a2e07c280520c24','127.0.0.1','POST /v1/admin/accounts',NULL,'["acct_0663be979de5cbd71b15b2a6"]',201);
INSERT INTO "audit" VALUES('aud_0663be979dfcc81810bcc9c2',1798520098913,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_478b3f2f8dce1b9aaac5','127.0.0.1','POST /v1/projects',NULL,'["proj_0663be979dfa9110b8629836"]',201);
INSERT INTO "audit" VALUES('aud_0663be979e0761d083aeb0f3',1798520098916,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_b716e9184d9677f2d2f1','127.0.0.1','POST /v1/keys',NULL,'["key_0663be979e0305130be632d1"]',201);
INSERT INTO "audit" VALUES('aud_0663be97a08dab652d81ac40',1798520099081,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_34e22f51ac901f694c86','127.0.0.1','POST /v1/sandboxes',NULL,'["sbx_60336aefa405b28d21d7"]',201);
INSERT INTO "audit" VALUES('aud_0663be97a0dc3418cbe723b9',1798520099101,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_9f0081d1eecd210d3365','127.0.0.1','POST /v1/sandboxes/{id}/exec','sbx_60336aefa405b28d21d7','[]',200);
INSERT INTO "audit" VALUES('aud_0663be97a0eabcd1f3d99d76',1798520099105,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_d2bfdf6862583f255228','127.0.0.1','POST /v1/sandboxes/{id}/ports','sbx_60336aefa405b28d21d7','[]',200);
INSERT INTO "audit" VALUES('aud_0663be97a47c53b25670e482',1798520099339,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_dfe11800b4131449172b','127.0.0.1','POST /v1/sandboxes/{id}/fork','sbx_60336aefa405b28d21d7','["sbx_5bea595a06516af1a923"]',201);
INSERT INTO "audit" VALUES('aud_0663be97a5198071787100e2',1798520099379,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_ee9ecf561b6b734a86c3','127.0.0.1','DELETE /v1/sandboxes/{id}','sbx_5bea595a06516af1a923','[]',200);
INSERT INTO "audit" VALUES('aud_0663be97a5b8c53042420042',1798520099420,'acct_0663be979de5cbd71b15b2a6','key_0663be979de7108056f24a02','req_5863b1c71344776ebac1','127.0.0.1','DELETE /v1/sandboxes/{id}','sbx_60336aefa405b28d21d7','[]',200);
CREATE TABLE daily_usage (
    account_id TEXT NOT NULL REFERENCES accounts (id),
    day BIGINT NOT NULL,
    project_id TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (account_id, day, project_id)
);
INSERT INTO "daily_usage" VALUES('acct_0663be979de5cbd71b15b2a6',20816,'proj_0663be979dfa9110b8629836',2,50);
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
INSERT INTO "executions" VALUES('exec_0663be97a0971115cbc60872','sbx_60336aefa405b28d21d7','echo out; echo err >&2; exit 3',0,'completed',3,NULL,0,NULL,4,4,8,16,1798520099084,1798520099101);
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
, config TEXT);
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
INSERT INTO "ledger" VALUES('acct_0663be979de5cbd71b15b2a6',1,'grant',5000000,5000000,NULL,NULL,1798520098907);
INSERT INTO "ledger" VALUES('acct_0663be979de5cbd71b15b2a6',2,'reserve',-22500,4977500,'sbx_60336aefa405b28d21d7',NULL,1798520098919);
INSERT INTO "ledger" VALUES('acct_0663be979de5cbd71b15b2a6',3,'reserve',-22500,4955000,'sbx_5bea595a06516af1a923',NULL,1798520099108);
INSERT INTO "ledger" VALUES('acct_0663be979de5cbd71b15b2a6',4,'refund',22475,4977475,'sbx_5bea595a06516af1a923',NULL,1798520099341);
INSERT INTO "ledger" VALUES('acct_0663be979de5cbd71b15b2a6',5,'refund',22475,4999950,'sbx_60336aefa405b28d21d7',NULL,1798520099381);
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
INSERT INTO "local_url_key" VALUES(1,'5961c9848e84f511d33643ca8cdca2ddb89755ef1fff3c3bdd5baee44443d782');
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
INSERT INTO "projects" VALUES('proj_0663be979b8f44a70b3f8a49','acct_0663be979b8f2e20c2c2fb6a','default',1798520098754,NULL);
INSERT INTO "projects" VALUES('proj_0663be979de5d6e1979bcedc','acct_0663be979de5cbd71b15b2a6','default',1798520098907,NULL);
INSERT INTO "projects" VALUES('proj_0663be979dfa9110b8629836','acct_0663be979de5cbd71b15b2a6','project',1798520098912,NULL);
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
INSERT INTO "sandbox_labels" VALUES('sbx_60336aefa405b28d21d7','acct_0663be979de5cbd71b15b2a6',1798520098918837,'team','語');
INSERT INTO "sandbox_labels" VALUES('sbx_5bea595a06516af1a923','acct_0663be979de5cbd71b15b2a6',1798520099107691,'team','語');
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
, node TEXT, wakes BOOLEAN NOT NULL DEFAULT FALSE);
INSERT INTO "sandboxes" VALUES('sbx_60336aefa405b28d21d7',1798520098918837,'acct_0663be979de5cbd71b15b2a6','proj_0663be979dfa9110b8629836',NULL,NULL,'7e85672d9fdad44d1bae14de8c7fc093a917943c8939ee0bceea2621eafa3e3d','gvisor','{"name":null,"image":{"name":"default","id":"7e85672d9fdad44d1bae14de8c7fc093a917943c8939ee0bceea2621eafa3e3d","env":{},"user":"user","workdir":"/workspace"},"size":"small","resources":{"cpus":2,"memory_mib":4096,"disk_gib":10},"user":null,"env":{},"labels":{"team":"語"},"network":{"rules":{"deny_by_default":false,"allow":[],"deny":[]},"secrets":[]},"idle_pause_seconds":null}','deleted',900000,1798520098918,1798520099080,NULL,1798520099419,NULL,0,0,'destroyed',NULL,90000,1,25,301,NULL,NULL,0);
INSERT INTO "sandboxes" VALUES('sbx_5bea595a06516af1a923',1798520099107691,'acct_0663be979de5cbd71b15b2a6','proj_0663be979dfa9110b8629836','sbx_60336aefa405b28d21d7',NULL,'7e85672d9fdad44d1bae14de8c7fc093a917943c8939ee0bceea2621eafa3e3d','gvisor','{"name":null,"image":{"name":"default","id":"7e85672d9fdad44d1bae14de8c7fc093a917943c8939ee0bceea2621eafa3e3d","env":{},"user":"user","workdir":"/workspace"},"size":"small","resources":{"cpus":2,"memory_mib":4096,"disk_gib":10},"user":null,"env":{},"labels":{"team":"語"},"network":{"rules":{"deny_by_default":false,"allow":[],"deny":[]},"secrets":[]},"idle_pause_seconds":null}','deleted',900000,1798520099107,1798520099337,NULL,1798520099378,NULL,0,0,'destroyed',NULL,90000,1,25,4,NULL,NULL,0);
CREATE TABLE server (
    admin_account_id TEXT NOT NULL REFERENCES accounts (id),
    -- When running sandboxes were last seen alive. One lost with the host is not billed past it.
    alive_at BIGINT NOT NULL
);
INSERT INTO "server" VALUES('acct_0663be979b8f2e20c2c2fb6a',1798520098754);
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
, node TEXT);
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
