//! The one platform that a build is on and for.

use std::collections::BTreeMap;

use crate::oci::ARCHITECTURE;
use crate::{Error, Result};

/// `TARGETARCH` and the other `ARG`s that every build has.
pub(super) fn arguments() -> BTreeMap<String, String> {
    let platform = format!("linux/{ARCHITECTURE}");
    let values = [("PLATFORM", platform.as_str()), ("OS", "linux"), ("ARCH", ARCHITECTURE), ("VARIANT", "")];
    let sides = ["BUILD", "TARGET"].into_iter();
    sides.flat_map(|side| values.map(|(name, value)| (format!("{side}{name}"), value.to_owned()))).collect()
}

/// `platform` is `OS/ARCHITECTURE[/VARIANT]`, or one of the first two alone.
pub(super) fn check(platform: &str) -> Result<()> {
    let fits = |part: &str| match part.to_lowercase().as_str() {
        "" | "linux" => true,
        "amd64" | "x86_64" | "x86-64" => ARCHITECTURE == "amd64",
        "arm64" | "aarch64" => ARCHITECTURE == "arm64",
        _ => false,
    };
    if !platform.split('/').take(2).all(fits) {
        return Err(Error::Invalid(format!("wrong architecture: {platform:.40}, and this is linux/{ARCHITECTURE}")));
    }
    Ok(())
}
