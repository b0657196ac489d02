//! Packs `relay.mjs` as an npm package that knows which server it came from.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

/// The same address gives the same bytes, so npm's integrity check of a cached copy holds.
pub(super) fn package(server: &str) -> io::Result<Vec<u8>> {
    let manifest = json!({
        "name": "sandlot-mcp",
        "version": env!("CARGO_PKG_VERSION"),
        "description": "The stdio MCP server of a Sandlot server",
        "license": env!("CARGO_PKG_LICENSE"),
        "bin": {"sandlot-mcp": "relay.mjs"},
        "engines": {"node": ">=18.11"},
        "config": {"server": server},
    });
    let files = [
        ("package/package.json", 0o644, manifest.to_string()),
        ("package/relay.mjs", 0o755, include_str!("relay.mjs").to_owned()),
    ];
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, mode, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content.as_bytes())?;
    }
    archive.into_inner()?.finish()
}
