-- These columns are used only in a cluster.

-- The node that has it. Null while it is paused in the object store, and any node may take it.
ALTER TABLE sandboxes ADD COLUMN node TEXT;
-- It was paused only to be moved, and is to run again without waiting for a call.
ALTER TABLE sandboxes ADD COLUMN wakes BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE templates ADD COLUMN node TEXT;
-- For the nodes that have no copy of the image.
ALTER TABLE images ADD COLUMN config TEXT;
