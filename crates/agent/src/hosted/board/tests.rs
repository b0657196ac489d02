use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandlot_protocol::Actor;
use sandlot_protocol::hosted::Launch;
use serde_json::Value;

use super::*;

fn ready(serial: bool) -> Board {
    let mut board = Board::new("test".into(), serial, Arc::default());
    start(&mut board);
    sent(&mut board);
    board
}

fn start(board: &mut Board) {
    if board.take_start() {
        say(board, literal!({"jsonrpc": "2.0", "id": 0, "result": {}}));
    }
}

fn say(board: &mut Board, message: Value) {
    board.receive(message.to_string().as_bytes()).unwrap();
}

fn call(board: &mut Board, ticket: u64) {
    let server = Launch {
        instance: "test".into(),
        name: "test".into(),
        argv: Vec::new(),
        actor: Actor::default(),
        env: BTreeMap::new(),
        serial: board.serial,
    };
    let params = Members::default().with("name", ticket.to_string()).with("_meta", literal!({"progressToken": "same"}));
    let (alias, method) = (Some(ticket.to_string()), "tools/call".into());
    board.submit(Request { server, ticket: Ticket(ticket), alias, method, params: Some(params) }).unwrap();
}

fn sent(board: &mut Board) -> Vec<Value> {
    std::iter::from_fn(|| board.take_line()).map(|line| serde_json::from_str(&line).unwrap()).collect()
}

fn events(board: &mut Board, ticket: u64) -> Vec<Value> {
    let batch = board.read(Ticket(ticket), 0).unwrap();
    batch.events.iter().map(|(_, event)| serde_json::to_value(event).unwrap()).collect()
}

#[test]
fn progress_reaches_only_its_own_request_and_with_the_clients_token() {
    let mut board = ready(false);
    call(&mut board, 1);
    call(&mut board, 2);
    let token = sent(&mut board)[1]["params"]["_meta"]["progressToken"].clone();
    say(
        &mut board,
        literal!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": token}}),
    );
    assert!(events(&mut board, 1).is_empty());
    assert_eq!(events(&mut board, 2)[0]["notification"]["params"]["progressToken"], "same");
}

#[test]
fn a_result_after_a_banner_on_the_same_line_arrives_as_written() {
    let mut board = ready(false);
    call(&mut board, 1);
    let result = r#"{"z":123456789012345678901234567890,"a":"\ud83d"}"#;
    board.receive(format!("Hello{{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{result}}}\r\n").as_bytes()).unwrap();
    let batch = board.read(Ticket(1), 0).unwrap();
    assert!(matches!(&batch.events[..], [(0, Event::End(Outcome::Result(json)))] if json.get() == result));
    assert_eq!(board.log.tail(99), "Hello");
}

#[test]
fn a_call_whose_client_left_gives_up_its_turn_after_the_grace() {
    let mut board = ready(true);
    call(&mut board, 1);
    call(&mut board, 2);
    sent(&mut board);
    for _ in 0..=UNWATCHED_SECONDS + CANCEL_GRACE_SECONDS {
        assert!(sent(&mut board).is_empty());
        events(&mut board, 2);
        board.tick().unwrap();
    }
    let methods: Vec<Value> = sent(&mut board).iter().map(|message| message["method"].clone()).collect();
    assert_eq!(methods, ["notifications/cancelled", "tools/call"]);
}

#[test]
fn a_server_that_dies_at_start_is_tried_again_only_on_demand() {
    let mut board = Board::new("test".into(), false, Arc::default());
    assert!(board.take_start());
    board.log.write(b"no such module");
    board.child_ended("exited with status 1", true);
    assert!(board.greeting().unwrap().unwrap_err().message.ends_with("no such module"));
    assert!(!board.take_start());
    board.retry();
    assert!(board.take_start());
}

#[test]
fn a_replay_of_a_forgotten_request_does_not_run_it_again() {
    let mut board = ready(false);
    for ticket in 1..=2 * KEPT_REQUESTS as u64 {
        call(&mut board, ticket);
        say(&mut board, literal!({"jsonrpc": "2.0", "id": ticket, "result": {}}));
        events(&mut board, ticket);
    }
    sent(&mut board);
    call(&mut board, 1);
    assert!(sent(&mut board).is_empty());
    assert_eq!(board.read(Ticket(1), 0).unwrap_err().kind, FailureKind::NotFound);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 128, ..ProptestConfig::default() })]

    /// Steps: call (or replay), cancel, let the child answer, crash it.
    #[test]
    fn a_serial_server_gets_each_call_at_most_once_and_alone(steps in prop::collection::vec((0..4u8, 0..8u64), 1..60)) {
        let mut board = ready(true);
        let (mut seen, mut working, mut tickets) = (Vec::new(), None::<Value>, Vec::new());
        for (step, ticket) in steps.into_iter().chain([(2, 0); 9]) {
            match step {
                0 => {
                    call(&mut board, ticket);
                    tickets.push(ticket);
                }
                1 => board.cancel(&ticket.to_string()),
                2 => {
                    if let Some(request) = working.take() {
                        say(&mut board, literal!({"jsonrpc": "2.0", "id": request["id"], "result": request["params"]["name"]}));
                    }
                }
                _ => {
                    working = None;
                    board.child_ended("crashed", true);
                }
            }
            start(&mut board);
            for request in sent(&mut board).into_iter().filter(|message| message["method"] == "tools/call") {
                prop_assert!(working.is_none() && !seen.contains(&request["params"]["name"]));
                seen.push(request["params"]["name"].clone());
                working = Some(request);
            }
        }
        for ticket in tickets {
            let events = events(&mut board, ticket);
            prop_assert_eq!(events.len(), 1);
            let end = &events[0]["end"];
            prop_assert!(end["error"].is_object() || end["result"].as_str() == Some(&ticket.to_string()));
        }
    }
}
