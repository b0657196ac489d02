-- The layers that an account pays for. Several of its images may have the same one.
CREATE TABLE image_layers (
    image_id TEXT NOT NULL REFERENCES images (id) ON DELETE CASCADE,
    layer_id TEXT NOT NULL,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    bytes BIGINT NOT NULL,
    PRIMARY KEY (image_id, layer_id)
);
CREATE INDEX image_layers_by_account ON image_layers (account_id, layer_id, bytes);

-- An image of one file is a layer with the image's id.
INSERT INTO image_layers (image_id, layer_id, account_id, bytes) SELECT id, id, account_id, bytes FROM images;
