use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandlot_protocol::Actor;
use sandlot_protocol::hosted::Launch;
use serde_json::Value;

use super::*;

fn ready(serial: bool) -> Multiplexer {
    let mut multiplexer = Multiplexer::new("test".into(), serial, Arc::default());
    start(&mut multiplexer);
    sent(&mut multiplexer);
    multiplexer
}

fn start(multiplexer: &mut Multiplexer) {
    if multiplexer.take_start() {
        say(multiplexer, literal!({"jsonrpc": "2.0", "id": 0, "result": {}}));
    }
}

fn say(multiplexer: &mut Multiplexer, message: Value) {
    multiplexer.receive(message.to_string().as_bytes()).unwrap();
}

fn call(multiplexer: &mut Multiplexer, ticket: u64) {
    let server = Launch {
        instance: "test".into(),
        name: "test".into(),
        argv: Vec::new(),
        actor: Actor::default(),
        env: BTreeMap::new(),
        serial: multiplexer.serial,
    };
    let params = Members::default().with("name", ticket.to_string()).with("_meta", literal!({"progressToken": "same"}));
    let (alias, method) = (Some(ticket.to_string()), "tools/call".into());
    multiplexer.submit(Request { server, ticket: Ticket(ticket), alias, method, params: Some(params) }).unwrap();
}

fn sent(multiplexer: &mut Multiplexer) -> Vec<Value> {
    std::iter::from_fn(|| multiplexer.take_line()).map(|line| serde_json::from_str(&line).unwrap()).collect()
}

fn events(multiplexer: &mut Multiplexer, ticket: u64) -> Vec<Value> {
    let batch = multiplexer.read(Ticket(ticket), 0).unwrap();
    batch.events.iter().map(|(_, event)| serde_json::to_value(event).unwrap()).collect()
}

#[test]
fn progress_reaches_only_its_own_request_and_with_the_clients_token() {
    let mut multiplexer = ready(false);
    call(&mut multiplexer, 1);
    call(&mut multiplexer, 2);
    let token = sent(&mut multiplexer)[1]["params"]["_meta"]["progressToken"].clone();
    say(
        &mut multiplexer,
        literal!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": token}}),
    );
    assert!(events(&mut multiplexer, 1).is_empty());
    assert_eq!(events(&mut multiplexer, 2)[0]["notification"]["params"]["progressToken"], "same");
}

#[test]
fn a_result_after_a_banner_on_the_same_line_arrives_as_written() {
    let mut multiplexer = ready(false);
    call(&mut multiplexer, 1);
    let result = r#"{"z":123456789012345678901234567890,"a":"\ud83d"}"#;
    multiplexer.receive(format!("Hello{{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{result}}}\r\n").as_bytes()).unwrap();
    let batch = multiplexer.read(Ticket(1), 0).unwrap();
    assert!(matches!(&batch.events[..], [(0, Event::End(Outcome::Result(json)))] if json.get() == result));
    assert_eq!(multiplexer.log.tail(99), "Hello");
}

#[test]
fn a_call_whose_client_left_gives_up_its_turn_after_the_grace() {
    let mut multiplexer = ready(true);
    call(&mut multiplexer, 1);
    call(&mut multiplexer, 2);
    sent(&mut multiplexer);
    for _ in 0..=UNWATCHED_SECONDS + CANCEL_GRACE_SECONDS {
        assert!(sent(&mut multiplexer).is_empty());
        events(&mut multiplexer, 2);
        multiplexer.tick().unwrap();
    }
    let methods: Vec<Value> = sent(&mut multiplexer).iter().map(|message| message["method"].clone()).collect();
    assert_eq!(methods, ["notifications/cancelled", "tools/call"]);
}

#[test]
fn a_server_that_dies_at_start_is_tried_again_only_on_demand() {
    let mut multiplexer = Multiplexer::new("test".into(), false, Arc::default());
    assert!(multiplexer.take_start());
    multiplexer.log.write(b"no such module");
    multiplexer.child_ended("exited with status 1", true);
    assert!(multiplexer.greeting().unwrap().unwrap_err().message.ends_with("no such module"));
    assert!(!multiplexer.take_start());
    multiplexer.retry();
    assert!(multiplexer.take_start());
}

#[test]
fn a_replay_of_a_forgotten_request_does_not_run_it_again() {
    let mut multiplexer = ready(false);
    for ticket in 1..=2 * KEPT_REQUESTS as u64 {
        call(&mut multiplexer, ticket);
        say(&mut multiplexer, literal!({"jsonrpc": "2.0", "id": ticket, "result": {}}));
        events(&mut multiplexer, ticket);
    }
    sent(&mut multiplexer);
    call(&mut multiplexer, 1);
    assert!(sent(&mut multiplexer).is_empty());
    assert_eq!(multiplexer.read(Ticket(1), 0).unwrap_err().kind, FailureKind::NotFound);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 128, ..ProptestConfig::default() })]

    /// Steps: call (or replay), cancel, let the child answer, crash it.
    #[test]
    fn a_serial_server_gets_each_call_at_most_once_and_alone(steps in prop::collection::vec((0..4u8, 0..8u64), 1..60)) {
        let mut multiplexer = ready(true);
        let (mut seen, mut working, mut tickets) = (Vec::new(), None::<Value>, Vec::new());
        for (step, ticket) in steps.into_iter().chain([(2, 0); 9]) {
            match step {
                0 => {
                    call(&mut multiplexer, ticket);
                    tickets.push(ticket);
                }
                1 => multiplexer.cancel(&ticket.to_string()),
                2 => {
                    if let Some(request) = working.take() {
                        say(&mut multiplexer, literal!({"jsonrpc": "2.0", "id": request["id"], "result": request["params"]["name"]}));
                    }
                }
                _ => {
                    working = None;
                    multiplexer.child_ended("crashed", true);
                }
            }
            start(&mut multiplexer);
            for request in sent(&mut multiplexer).into_iter().filter(|message| message["method"] == "tools/call") {
                prop_assert!(working.is_none() && !seen.contains(&request["params"]["name"]));
                seen.push(request["params"]["name"].clone());
                working = Some(request);
            }
        }
        for ticket in tickets {
            let events = events(&mut multiplexer, ticket);
            prop_assert_eq!(events.len(), 1);
            let end = &events[0]["end"];
            prop_assert!(end["error"].is_object() || end["result"].as_str() == Some(&ticket.to_string()));
        }
    }
}
