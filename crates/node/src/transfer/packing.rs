//! Packs a file into an object for a bucket, and back. These functions block, so call them off the async threads.
//!
//! After the header come the file's length and then each block that is not all zeros, behind its
//! offset. So a sparse disk costs what it holds, and equal files have equal digests whatever their
//! holes. Numbers are 64 bits, little end first. The digest is the SHA-256 of all that, and the object its zstd.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use sha2::{Digest, Sha256};

/// The digit is the format's version.
const HEADER: &[u8; 14] = b"sandlot-file-1";
const BLOCK: u64 = 64 << 10;
/// The quickest, since a caller waits for it.
const LEVEL: i32 = 1;

fn walk(file: &File, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<String> {
    let (length, mut hash) = (file.metadata()?.len(), Sha256::new());
    let mut take = |bytes: &[u8]| {
        hash.update(bytes);
        emit(bytes)
    };
    take(HEADER)?;
    take(&length.to_le_bytes())?;
    let (mut buffer, zeros, mut offset) = (vec![0; BLOCK as usize], vec![0; BLOCK as usize], 0);
    while offset < length {
        offset = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => break,
            found => found? / BLOCK * BLOCK,
        };
        let block = &mut buffer[..BLOCK.min(length - offset) as usize];
        file.read_exact_at(block, offset)?;
        if *block != zeros[..block.len()] {
            take(&offset.to_le_bytes())?;
            take(block)?;
        }
        offset += BLOCK;
    }
    Ok(hex::encode(hash.finalize()))
}

pub fn digest(file: &File) -> io::Result<String> {
    walk(file, |_| Ok(()))
}

/// Returns the digest.
pub fn pack(file: &File, object: impl Write) -> io::Result<String> {
    let mut encoder = zstd::Encoder::new(object, LEVEL)?;
    let digest = walk(file, |bytes| encoder.write_all(bytes))?;
    encoder.finish()?;
    Ok(digest)
}

/// Fails unless the object has this digest: a snapshot holds a program that the host runs.
pub fn unpack(object: impl BufRead, digest: &str, file: &File) -> io::Result<()> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "an object is damaged, or a newer release wrote it");
    let (mut source, mut hash) = (BufReader::new(zstd::Decoder::with_buffer(object)?), Sha256::new());
    let (mut header, mut number, mut buffer) = ([0; HEADER.len()], [0; 8], vec![0; BLOCK as usize]);
    source.read_exact(&mut header)?;
    source.read_exact(&mut number)?;
    if header != *HEADER {
        return Err(damaged());
    }
    hash.update(header);
    hash.update(number);
    let length = u64::from_le_bytes(number);
    file.set_len(length)?;
    while !source.fill_buf()?.is_empty() {
        source.read_exact(&mut number)?;
        let offset = u64::from_le_bytes(number);
        let block = &mut buffer[..BLOCK.min(length.checked_sub(offset).ok_or_else(damaged)?) as usize];
        source.read_exact(block)?;
        hash.update(number);
        hash.update(&block);
        file.write_all_at(block, offset)?;
    }
    if hex::encode(hash.finalize()) == digest { file.sync_all() } else { Err(damaged()) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn file_with(length: u64, pieces: &[(u64, &[u8])]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(length).unwrap();
        pieces.iter().for_each(|(offset, bytes)| file.write_all_at(bytes, *offset).unwrap());
        file
    }

    fn packed(file: &File) -> (Vec<u8>, String) {
        let mut object = Vec::new();
        let digest = pack(file, &mut object).unwrap();
        (object, digest)
    }

    #[test]
    fn a_sparse_file_comes_back_the_same_and_sparse() {
        let length = (10 << 30) + 5;
        let pieces: [(u64, &[u8]); 3] = [(0, b"first"), (BLOCK * 7 - 2, b"across"), (length - 4, b"last")];
        let (object, digest) = packed(&file_with(length, &pieces));
        let copy = file_with(0, &[]);
        unpack(&object[..], &digest, &copy).unwrap();

        assert_eq!(copy.metadata().unwrap().len(), length);
        assert!(object.len() < 1000 && copy.metadata().unwrap().blocks() * 512 < 8 * BLOCK);
        for (offset, bytes) in pieces {
            let mut found = vec![0; bytes.len()];
            copy.read_exact_at(&mut found, offset).unwrap();
            assert_eq!(found, bytes);
        }
    }

    #[test]
    fn an_object_of_the_first_format_is_read() {
        let plain = [&b"sandlot-file-1"[..], &65_538_u64.to_le_bytes(), &65_536_u64.to_le_bytes(), b"hi"].concat();
        let (object, mut copy) = (zstd::encode_all(&plain[..], 0).unwrap(), file_with(0, &[]));
        unpack(&object[..], &hex::encode(Sha256::digest(&plain)), &copy).unwrap();

        let mut found = Vec::new();
        copy.read_to_end(&mut found).unwrap();
        assert_eq!(found, [&vec![0; 65_536][..], b"hi"].concat());
    }

    #[test]
    fn a_digest_follows_the_contents_and_not_the_holes() {
        let of = |length, pieces: &[(u64, &[u8])]| digest(&file_with(length, pieces)).unwrap();
        let sparse = of(4 * BLOCK, &[(3 * BLOCK, b"x")]);
        assert_eq!(sparse, of(4 * BLOCK, &[(0, &vec![0; 3 * BLOCK as usize]), (3 * BLOCK, b"x")]));
        assert_ne!(sparse, of(4 * BLOCK, &[(2 * BLOCK, b"x")]));
        assert_ne!(of(0, &[]), of(1, &[]));
    }

    #[test]
    fn an_object_that_is_cut_short_or_exchanged_is_refused() {
        let (object, digest) = packed(&file_with(100, &[(0, b"the runtime")]));
        let (other, _) = packed(&file_with(100, &[(0, b"not the runtime")]));
        for wrong in (0..object.len()).map(|length| &object[..length]).chain([&other[..]]) {
            assert!(unpack(wrong, &digest, &file_with(0, &[])).is_err(), "{} bytes", wrong.len());
        }
    }
}
