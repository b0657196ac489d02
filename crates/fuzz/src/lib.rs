//! Feeds a parser damaged copies of valid inputs. Only tests use this.
//!
//! `SANDLOT_FUZZ_CASES` sets how many. The same number always gives the same inputs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const DEFAULT_CASES: u64 = 1000;
const TAR_BLOCK: usize = 512;
/// What parsers tend to trip over.
const TRAPS: [&[u8]; 14] = [
    b"\0",
    b"\xff\xff\xff\xff",
    b"\r\n",
    b"../",
    b"/",
    b":",
    b"*",
    b"-1",
    b"\"",
    b"${",
    b"65536",
    b"4294967295",
    b"18446744073709551615",
    "\u{8a9e}".as_bytes(),
];

/// `check` asserts what must hold for any input, and tells whether the parser accepted it.
///
/// # Panics
/// If `check` does, with the input; or if all or none were accepted, since then half the parser went untried.
pub fn fuzz(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8]) -> bool) {
    let cases = std::env::var("SANDLOT_FUZZ_CASES").ok().and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_CASES);
    let mut accepted = 0;
    for case in 0..cases {
        let mut random = StdRng::seed_from_u64(case);
        let mut input = samples.choose(&mut random).map(|sample| sample.as_ref().to_vec()).unwrap_or_default();
        for _ in 0..random.random_range(1..=4) {
            damage(&mut input, &mut random);
        }
        match catch_unwind(AssertUnwindSafe(|| check(&input))) {
            Ok(verdict) => accepted += u64::from(verdict),
            Err(_) => panic!("case {case} failed; its input is {}", hex::encode(&input)),
        }
    }
    assert!(0 < accepted && accepted < cases, "{accepted} of {cases} inputs were accepted");
}

fn damage(input: &mut Vec<u8>, random: &mut StdRng) {
    // Most of a tar is padding, where damage teaches nothing.
    let places = std::iter::repeat_with(|| random.random_range(0..=input.len()));
    let start = places.take(20).find(|place| input.get(*place) != Some(&0)).unwrap_or(0);
    let end = input.len().min(start + random.random_range(1..16));
    let trap = TRAPS[random.random_range(0..TRAPS.len())];
    match random.random_range(0..8) {
        0 => input.truncate(start),
        1 => drop(input.drain(start..end)),
        2 => drop(input.splice(start..start, input[start..end].to_vec())),
        3 => drop(input.splice(start..start, trap.iter().copied())),
        4 | 5 => input.iter_mut().skip(start).zip(trap).for_each(|(byte, new)| *byte = *new),
        6 => input.iter_mut().skip(start).take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
        _ => input.iter_mut().skip(start).take(1).for_each(|byte| *byte = random.random()),
    }
}

/// Repairs the checksums of a damaged tar, so that the damage gets past the first check.
pub fn with_tar_checksums(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    for header in tar.chunks_exact_mut(TAR_BLOCK).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    tar
}
