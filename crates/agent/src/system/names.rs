//! The guest's own name, and how it resolves others.

use std::io;

use sandlot_protocol::link::GATEWAY_ADDRESS;

use crate::file_io::{read_text, replace};

/// The name of a guest that has booted and is not yet a sandbox.
pub const FIRST_HOSTNAME: &str = "sandbox";
/// Where Debian puts a machine's own name. Of `/etc/hosts`, only this line is the agent's.
const OWN_ADDRESS: &str = "127.0.1.1";

pub fn write_resolver() -> io::Result<()> {
    replace("/etc/resolv.conf", &format!("nameserver {GATEWAY_ADDRESS}\n"))
}

pub fn set_hostname(name: &str) -> io::Result<()> {
    rustix::system::sethostname(name.as_bytes())?;
    replace("/etc/hostname", &format!("{name}\n"))?;
    let hosts = match read_text("/etc/hosts") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        other => other?,
    };
    replace("/etc/hosts", &hosts_with(&hosts, name))
}

fn hosts_with(hosts: &str, name: &str) -> String {
    let mut lines: Vec<_> = hosts.lines().filter(|line| line.split_whitespace().next() != Some(OWN_ADDRESS)).collect();
    if !lines.iter().any(|line| !line.starts_with('#') && line.split_whitespace().any(|word| word == "localhost")) {
        lines.splice(..0, ["127.0.0.1\tlocalhost", "::1\tlocalhost ip6-localhost ip6-loopback"]);
    }
    format!("{}\n{OWN_ADDRESS}\t{name}\n", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_replaces_the_old_and_keeps_the_lines_that_the_user_added() {
        let edited = hosts_with("", "parent") + "10.0.0.7 database\n";
        let hosts = hosts_with(&edited, "child");
        assert!(hosts.starts_with("127.0.0.1\tlocalhost\n"));
        assert!(hosts.ends_with("10.0.0.7 database\n127.0.1.1\tchild\n"));
        assert!(!hosts.contains("parent"));
        assert_eq!(hosts_with(&hosts, "child"), hosts);
    }
}
