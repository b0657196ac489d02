//! The secrets that come with a build's context, which only the steps that mount them can read.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, MatchKind};
use sandlot_build_context::PACKED_SECRETS;

use crate::tree::{Content, ROOT, Tree};
use crate::{Error, Result};

const MAX_SECRETS: usize = 64;
/// Of all together.
const MAX_BYTES: u64 = 512 << 10;
/// In a secret of several lines, shorter ones are syntax such as `}`, and hiding them would garble the log.
const MIN_HIDDEN_LINE_BYTES: usize = 8;
const MASK: &str = "****";

pub(super) struct Secrets {
    values: HashMap<String, Vec<u8>>,
    lines: AhoCorasick,
}

impl Secrets {
    /// Removes them from the context's tree.
    pub fn take_from(tree: &mut Tree) -> Result<Self> {
        let (mut values, mut bytes) = (HashMap::new(), 0);
        for (id, inode) in tree.child(ROOT, PACKED_SECRETS.as_bytes()).into_iter().flat_map(|it| tree.children(it)) {
            let Content::File(data) = &tree.inode(inode).content else {
                return Err(Error::Invalid(format!("{PACKED_SECRETS} may hold only files")));
            };
            bytes += data.size;
            if values.len() == MAX_SECRETS || bytes > MAX_BYTES {
                let limit = format!("{MAX_SECRETS} secrets of {} KiB together", MAX_BYTES >> 10);
                return Err(Error::TooLarge(format!("more than the limit of {limit}")));
            }
            values.insert(String::from_utf8_lossy(id).into_owned(), data.clone().read_whole(MAX_BYTES)?);
        }
        tree.remove(ROOT, PACKED_SECRETS.as_bytes());
        let lines = values.values().flat_map(|value| lines_to_hide(&String::from_utf8_lossy(value)));
        let lines = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(lines);
        Ok(Self { lines: lines.map_err(|cause| Error::TooLarge(format!("the secrets: {cause}")))?, values })
    }

    pub fn get(&self, id: &str) -> Option<&[u8]> {
        self.values.get(id).map(Vec::as_slice)
    }

    /// A line of the log, without the secrets that it shows.
    pub fn hide_in(&self, line: &str) -> String {
        let mut hidden = String::new();
        self.lines.replace_all_with(line, &mut hidden, |_, _, hidden| {
            hidden.push_str(MASK);
            true
        });
        hidden
    }
}

/// The log cuts long lines, so the pieces of a secret's long line are hidden too.
fn lines_to_hide(secret: &str) -> Vec<String> {
    const PIECE_CHARS: usize = 32;
    let least = if secret.trim().contains('\n') { MIN_HIDDEN_LINE_BYTES } else { 1 };
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= least);
    let pieces =
        |line: &str| Vec::from_iter(Vec::from_iter(line.chars()).chunks_exact(PIECE_CHARS).map(String::from_iter));
    lines.flat_map(|line| pieces(line).into_iter().chain([line.to_owned()])).collect()
}
