//! Which name each address stands for in one sandbox.
//!
//! The gateway never gives a guest the same address for two names, so the address that the guest
//! dials tells the name, in any protocol. A name gets one of its real addresses if that is public
//! and free, and otherwise a stand-in. The table grants nothing: each connection resolves its name
//! afresh and is judged by the policy of that moment. So it can be kept for as long as a guest may
//! remember an answer: on disk across a restart, and beside each snapshot.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::rule::Name;

/// One `ADDRESS NAME` a line, oldest first.
const FILE_NAME: &str = "names.v1";
const MAX_NAMES: usize = 8192;
/// 198.18.0.0/15, which is set aside for benchmarks and never routed.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
const STAND_INS: u32 = 1 << 17;

pub fn is_stand_in(address: Ipv4Addr) -> bool {
    address.to_bits().wrapping_sub(FIRST_STAND_IN) < STAND_INS
}

pub struct Names {
    dir: PathBuf,
    by_address: HashMap<Ipv4Addr, Name>,
    oldest_first: VecDeque<Ipv4Addr>,
}

impl Names {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), by_address: HashMap::new(), oldest_first: VecDeque::new() }
    }

    pub fn get(&self, address: Ipv4Addr) -> Option<Name> {
        self.by_address.get(&address).cloned()
    }

    /// The address to answer with, given the name's public ones.
    pub fn assign(&mut self, name: &Name, real: &[Ipv4Addr]) -> Ipv4Addr {
        if let Some(known) = real.iter().find(|address| self.by_address.get(address) == Some(name)) {
            return *known;
        }
        // Starting from a hash gives a forgotten name its old stand-in again.
        let digest = Sha256::digest(name.as_str());
        let start = u32::from_be_bytes([0, digest[0], digest[1], digest[2]]);
        let stand_ins = (start..).map(|offset| Ipv4Addr::from_bits(FIRST_STAND_IN + offset % STAND_INS));
        let address = (real.iter().copied().chain(stand_ins))
            .find(|address| self.by_address.get(address).is_none_or(|holder| holder == name))
            .expect("there are more stand-ins than names");
        if self.insert(address, name.clone())
            && let Err(error) = self.append_to_file(address)
        {
            tracing::warn!(%error, "a sandbox's DNS answer will not survive a restart");
        }
        address
    }

    /// Adds the table in `dir`, if it has one.
    pub fn load(&mut self, dir: &Path) -> io::Result<()> {
        let text = match fs::read_to_string(dir.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            text => text?,
        };
        // A last line without its end was cut off, and could read as another name.
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            if let Some((Ok(address), Ok(name))) =
                line.split_once(' ').map(|(left, right)| (left.parse(), right.parse()))
            {
                self.insert(address, name);
            }
        }
        self.write(&self.dir)
    }

    pub fn write(&self, dir: &Path) -> io::Result<()> {
        if self.oldest_first.is_empty() {
            return Ok(());
        }
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(self.oldest_first.iter().map(|address| self.line(*address)).collect::<String>().as_bytes())?;
        file.persist(dir.join(FILE_NAME))?;
        Ok(())
    }

    fn insert(&mut self, address: Ipv4Addr, name: Name) -> bool {
        let is_new = self.by_address.insert(address, name).is_none();
        if is_new {
            self.oldest_first.push_back(address);
        }
        is_new
    }

    fn append_to_file(&mut self, address: Ipv4Addr) -> io::Result<()> {
        if self.oldest_first.len() <= MAX_NAMES {
            let mut file = File::options().create(true).append(true).open(self.dir.join(FILE_NAME))?;
            return file.write_all(self.line(address).as_bytes());
        }
        for forgotten in self.oldest_first.drain(..MAX_NAMES / 2) {
            self.by_address.remove(&forgotten);
        }
        self.write(&self.dir)
    }

    fn line(&self, address: Ipv4Addr) -> String {
        format!("{address} {}\n", self.by_address[&address])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

    fn name(number: usize) -> Name {
        format!("host{number}.test").parse().unwrap()
    }

    #[test]
    fn two_names_on_one_address_are_told_apart() {
        let dir = tempfile::tempdir().unwrap();
        let mut names = Names::new(dir.path());
        assert_eq!(names.assign(&name(1), &[SHARED]), SHARED);
        let second = names.assign(&name(2), &[SHARED]);
        assert!(is_stand_in(second));
        assert_eq!((names.assign(&name(1), &[SHARED]), names.assign(&name(2), &[SHARED])), (SHARED, second));
        assert_eq!((names.get(SHARED), names.get(second)), (Some(name(1)), Some(name(2))));
    }

    #[test]
    fn the_table_stays_bounded_and_its_newest_names_survive_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let mut names = Names::new(dir.path());
        let answers: Vec<_> = (0..MAX_NAMES + 10).map(|number| names.assign(&name(number), &[])).collect();
        let mut adopted = Names::new(dir.path());
        adopted.load(dir.path()).unwrap();
        assert!(adopted.by_address.len() <= MAX_NAMES);
        for (number, answer) in answers.iter().enumerate().skip(MAX_NAMES / 2) {
            assert_eq!(adopted.get(*answer), Some(name(number)));
        }
    }

    #[test]
    fn a_line_that_was_cut_off_is_dropped() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE_NAME), "192.0.2.1 host1.test\n192.0.2.2 host2.te").unwrap();
        let mut names = Names::new(dir.path());
        names.load(dir.path()).unwrap();
        assert_eq!(names.by_address, HashMap::from([(SHARED, name(1))]));
    }
}
