//! The progress of every build on this node, for whoever is preparing.
//!
//! Builds share installs, images and templates, so the work that one waits for may be reported by any other.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::mpsc;

/// Progress that a slow reader has not taken is dropped beyond this.
const MAX_UNREAD_LINES: usize = 1024;

#[derive(Default)]
pub(super) struct BuildLog(Mutex<State>);

#[derive(Default)]
struct State {
    readers: Vec<mpsc::WeakSender<String>>,
    /// The last line of each build that has not finished.
    latest: BTreeMap<u64, String>,
}

impl BuildLog {
    pub fn say(&self, build: u64, line: &str) {
        let mut state = self.0.lock();
        state.latest.insert(build, line.into());
        state.readers.retain(|reader| reader.upgrade().map(|reader| reader.try_send(line.into())).is_some());
    }

    pub fn finish(&self, build: u64) {
        self.0.lock().latest.remove(&build);
    }

    /// Starts with where the other builds are. The lines end when the sender is dropped.
    pub fn follow(&self) -> (mpsc::Sender<String>, mpsc::Receiver<String>) {
        let (sender, receiver) = mpsc::channel(MAX_UNREAD_LINES);
        let mut state = self.0.lock();
        for line in state.latest.values() {
            let _ = sender.try_send(format!("Another build is under way: {line}"));
        }
        state.readers.retain(|reader| reader.strong_count() > 0);
        state.readers.push(sender.downgrade());
        (sender, receiver)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_learns_of_unfinished_builds_and_then_hears_all_until_it_is_done() {
        let log = BuildLog::default();
        log.say(1, "over");
        log.finish(1);
        log.say(2, "installing");
        let (sender, mut lines) = log.follow();
        log.say(2, "stacking");
        drop(sender);
        log.say(2, "too late");
        let heard: Vec<_> = std::iter::from_fn(|| lines.blocking_recv()).collect();
        assert_eq!(heard, ["Another build is under way: installing", "stacking"]);
    }
}
