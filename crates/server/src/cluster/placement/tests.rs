use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use sandlot_control::cluster::Report;

use super::*;

const MOST: u64 = 1000;

/// Nodes named by their places, each running this many.
fn fleet(loads: &[u64], edit: impl Fn(usize, &mut Report)) -> Fleet {
    let record = |(place, &running): (usize, &u64)| {
        let (backend, runtime, room) = ("gvisor".to_owned(), "gvisor 1".to_owned(), MOST - running);
        let mut report =
            Report { status: NodeStatus::Ready, backend, runtime, running, most: MOST, room, ..Report::default() };
        edit(place, &mut report);
        NodeRecord::new(place.to_string(), report)
    };
    let addresses = (0..loads.len()).map(|place| (place.to_string(), ([127, 0, 0, 1], 1).into())).collect();
    Fleet::new(loads.iter().enumerate().map(record).collect(), &addresses)
}

/// Every node that a hundred choices come to.
fn choices(fleet: &Fleet, wish: &Preference) -> Vec<String> {
    let mut random = StdRng::seed_from_u64(1);
    let names = (0..100).map(|_| fleet.place(wish, &[], &mut random).unwrap().0.name().to_owned());
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_node_with_the_template_is_preferred_until_it_is_full() {
    let wish = Preference { template: Some(7), maker: None };
    let with_load = |load| fleet(&[0, 0, load, 0], |place, report| report.templates.extend((place == 2).then_some(7)));
    assert_eq!(choices(&with_load(MOST - 1), &wish), ["2"]);
    let next = choices(&with_load(MOST), &wish);
    assert!(next.len() == 1 && next != ["2"], "{next:?}");
}

#[test]
fn the_one_node_with_room_is_found_and_one_that_is_not_ready_never_is() {
    let mut loads = [MOST; 200];
    (loads[7], loads[150]) = (0, MOST - 1);
    let fleet =
        fleet(&loads, |place, report| report.status = if place == 7 { NodeStatus::Away } else { NodeStatus::Ready });
    assert_eq!(choices(&fleet, &Preference::default()), ["150"]);
}

#[test]
fn a_snapshot_goes_to_its_maker_or_else_to_the_same_runtime() {
    let wish = Preference { template: None, maker: Some(Maker { node: "0".into(), runtime: "gvisor 1".into() }) };
    let with_loads = |loads| fleet(loads, |place, report| report.runtime = format!("gvisor {}", 1 + place / 2));
    assert_eq!(choices(&with_loads(&[5, 0, 0]), &wish), ["0"]);
    assert_eq!(choices(&with_loads(&[MOST, 5, 0]), &wish), ["1"]);
    assert_eq!(choices(&with_loads(&[MOST, MOST, 0]), &wish), ["0", "1"]);
}

#[test]
fn the_last_node_to_try_is_known_to_be_the_last() {
    let (fleet, mut random) = (fleet(&[0, 0], |_, _| ()), StdRng::seed_from_u64(1));
    let mut place = |tried: &[String]| {
        fleet.place(&Preference::default(), tried, &mut random).map(|(node, more)| (node.name(), more))
    };
    assert!(place(&[]).unwrap().1);
    assert_eq!(place(&["0".into()]), Some(("1", false)));
    assert_eq!(place(&["0".into(), "1".into()]), None);
}

/// Counts the random numbers taken, which is how many nodes were looked at.
struct Counted(StdRng, u64);

impl rand::TryRng for Counted {
    type Error = std::convert::Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Self::Error> {
        self.1 += 1;
        self.0.try_next_u32()
    }

    fn try_next_u64(&mut self) -> Result<u64, Self::Error> {
        self.1 += 1;
        self.0.try_next_u64()
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.0.try_fill_bytes(bytes)
    }
}

/// A simulation: 1,000 nodes fill up, reporting after every 10,000 creates. With `--nocapture` it prints the times.
#[test]
fn placing_among_1000_simulated_nodes_costs_the_same_however_many_sandboxes_run() {
    const ROUND: u64 = 10_000;
    let (mut loads, mut random) = (vec![0; 1000], Counted(StdRng::seed_from_u64(1), 0));
    for round in 0..90 {
        let (fleet, began) = (fleet(&loads, |_, _| ()), Instant::now());
        random.1 = 0;
        (0..ROUND).for_each(|_| fleet.place(&Preference::default(), &[], &mut random).unwrap().0.count_start());
        let each = began.elapsed() / ROUND as u32;
        loads.iter_mut().zip(fleet.nodes()).for_each(|(load, node)| *load += node.sent.load(Ordering::Relaxed));

        let (least, most) = (loads.iter().min().unwrap(), loads.iter().max().unwrap());
        assert!(random.1 <= ROUND * COMPARED as u64 * 101 / 100, "{} draws in round {round}", random.1);
        assert!(most - least <= 20, "loads from {least} to {most} in round {round}");
        if [0, 9, 89].contains(&round) {
            println!("simulated: {} sandboxes, {each:?} a choice, loads from {least} to {most}", (round + 1) * ROUND);
        }
    }
}
