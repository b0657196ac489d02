//! An image as an OCI archive of one layer, which `docker load` takes too.

use std::io::{self, Write};

use serde_json::{Value, json};
use tar::{Builder, Header};

use crate::digest::{Hashing, sha256};
use crate::draft::remove_guest_files;
use crate::oci::{ARCHITECTURE, Execution};
use crate::stream::{self, ByteStream};
use crate::tree::{Limits, ROOT, Tree};
use crate::{Config, Image, Reference, Result, Scope, Store, files, layers};

const MEDIA_TYPE_PREFIX: &str = "application/vnd.oci.image";

impl Store {
    /// `tag` becomes its name in the archive. Once this returns, removing the image does not affect the stream.
    pub async fn export(&self, image: Image, tag: Option<Reference>, scope: &Scope) -> Result<ByteStream> {
        let mut tree = Tree::new(files::nameless(&self.directory(scope))?, Limits::NONE);
        let Image { layers, config, .. } = image;
        let mut tree = files::blocking(move || layers::read_all(&layers, &mut tree).map(|()| tree)).await?;
        remove_guest_files(&mut tree);
        Ok(stream::written_by(move |output| write(&tree, config, tag, output)))
    }
}

fn write(tree: &Tree, config: Config, tag: Option<Reference>, output: &mut dyn Write) -> io::Result<()> {
    // The layer's name is its hash, so it is packed twice. That needs no room on the disk.
    let mut measure = Hashing::new(io::sink());
    tree.pack(ROOT, ".", true, &mut measure)?;
    let (hash, size) = measure.finish();
    let layer = Blob { kind: "layer.v1.tar", hash, size };

    let mut archive = Builder::new(output);
    append_json(&mut archive, "oci-layout", &json!({"imageLayoutVersion": "1.0.0"}))?;
    let rootfs = json!({"type": "layers", "diff_ids": [layer.digest()]});
    let config =
        json!({"os": "linux", "architecture": ARCHITECTURE, "config": Execution::from(config), "rootfs": rootfs});
    let config = append_blob(&mut archive, "config.v1+json", &config)?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE_PREFIX}.manifest.v1+json"),
        "config": config.descriptor(),
        "layers": [layer.descriptor()],
    });
    let mut manifest = append_blob(&mut archive, "manifest.v1+json", &manifest)?.descriptor();
    if let Some(tag) = &tag {
        let name = format!("{}/{}:{}", tag.registry(), tag.repository(), tag.version());
        manifest["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag.version()});
    }
    append_json(&mut archive, "index.json", &json!({"schemaVersion": 2, "manifests": [manifest]}))?;
    let tags = Vec::from_iter(tag.map(|tag| tag.to_string()));
    let for_docker = json!([{"Config": config.path(), "RepoTags": tags, "Layers": [layer.path()]}]);
    append_json(&mut archive, "manifest.json", &for_docker)?;

    // A tar is whole blocks long, so the layer needs no padding after it.
    archive.get_mut().write_all(header(&layer.path(), layer.size)?.as_bytes())?;
    tree.pack(ROOT, ".", true, archive.get_mut())?;
    archive.finish()
}

struct Blob {
    /// The end of its media type.
    kind: &'static str,
    hash: String,
    size: u64,
}

impl Blob {
    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.hash)
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": format!("{MEDIA_TYPE_PREFIX}.{}", self.kind), "digest": self.digest(), "size": self.size})
    }
}

fn header(path: &str, size: u64) -> io::Result<Header> {
    let mut header = Header::new_gnu();
    header.set_path(path)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_cksum();
    Ok(header)
}

fn append_json(archive: &mut Builder<impl Write>, path: &str, document: &Value) -> io::Result<()> {
    let text = document.to_string();
    archive.append(&header(path, text.len() as u64)?, text.as_bytes())
}

fn append_blob(archive: &mut Builder<impl Write>, kind: &'static str, document: &Value) -> io::Result<Blob> {
    let text = document.to_string();
    let blob = Blob { kind, hash: sha256(text.as_bytes())?, size: text.len() as u64 };
    append_json(archive, &blob.path(), document).map(|()| blob)
}
