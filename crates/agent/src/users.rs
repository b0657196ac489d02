//! The image's users, read from `/etc/passwd` and `/etc/group`, and work done with their rights.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{CWD, Mode, OFlags, fchown, mkdirat, openat};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use sandlot_protocol::{Actor, Cause, Failure, FailureKind};

use crate::error::{About, Result};
use crate::file_io::read_text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// `None` for a number that `/etc/passwd` lacks.
    pub name: Option<String>,
    pub home: String,
    pub shell: Option<String>,
}

impl User {
    /// Finds the actor's user, and makes its working directory if the actor asks for that.
    pub fn of(actor: &Actor) -> Result<Self> {
        let read = |path| read_text(path).unwrap_or_default();
        let user = Self::find(&actor.user, &read("/etc/passwd"), &read("/etc/group"))?;
        if actor.never_root && user.uid.is_root() {
            let message = format!("user: {:?} has id 0, and this account may not use root", actor.user);
            return Err(Failure::new(FailureKind::Forbidden, message + " (allow_root = false)"));
        }
        let cwd = Path::new(&actor.cwd);
        if actor.make_cwd && !cwd.exists() && user.make_own_directory(cwd).is_err() {
            // What still fails is reported by the call that needs the directory.
            let _ = user.act(|| std::fs::create_dir_all(cwd).about(cwd.display()));
        }
        Ok(user)
    }

    /// As Docker does it: a number needs no entry, and naming a group drops the user's others.
    fn find(wanted: &str, passwd: &str, group: &str) -> Result<Self> {
        let (name, group_name) = wanted.split_once(':').unwrap_or((wanted, ""));
        let name = if name.is_empty() { "0" } else { name };
        let entry = rows(passwd).find_map(|[entry, _, uid, gid, _, home, shell]| {
            let (uid, gid) = (id(uid)?, id(gid)?);
            (entry == name || Some(uid) == id(name)).then_some((entry, uid, gid, home, shell))
        });
        let (entry, uid, gid, home, shell) = entry
            .or((name == "root" || name == "0").then_some(("root", 0, 0, "/root", "")))
            .or(id(name).map(|uid| ("", uid, 0, "", "")))
            .ok_or_else(|| unknown("user", name))?;
        let mut groups = vec![gid];
        if group_name.is_empty() {
            let has_user = |members: &str| !entry.is_empty() && members.split(',').any(|member| member == entry);
            let others = rows(group).filter_map(|[_, _, gid, members]| id(gid).filter(|_| has_user(members)));
            groups.extend(others.filter(|other| *other != gid));
        } else {
            let named = rows(group).find_map(|[name, _, gid]| id(gid).filter(|_| name == group_name));
            groups[0] = named
                .or(id(group_name))
                .or((group_name == "root").then_some(0))
                .ok_or_else(|| unknown("group", group_name))?;
        }
        let given = |field: &str| (!field.is_empty()).then(|| field.to_owned());
        Ok(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(groups[0]),
            groups: groups.into_iter().map(Gid::from_raw).collect(),
            name: given(entry),
            home: given(home).unwrap_or_else(|| "/".into()),
            shell: given(shell),
        })
    }

    /// Runs `work` on this thread with the user's rights, which the kernel then checks.
    ///
    /// Only the effective ids change, so the user's processes cannot signal or trace the thread.
    pub fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _back_to_root = RestoreRoot;
        set_thread_groups(&self.groups)
            .and_then(|()| set_thread_res_gid(None, self.gid, None))
            .and_then(|()| set_thread_res_uid(None, self.uid, None))
            .about("taking the user's rights")?;
        work()
    }

    /// Root does this, so it follows no symlink that the user could have planted.
    fn make_own_directory(&self, path: &Path) -> rustix::io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut directory: OwnedFd = openat(CWD, "/", flags, Mode::empty())?;
        let mut made = false;
        for name in path.components().filter(|part| matches!(part, Component::Normal(_))) {
            made = mkdirat(&directory, name.as_os_str(), Mode::from(0o755)).is_ok();
            directory = openat(&directory, name.as_os_str(), flags, Mode::empty())?;
        }
        if made { fchown(&directory, Some(self.uid), Some(self.gid)) } else { Ok(()) }
    }
}

fn unknown(what: &str, name: &str) -> Failure {
    Failure::invalid(format!("user: the image has no {what} named {name:?}")).because(Cause::UnknownUser)
}

/// The names of the image's users, or of its groups.
pub struct Names(HashMap<u32, String>);

impl Names {
    /// `table` is `/etc/passwd` or `/etc/group`. The first name of an id wins.
    pub fn read(table: &str) -> Self {
        let mut names = HashMap::new();
        for [name, _, number] in rows(&read_text(table).unwrap_or_default()) {
            if let Some(id) = id(number) {
                names.entry(id).or_insert_with(|| name.to_owned());
            }
        }
        Self(names)
    }

    pub fn of(&self, id: u32) -> String {
        self.0.get(&id).cloned().unwrap_or_else(|| id.to_string())
    }
}

/// Threads are pooled, so each must be root again when its work ends, even by a panic.
struct RestoreRoot;

impl Drop for RestoreRoot {
    fn drop(&mut self) {
        // The real and saved ids are still root's, so these cannot be refused.
        let _ = set_thread_res_uid(None, Uid::ROOT, None);
        let _ = set_thread_res_gid(None, Gid::ROOT, None);
        let _ = set_thread_groups(&[]);
    }
}

/// The first `N` fields of each line; absent ones are empty.
fn rows<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
    table.lines().map(|line| {
        let mut fields = line.split(':');
        std::array::from_fn(|_| fields.next().unwrap_or_default())
    })
}

/// To the kernel the largest id means "leave unchanged", which would leave a command running as root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "# note\nroot:x:0:0::/root:/bin/bash\nann:x:1000:100::/home/ann:/bin/zsh\nbroken:x:-1:0\n";
    const GROUP: &str = "users:x:100:\nvideo:x:44:bob,ann\naudio:x:29:anna\n";

    fn ids(wanted: &str) -> Result<(u32, Vec<u32>, String)> {
        let user = User::find(wanted, PASSWD, GROUP)?;
        assert_eq!(user.gid, user.groups[0]);
        Ok((user.uid.as_raw(), user.groups.iter().map(|gid| gid.as_raw()).collect(), user.home))
    }

    #[test]
    fn a_name_and_its_number_give_the_same_user_with_all_its_groups() {
        assert_eq!(ids("ann").unwrap(), (1000, vec![100, 44], "/home/ann".into()));
        assert_eq!(ids("1000"), ids("ann"));
    }

    #[test]
    fn a_named_group_replaces_the_others() {
        assert_eq!(ids("ann:audio").unwrap().1, [29]);
        assert_eq!(ids("ann:7").unwrap().1, [7]);
    }

    #[test]
    fn root_and_numbers_need_no_entry() {
        assert_eq!(ids("4242").unwrap(), (4242, vec![0], "/".into()));
        for root in ["", "root", "0", "root:root"] {
            assert_eq!(User::find(root, "", "").unwrap().uid, Uid::ROOT);
        }
    }

    #[test]
    fn unknown_names_and_the_id_that_means_unchanged_are_refused() {
        for (wanted, named) in
            [("bob", "bob"), ("ann:staff", "staff"), ("broken", "broken"), ("4294967295", "4294967295")]
        {
            assert!(ids(wanted).unwrap_err().message.contains(named));
        }
    }
}
