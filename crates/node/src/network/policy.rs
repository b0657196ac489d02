//! What a sandbox may reach. Nothing here does I/O.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::group::Group;
use super::rule::{Name, Rule, Target};
use super::secret::Secret;

/// A connection must pass both sets of rules. The default allows the whole public internet.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rules: Rules,
    /// The account's rules, which the sandbox's own cannot widen.
    pub ceiling: Rules,
    pub secrets: Vec<Secret>,
    /// Its members are reached whatever the rules say.
    pub group: Option<Arc<dyn Group>>,
}

/// `deny` wins over `allow`, and `allow` over the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub deny_by_default: bool,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
}

/// Why the gateway said no. The text is for the sandbox's owner.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the {whose}'s network policy denies {rule}")]
    Denied { whose: &'static str, rule: Rule },
    #[error("the {whose}'s network policy does not allow it")]
    NotAllowed { whose: &'static str },
    #[error("the address is private, and the server's operator has not opened it")]
    PrivateAddress,
    #[error("the address is the host's own")]
    HostAddress,
    #[error("loopback, link-local, multicast and metadata addresses are never reachable")]
    ForbiddenAddress,
    #[error("the address stands for no name that this sandbox has looked up")]
    UnknownStandIn,
    #[error("the connection asked for {claimed}, and {cause}")]
    Claimed { claimed: Name, cause: Box<Refusal> },
    #[error("the TLS name and the Host header must be {0}")]
    WrongName(Name),
    #[error("the method {0} is not passed on")]
    Method(http::Method),
    #[error("a private name is open only to HTTP/1; the server's operator can open its address for other protocols")]
    NotHttp1,
    #[error("its certificate is not trusted by the server's host, so nothing was sent: {0}")]
    Untrusted(String),
    #[error("the sandbox has reached its limit of {0} connections")]
    TooManyConnections(u32),
}

impl Policy {
    /// Judges a connection that the server makes for an account, as if a sandbox had made it. With no
    /// `address`, it judges the look-up of `name`. The error is the reason, in words for the account.
    pub fn permits(&self, name: Option<&str>, address: Option<IpAddr>, port: u16) -> Result<(), String> {
        let name = name.map(str::parse::<Name>).transpose().map_err(|_| "it is not a valid host name")?;
        match (&name, address) {
            (Some(name), None) => self.judge_look_up(name),
            _ => self.judge(Target { name: name.as_ref(), address, port }),
        }
        .map_err(|refusal| refusal.to_string())
    }

    /// Reaches nothing.
    pub(super) fn closed() -> Self {
        Self { rules: Rules { deny_by_default: true, ..Rules::default() }, ..Self::default() }
    }

    pub(super) fn judge(&self, target: Target<'_>) -> Result<(), Refusal> {
        self.apply(|rule| rule.matches(target), |rule| rule.matches(target))
    }

    /// A look-up carries data out too, so a name is resolved only if the rules let it be dialled on some port.
    pub(super) fn judge_look_up(&self, name: &Name) -> Result<(), Refusal> {
        let matches = |rule: &Rule| rule.matches_host(Some(name), None);
        self.apply(|rule| matches(rule) && !rule.has_ports(), matches)
    }

    fn apply(&self, denies: impl Fn(&Rule) -> bool, allows: impl Fn(&Rule) -> bool) -> Result<(), Refusal> {
        for (whose, rules) in [("sandbox", &self.rules), ("account", &self.ceiling)] {
            if let Some(rule) = rules.deny.iter().find(|rule| denies(rule)) {
                return Err(Refusal::Denied { whose, rule: rule.clone() });
            }
            if rules.deny_by_default && !rules.allow.iter().any(&allows) {
                return Err(Refusal::NotAllowed { whose });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};
    use proptest::test_runner::RngSeed;

    use super::*;

    const RULES: &[&str] =
        &["*", "*:80", "a.test", "a.test:443", "*.test", "b.test:80", "192.0.2.0/24", "192.0.2.1:80"];

    fn rules(deny_by_default: bool, allow: &[&str], deny: &[&str]) -> Rules {
        let parse = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
        Rules { deny_by_default, allow: parse(allow), deny: parse(deny) }
    }

    fn only(rules: Rules) -> Policy {
        Policy { rules, ..Policy::default() }
    }

    fn reaches(policy: &Policy, name: &str, port: u16) -> bool {
        let name = name.parse().ok();
        policy.judge(Target { name: name.as_ref(), address: "192.0.2.1".parse().ok(), port }).is_ok()
    }

    fn looks_up(policy: &Policy, name: &str) -> bool {
        policy.judge_look_up(&name.parse().unwrap()).is_ok()
    }

    fn any_rules() -> impl Strategy<Value = Rules> {
        (any::<bool>(), subsequence(RULES, 0..4), subsequence(RULES, 0..2))
            .prop_map(|(deny_by_default, allow, deny)| rules(deny_by_default, &allow, &deny))
    }

    #[test]
    fn deny_wins_over_allow_by_name_or_by_address() {
        let by_name = only(rules(true, &["*.test"], &["b.test"]));
        assert!(reaches(&by_name, "a.test", 80) && !reaches(&by_name, "b.test", 80) && !reaches(&by_name, "", 80));
        assert!(!reaches(&only(rules(true, &["a.test"], &["192.0.2.0/24"])), "a.test", 80));
    }

    #[test]
    fn a_name_is_looked_up_only_if_a_rule_could_let_it_be_dialled() {
        let policy = only(rules(true, &["*.test:443", "192.0.2.0/24"], &["a.test:80", "b.test"]));
        assert!(looks_up(&policy, "a.test") && !looks_up(&policy, "b.test") && !looks_up(&policy, "a.example"));
        assert!(!looks_up(&Policy::closed(), "a.test"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_policy_reaches_past_its_ceiling(
            own in any_rules(),
            ceiling in any_rules(),
            name in select(&["a.test", "b.test", "c.example"][..]),
            port in select(&[80, 443][..]),
        ) {
            let both = Policy { rules: own.clone(), ceiling: ceiling.clone(), ..Policy::default() };
            let (own, ceiling) = (only(own), only(ceiling));
            prop_assert_eq!(reaches(&both, name, port), reaches(&own, name, port) && reaches(&ceiling, name, port));
            prop_assert_eq!(looks_up(&both, name), looks_up(&own, name) && looks_up(&ceiling, name));
        }
    }
}
