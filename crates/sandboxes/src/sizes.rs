//! The sizes on offer, and the price of any size.

use std::collections::HashSet;

use sandlot_accounts::money::{self, Micros};
use sandlot_api::sandboxes::{self as api, CreateSandbox, Size};
use sandlot_core::{Error, Result, input};
use sandlot_node::Resources;

use crate::Sandboxes;

const CUSTOM: &str = "custom";
const MIN_MEMORY_MIB: u32 = 128;
const MAX_USD_PER_HOUR: f64 = 10_000.0;

pub fn standard() -> Vec<Size> {
    [("small", 2, 4096, 10, 0.09), ("medium", 4, 8192, 20, 0.28), ("large", 8, 16384, 40, 0.55)]
        .map(|(name, cpus, memory_mib, disk_gib, usd_per_hour)| Size {
            name: name.to_owned(),
            cpus,
            memory_mib,
            disk_gib,
            usd_per_hour,
        })
        .into()
}

pub fn check(sizes: &[Size]) -> Result<()> {
    let mut names = HashSet::from([CUSTOM]);
    for size in sizes {
        let problem = if size.name.is_empty() || !names.insert(&size.name) {
            format!("needs a name of its own, other than {CUSTOM}")
        } else if size.cpus == 0 || size.disk_gib == 0 || size.memory_mib < MIN_MEMORY_MIB {
            format!("needs at least 1 CPU, {MIN_MEMORY_MIB} MiB of memory and 1 GiB of disk")
        } else if !(0.0..=MAX_USD_PER_HOUR).contains(&size.usd_per_hour) {
            format!("needs a usd_per_hour from 0 to {MAX_USD_PER_HOUR}")
        } else {
            continue;
        };
        return Err(Error::invalid(format!("sizes: {:?} {problem}", size.name)));
    }
    if sizes.is_empty() { Err(Error::invalid("sizes: at least one is needed")) } else { Ok(()) }
}

pub struct Choice {
    pub name: String,
    pub resources: Resources,
}

/// The named size, with the request's own figures over it.
pub fn choose(sizes: &[Size], host_cpus: u32, request: &CreateSandbox) -> Result<Choice> {
    let base = sizes.iter().find(|size| request.size.as_ref().is_none_or(|name| *name == size.name));
    let base = base.ok_or_else(|| {
        let names: Vec<_> = sizes.iter().map(|size| size.name.as_str()).collect();
        Error::invalid(format!("size must be one of {}", names.join(", ")))
    })?;
    let most = |figure: fn(&Size) -> u32| sizes.iter().map(figure).max().unwrap_or_default();
    let cpus = input::within("cpus", request.cpus, 1..=most(|size| size.cpus))?;
    let memory_mib = input::within("memory_mib", request.memory_mib, MIN_MEMORY_MIB..=most(|size| size.memory_mib))?;
    let disk_gib = input::within("disk_gib", request.disk_gib, 1..=most(|size| size.disk_gib))?;
    let wanted = Resources {
        cpus: cpus.unwrap_or(base.cpus),
        memory_mib: memory_mib.unwrap_or(base.memory_mib),
        disk_gib: disk_gib.unwrap_or(base.disk_gib),
    };
    if !sizes.iter().any(|size| holds(size, wanted)) {
        return Err(Error::invalid("cpus, memory_mib and disk_gib together are more than any size holds"));
    }
    let is_base = (wanted.cpus, wanted.memory_mib, wanted.disk_gib) == (base.cpus, base.memory_mib, base.disk_gib);
    Ok(Choice {
        name: if is_base { base.name.clone() } else { CUSTOM.to_owned() },
        resources: Resources { cpus: wanted.cpus.min(host_cpus), ..wanted },
    })
}

/// A named size's own price; for any other, that of the cheapest size that holds it. The dearest
/// stands in for a snapshot whose size the operator no longer offers.
pub fn hourly_rate(sizes: &[Size], name: &str, resources: Resources) -> Micros {
    let rate = |size: &Size| money::from_usd(size.usd_per_hour);
    let fitting = || sizes.iter().filter(|size| holds(size, resources));
    let named = fitting().find(|size| size.name == name).map(rate);
    named.or_else(|| fitting().map(rate).min()).or_else(|| sizes.iter().map(rate).max()).unwrap_or_default()
}

pub fn holds(size: &Size, resources: Resources) -> bool {
    size.cpus >= resources.cpus && size.memory_mib >= resources.memory_mib && size.disk_gib >= resources.disk_gib
}

pub fn view(resources: Resources) -> api::Resources {
    api::Resources { cpus: resources.cpus, memory_mib: resources.memory_mib, disk_gib: resources.disk_gib }
}

impl Sandboxes {
    /// The first is the default.
    pub fn sizes(&self) -> &[Size] {
        &self.settings.sizes
    }

    pub fn choose_size(&self, request: &CreateSandbox) -> Result<Choice> {
        choose(self.sizes(), self.host.cpus, request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn price(request: CreateSandbox) -> (String, u32, Micros) {
        let Choice { name, resources } = choose(&standard(), 4, &request).unwrap();
        let rate = hourly_rate(&standard(), &name, resources);
        (name, resources.cpus, rate)
    }

    #[test]
    fn a_custom_size_costs_what_the_smallest_size_that_holds_it_does() {
        let memory = |mib| CreateSandbox { memory_mib: Some(mib), ..Default::default() };
        assert_eq!(price(memory(512)), (CUSTOM.to_owned(), 2, 90_000));
        assert_eq!(price(memory(4096)), ("small".to_owned(), 2, 90_000));
        assert_eq!(price(memory(4097)), (CUSTOM.to_owned(), 2, 280_000));
    }

    #[test]
    fn a_size_keeps_its_name_and_price_when_its_cpus_are_capped_at_the_hosts() {
        let large = CreateSandbox { size: Some("large".to_owned()), ..Default::default() };
        assert_eq!(price(large), ("large".to_owned(), 4, 550_000));
    }

    #[test]
    fn sizes_that_cannot_work_are_refused() {
        let with = |change: fn(&mut Size)| {
            let mut sizes = standard();
            change(&mut sizes[1]);
            check(&sizes)
        };
        assert!(with(|size| size.usd_per_hour = 0.0).is_ok());
        assert!(with(|size| size.usd_per_hour = f64::NAN).is_err());
        assert!(with(|size| size.name = "small".to_owned()).is_err());
        assert!(with(|size| size.cpus = 0).is_err());
        assert!(check(&[]).is_err());
    }
}
