//! The data of a directory: blocks in the order of their names, each a run of fixed-size entries
//! and then those names, end to end.

use super::field;
use crate::tree::BLOCK;

const BLOCK_BYTES: usize = BLOCK as usize;
const ENTRY_BYTES: usize = 12;
const MAX_NAME_BYTES: usize = 255;
/// What one `.` takes. From `DOT_BYTES * (DOT_BYTES - 1)` up, any room is a sum of `.` and `..` entries.
const DOT_BYTES: usize = ENTRY_BYTES + 1;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub name: &'a [u8],
    pub number: u64,
    pub kind: u8,
}

pub(super) fn encode<'a>(this: Entry<'a>, parent: Entry<'a>, children: impl Iterator<Item = Entry<'a>>) -> Vec<u8> {
    let mut entries: Vec<_> = children.chain([this, parent]).collect();
    entries.sort_by_key(|entry| entry.name);
    let (mut data, mut rest) = (Vec::new(), &entries[..]);
    while !rest.is_empty() {
        let (count, room) = fitting(rest, 0);
        // gVisor before May 2026, which is Debian's, counts a block's padding as part of its last
        // name, and refuses the directory if that makes it too long. Only names of over 120 bytes do.
        let (count, block) = if count < rest.len() && rest[count - 1].name.len() + room > MAX_NAME_BYTES {
            filled(rest, this, parent)
        } else {
            (count, rest[..count].to_vec())
        };
        rest = &rest[count..];
        data.resize(data.len().next_multiple_of(BLOCK_BYTES), 0);
        let mut name_offset = block.len() * ENTRY_BYTES;
        for entry in &block {
            data.extend_from_slice(&entry.number.to_le_bytes());
            data.extend_from_slice(&(name_offset as u16).to_le_bytes());
            data.extend_from_slice(&[entry.kind, 0]);
            name_offset += entry.name.len();
        }
        block.iter().for_each(|entry| data.extend_from_slice(entry.name));
    }
    data
}

/// How many entries fit in a block that keeps `spare` bytes free, and the room that they leave.
fn fitting(entries: &[Entry], spare: usize) -> (usize, usize) {
    let rooms = entries.iter().scan(BLOCK_BYTES, |room, entry| {
        *room = room.checked_sub(ENTRY_BYTES + entry.name.len()).filter(|&room| room >= spare)?;
        Some(*room)
    });
    (1..).zip(rooms).last().unwrap_or((0, BLOCK_BYTES))
}

/// A block with no padding, made full by repeating `.` and `..`, which those who list a directory skip.
/// They never come first, because look-ups choose a block by its first name.
fn filled<'a>(entries: &[Entry<'a>], this: Entry<'a>, parent: Entry<'a>) -> (usize, Vec<Entry<'a>>) {
    let (count, room) = fitting(entries, DOT_BYTES * (DOT_BYTES - 1));
    let mut block = entries[..count].to_vec();
    block.extend((0..room / DOT_BYTES).map(|index| if index < room % DOT_BYTES { parent } else { this }));
    block[1..].sort_by_key(|entry| entry.name);
    (count, block)
}

pub(super) fn decode(data: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    data.chunks(BLOCK_BYTES).flat_map(|block| {
        let name_offset = move |index: usize| usize::from(u16::from_le_bytes(field(block, index * ENTRY_BYTES + 8)));
        let count = name_offset(0) / ENTRY_BYTES;
        (0..count).map(move |index| {
            let end = if index + 1 < count { name_offset(index + 1) } else { block.len() };
            let name = block[name_offset(index)..end].split(|&byte| byte == 0).next().unwrap_or_default();
            let record = &block[index * ENTRY_BYTES..];
            Entry { name, number: u64::from_le_bytes(field(record, 0)), kind: record[10] }
        })
    })
}
