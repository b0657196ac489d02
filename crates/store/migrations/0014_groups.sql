-- A group has no row of its own: it is the sandboxes of one project that name it.
ALTER TABLE sandboxes ADD COLUMN group_name TEXT;
-- The names by which the other members reach it, joined by spaces.
ALTER TABLE sandboxes ADD COLUMN hostnames TEXT;
CREATE INDEX sandboxes_by_group ON sandboxes (project_id, group_name) WHERE ended_at IS NULL AND group_name IS NOT NULL;
