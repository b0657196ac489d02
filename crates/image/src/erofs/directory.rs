//! The data of a directory: blocks in the order of their names, each a run of fixed-size entries
//! and then those names, end to end.

use super::field;
use crate::tree::BLOCK;

const BLOCK_BYTES: usize = BLOCK as usize;
const ENTRY_BYTES: usize = 12;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub name: &'a [u8],
    pub number: u64,
    pub kind: u8,
}

/// `entries` include `.` and `..`.
pub(super) fn encode(mut entries: Vec<Entry>) -> Vec<u8> {
    entries.sort_by_key(|entry| entry.name);
    let (mut data, mut rest) = (Vec::new(), &entries[..]);
    while !rest.is_empty() {
        let mut used = 0;
        let fitting = rest.iter().take_while(|entry| {
            used += ENTRY_BYTES + entry.name.len();
            used <= BLOCK_BYTES
        });
        let block;
        (block, rest) = rest.split_at(fitting.count());
        data.resize(data.len().next_multiple_of(BLOCK_BYTES), 0);
        let mut name_offset = block.len() * ENTRY_BYTES;
        for entry in block {
            data.extend_from_slice(&entry.number.to_le_bytes());
            data.extend_from_slice(&(name_offset as u16).to_le_bytes());
            data.extend_from_slice(&[entry.kind, 0]);
            name_offset += entry.name.len();
        }
        block.iter().for_each(|entry| data.extend_from_slice(entry.name));
    }
    data
}

pub(super) fn decode(data: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    data.chunks(BLOCK_BYTES).flat_map(|block| {
        let name_offset = move |index: usize| usize::from(u16::from_le_bytes(field(block, index * ENTRY_BYTES + 8)));
        let count = name_offset(0) / ENTRY_BYTES;
        (0..count).map(move |index| {
            let end = if index + 1 < count { name_offset(index + 1) } else { block.len() };
            let name = block[name_offset(index)..end].split(|&byte| byte == 0).next().unwrap_or_default();
            let raw = &block[index * ENTRY_BYTES..];
            Entry { name, number: u64::from_le_bytes(field(raw, 0)), kind: raw[10] }
        })
    })
}
