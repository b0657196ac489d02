//! Fits an image's layers to the few that a guest can mount, by merging neighbours into one file.

use std::fs::File;
use std::ops::Range;

use crate::layers::{Layer, read_all};
use crate::tree::{Limits, Tree};
use crate::{Result, erofs};

/// Neighbours that are no larger than this together are always merged: each layer makes every look-up slower.
const ALWAYS_MERGED_BYTES: u64 = 16 << 20;

/// At most `most` runs of layers, each to be mounted as one file. The smallest are merged first, so the large stay shared.
pub fn runs(layers: &[Layer], most: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<_> = layers.iter().enumerate().map(|(index, layer)| (index..index + 1, layer.bytes)).collect();
    while let Some((bytes, index)) = runs.windows(2).map(|pair| pair[0].1 + pair[1].1).zip(0..).min()
        && (runs.len() > most || bytes <= ALWAYS_MERGED_BYTES)
    {
        let (upper, _) = runs.remove(index + 1);
        runs[index] = (runs[index].0.start..upper.end, bytes);
    }
    runs.into_iter().map(|(run, _)| run).collect()
}

/// Writes the one layer that can stand for a run. It blocks.
pub fn write(layers: &[Layer], run: Range<usize>, output: File) -> Result<()> {
    let mut tree = Tree::new(output, Limits::NONE);
    read_all(&layers[..run.start], &mut tree)?;
    tree.set_baseline();
    read_all(&layers[run.clone()], &mut tree)?;
    let changes = (run.start > 0).then(|| tree.changes());
    let (inodes, spool) = tree.parts();
    erofs::write(changes.as_ref().map_or(inodes, |changes| &changes.inodes), spool)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_of(mibs: &[u64], most: usize) -> Vec<Range<usize>> {
        let id: crate::ImageId = "0".repeat(64).parse().unwrap();
        let layer =
            |mib| Layer { id: id.clone(), is_built_in: false, copy_cost: None, path: "".into(), bytes: mib << 20 };
        runs(&mibs.iter().map(layer).collect::<Vec<_>>(), most)
    }

    #[test]
    fn the_smallest_neighbours_are_merged_until_the_rest_fit() {
        let mibs = [80, 600, 1, 2, 1, 900, 30, 40];
        assert_eq!(runs_of(&mibs, 12), [0..1, 1..2, 2..5, 5..6, 6..7, 7..8]);
        assert_eq!(runs_of(&mibs, 5), [0..1, 1..2, 2..5, 5..6, 6..8]);
        assert_eq!(runs_of(&mibs, 1), vec![0..8; 1]);
    }
}
