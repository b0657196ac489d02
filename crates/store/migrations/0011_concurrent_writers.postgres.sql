
INSERT INTO audit_created SELECT DISTINCT json_array_elements_text(CAST(created AS json)), id FROM audit;
CREATE FUNCTION index_created() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit_created SELECT DISTINCT json_array_elements_text(CAST(NEW.created AS json)), NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER index_created AFTER INSERT ON audit FOR EACH ROW WHEN (NEW.created <> '[]')
EXECUTE FUNCTION index_created();

-- The cluster's revision at each account's last change to its profile, keys or ceiling, so that a node reloads only those.
CREATE TABLE account_changes (
    account_id TEXT PRIMARY KEY,
    revision BIGINT NOT NULL
);
CREATE INDEX account_changes_by_revision ON account_changes (revision);

CREATE OR REPLACE FUNCTION revise() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed jsonb := to_jsonb(COALESCE(NEW, OLD));
BEGIN
    UPDATE cluster SET revision = revision + 1;
    INSERT INTO account_changes SELECT COALESCE(changed ->> 'account_id', changed ->> 'id'), revision FROM cluster
    ON CONFLICT (account_id) DO UPDATE SET revision = excluded.revision;
    RETURN NULL;
END $$;

-- During a rolling upgrade, nodes that have not been restarted yet still store sandboxes with no kind.
CREATE FUNCTION derive_kind() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.kind := CASE WHEN substr(NEW.id, 1, 4) = 'bld_' THEN 'build' ELSE 'local' END;
    RETURN NEW;
END $$;
CREATE TRIGGER derive_kind BEFORE INSERT ON sandboxes FOR EACH ROW
WHEN (NEW.kind = 'standard' AND (substr(NEW.id, 1, 4) = 'bld_' OR NEW.id LIKE '________-____-____-____-____________'))
EXECUTE FUNCTION derive_kind();

-- The built-in images that a node has built and put in the bucket, by a digest of what they were built from.
CREATE TABLE built_in_images (
    recipe TEXT PRIMARY KEY,
    image_id TEXT NOT NULL,
    shared_at BIGINT NOT NULL
);
