//! The top layers of an image that are quicker to copy into a running guest than to boot one for.
//!
//! Images that differ only in such layers start from one template and one pool.

use std::fs::File;

use crate::error::Context;
use crate::layers::Layer;
use crate::tree::{Changes, Content, Limits, ROOT, Tree};
use crate::{Result, erofs};

/// For all of an image's small layers together. Each name that is written or removed costs one.
const MAX_COST: u64 = 256;
/// Data that takes about as long to copy as one name.
const BYTES_PER_COST: u64 = 16 << 10;
/// What the agent reads in `/etc` at a boot, and writes its own version of.
const SET_UP_AT_BOOT: [&[u8]; 5] = [b"hosts", b"hostname", b"resolv.conf", b"ssl", b"pki"];

/// `None` for changes that must be there when the guest boots, or that not every guest can make by itself.
pub(crate) fn copy_cost(changes: &Changes, file_bytes: u64) -> Option<u64> {
    let has_special_file =
        changes.inodes.iter().any(|it| matches!(it.content, Content::Special { .. }) && !it.is_whiteout());
    let is_needed_at_boot = changes.find(&[b"etc"]).is_some_and(|etc| !etc.is_directory())
        || SET_UP_AT_BOOT.iter().any(|name| changes.find(&[b"etc", name]).is_some());
    (!has_special_file && !is_needed_at_boot).then_some(changes.names as u64 + file_bytes / BYTES_PER_COST)
}

/// The layers to mount, and the small ones above them.
pub fn split(layers: &[Layer]) -> (&[Layer], &[Layer]) {
    let totals = layers.iter().skip(1).rev().scan(0, |total: &mut u64, layer| {
        *total = total.saturating_add(layer.copy_cost?);
        Some(*total)
    });
    layers.split_at(layers.len() - totals.take_while(|&total| total <= MAX_COST).count())
}

/// A tar archive of each, end to end, in which a whiteout is a character device numbered 0, 0. It blocks.
pub fn pack(layers: &[Layer]) -> Result<Vec<u8>> {
    let mut archives = Vec::new();
    for layer in layers {
        // The tree is given no new data, so its file is never written.
        let mut tree = Tree::new(File::open(&layer.path).context("opening a layer")?, Limits::NONE);
        erofs::read_with_whiteouts(&layer.path, &mut tree)?;
        tree.pack(ROOT, ".", true, &mut archives).context("packing a layer")?;
    }
    Ok(archives)
}
