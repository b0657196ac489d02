use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::*;

const MIB: usize = 1 << 20;

/// A stack, and what it must hold.
struct Checked {
    dir: TempDir,
    model: Vec<u8>,
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

impl Checked {
    /// The first half holds data.
    fn new(bytes: usize) -> Self {
        let (dir, plain) = (TempDir::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let model = [vec![7; bytes / 2], vec![0; bytes / 2]].concat();
        plain.as_file().set_len(bytes as u64).unwrap();
        plain.as_file().write_all_at(&model[..bytes / 2], 0).unwrap();
        Stack::around(plain.path(), dir.path(), user()).unwrap();
        Self { dir, model }
    }

    fn stack(&self) -> Stack {
        Stack::open(self.dir.path()).unwrap()
    }

    fn write(&mut self, range: Range<usize>, value: u8) {
        self.model[range.clone()].fill(value);
        self.stack().write(range.start as u64, &self.model[range]).unwrap();
    }

    fn discard(&mut self, range: Range<usize>) {
        self.stack().discard(range.start as u64, range.len() as u64).unwrap();
        self.model[range].fill(0);
    }

    fn fork(&self) -> Self {
        let (snapshot, dir) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        self.stack().seal_into(snapshot.path(), user()).unwrap();
        Stack::open(snapshot.path()).unwrap().branch(dir.path(), user()).unwrap();
        Self { dir, model: self.model.clone() }
    }

    fn reclaim(&self) {
        // A process that another test is starting may still have the descriptor of an earlier lock.
        let stack = self.stack();
        stack.map.lock().and_then(|()| stack.reclaim()).unwrap();
    }

    fn reads_right(&self, range: Range<usize>) -> bool {
        let mut found = vec![1; range.len()];
        self.stack().read(range.start as u64, &mut found).unwrap();
        found == self.model[range]
    }

    fn is_right(&self) -> bool {
        let flat = TempDir::new().unwrap();
        self.stack().flatten(&flat.path().join("disk")).unwrap();
        self.reads_right(0..self.model.len()) && fs::read(flat.path().join("disk")).unwrap() == self.model
    }

    fn stored_mib(&self) -> u64 {
        let stack = self.stack();
        stack.layers().unwrap().into_iter().map(|layer| stack.stored_bytes(layer).unwrap()).sum::<u64>() >> 20
    }
}

#[test]
fn a_family_of_disks_holds_what_plain_ones_would() {
    let (mut random, mut family) = (StdRng::seed_from_u64(1), vec![Checked::new(MIB / 4)]);
    for step in 0..3000 {
        let (index, unit) = (random.random_range(0..family.len()), [1, 512, 4096][step % 3]);
        let start = random.random_range(0..MIB / 4) / unit * unit;
        let range = start..(start + random.random_range(0..20_000) / unit * unit).min(MIB / 4);
        match random.random_range(0..20) {
            0..8 => family[index].write(range, random.random()),
            8..11 => family[index].discard(range),
            11 => family[index].reclaim(),
            12 | 13 => family.push(family[index].fork()),
            14 | 15 if family.len() > 3 => assert!(family.swap_remove(index).is_right(), "step {step}"),
            _ => assert!(family[index].reads_right(range), "step {step}"),
        }
    }
    assert!(family.iter().all(Checked::is_right));
}

#[test]
fn any_number_of_forks_needs_a_bounded_number_of_layers() {
    let mut disk = Checked::new(2 * MIB);
    for block in 0..300 {
        disk.write(block * 4096..(block + 1) * 4096, block as u8);
        disk = disk.fork();
    }
    assert!(disk.stack().layers().unwrap().len() <= MAX_LAYERS + 1 && disk.is_right());
}

#[test]
fn deleted_data_is_freed_only_once_no_other_disk_has_it() {
    let mut parent = Checked::new(32 * MIB);
    let child = parent.fork();
    parent.discard(MIB..15 * MIB);

    parent.reclaim();
    assert!(child.is_right() && parent.stored_mib() == 16);
    drop(child);
    parent.reclaim();
    assert!(parent.is_right() && parent.stored_mib() == 2);
}

#[test]
fn a_fork_lets_go_of_a_layer_that_is_mostly_overwritten() {
    let mut parent = Checked::new(32 * MIB);
    let older = parent.fork();
    parent.write(0..15 * MIB, 9);

    let newer = parent.fork();
    assert!([&parent, &older, &newer].iter().all(|disk| disk.is_right() && disk.stored_mib() == 16));
}

#[test]
fn a_layer_that_is_still_being_written_is_not_shared() {
    let (disk, snapshot) = (Checked::new(MIB), TempDir::new().unwrap());
    let writer = disk.stack().writable(1).unwrap();
    for _ in 0..2 {
        assert!(disk.stack().seal_into(snapshot.path(), user()).is_err() && !Stack::is_in(snapshot.path()));
    }
    drop(writer);
    assert!(disk.fork().is_right());
}

#[test]
fn nothing_is_read_or_written_beyond_the_end() {
    let disk = Checked::new(MIB);
    let (stack, end) = (disk.stack(), MIB as u64);
    assert!(stack.write(end - 1, b"ab").is_err() && stack.read(u64::MAX, &mut [0; 2]).is_err());
    assert!(stack.discard(0, end + 1).is_err() && disk.is_right());
}
