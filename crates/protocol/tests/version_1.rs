//! Version 1 as it is on the wire. Snapshots hold agents that speak it, so these texts never change.

use sandlot_protocol::executions::{Cancel, Input, Poll, Resize, Start};
use sandlot_protocol::files::{List, Pack, ReadFile, Remove, Unpack, WriteFile};
use sandlot_protocol::ports::Listening;
use sandlot_protocol::system::{Flush, GetStatus, Renewal, Setup};
use sandlot_protocol::transfers::{Abort, CHUNK_BYTES, Pull, Push, STREAM_ROUTE};
use sandlot_protocol::{Call, Failure, FailureKind, frame};
use serde_json::{Value, from_value, json, to_value};

/// Today's request still has all that an old agent reads, and an old agent's reply is still understood.
#[track_caller]
fn holds<C: Call>(route: &str, request: Value, reply: Value) {
    assert_eq!(C::ROUTE, route);
    let sent = from_value::<C>(request.clone()).and_then(to_value);
    assert!(sent.as_ref().is_ok_and(|sent| covers(sent, &request)), "{sent:?}");
    let understood = from_value::<C::Reply>(reply.clone()).and_then(to_value);
    assert!(understood.as_ref().is_ok_and(|understood| covers(understood, &reply)), "{understood:?}");
}

fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => old.iter().all(|(name, old)| new.get(name).is_some_and(|new| covers(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

fn actor() -> Value {
    json!({"user": "user", "cwd": "/workspace", "make_cwd": true})
}

#[test]
fn calls_about_the_guest_keep_their_form() {
    let setup = json!({"ca_bundle": "", "is_vm": true, "memory_mib": 512, "max_processes": 9});
    holds::<Setup>("/v1/setup", setup, Value::Null);
    let renew = json!({"token": "t", "hostname": "h", "keep_processes": true});
    holds::<Renewal>("/v1/renew", json!({"renew": renew, "unix_time_ns": 1, "entropy": vec![7; 32]}), Value::Null);
    let status = json!({"version": 1, "user_processes": 2, "memory_bytes": 3, "disk_bytes": 4});
    holds::<GetStatus>("/v1/status", json!({}), status);
    holds::<Flush>("/v1/flush", json!({}), Value::Null);
    holds::<Listening>("/v1/ports", json!({}), json!([80]));
}

#[test]
fn calls_about_executions_keep_their_form() {
    let size = json!({"columns": 80, "rows": 24});
    let span = json!({"head": 1, "skipped": 2, "tail": 3, "end": 6});
    for (program, until, outcome) in [
        (json!({"shell": "true"}), "output", "completed"),
        (json!({"argv": ["true"]}), "exit", "timed_out"),
        (json!("user_shell"), "exit", "cancelled"),
    ] {
        let command = json!({
            "program": program, "actor": actor(), "env": {"A": "b"},
            "timeout_ms": 1, "keep_stdin_open": true, "terminal": size,
        });
        let read = json!({"stdout": 1, "stderr": 2, "wait_ms": 3, "until": until, "follow": true});
        let exit = json!({"outcome": outcome, "code": 137, "signal": 9, "out_of_memory": true, "duration_ms": 1});
        let progress = json!({"stdout": span, "stderr": span, "exit": exit});
        holds::<Start>("/v1/executions/start", json!({"id": "e", "command": command, "read": read}), progress.clone());
        holds::<Poll>("/v1/executions/poll", json!({"id": "e", "read": read}), progress);
    }
    holds::<Input>("/v1/executions/input", json!({"id": "e", "ticket": 1, "close": true}), json!(true));
    holds::<Resize>("/v1/executions/resize", json!({"id": "e", "size": size}), Value::Null);
    holds::<Cancel>("/v1/executions/cancel", json!({"id": "e"}), Value::Null);
}

#[test]
fn calls_about_files_keep_their_form() {
    let pull = |source| json!({"ticket": 1, "offset": 2, "source": source});
    let push = |sink| json!({"ticket": 1, "offset": 2, "last": true, "sink": sink});
    let (pulled, pushed) = (json!({"last": true}), json!({"done": true}));
    let read = json!({"actor": actor(), "path": "p", "offset": 1, "length": 2});
    holds::<Pull<ReadFile>>("/v1/files/read", pull(read), pulled.clone());
    holds::<Pull<Pack>>("/v1/files/pack", pull(json!({"actor": actor(), "path": "p", "gzip": true})), pulled);
    let write = json!({"actor": actor(), "path": "p", "mode": 420});
    holds::<Push<WriteFile>>("/v1/files/write", push(write), pushed.clone());
    holds::<Push<Unpack>>("/v1/files/unpack", push(json!({"actor": actor(), "path": "p"})), pushed);
    holds::<Abort>("/v1/transfers/abort", json!({"ticket": 1}), Value::Null);
    let remove = json!({"ticket": 1, "actor": actor(), "path": "p", "recursive": true});
    holds::<Remove>("/v1/files/remove", remove, Value::Null);
    let entries = ["file", "dir", "symlink", "other"].map(
        |kind| json!({"name": "n", "kind": kind, "size_bytes": 1, "mode": 2, "modified_unix_seconds": 3, "target": "t"}),
    );
    let list = json!({"actor": actor(), "path": "p", "recursive": true, "limit": 9});
    holds::<List>("/v1/files/list", list, json!({"entries": entries, "truncated": true}));
}

#[test]
fn a_stream_keeps_its_route_and_the_size_of_its_chunks() {
    assert_eq!((STREAM_ROUTE, CHUNK_BYTES), ("/v1/transfers/stream", 1 << 20));
}

#[test]
fn a_frame_is_one_line_of_json_and_then_any_bytes() -> serde_json::Result<()> {
    let failure = Failure::new(FailureKind::NotFound, "a\nb");
    let head = b"{\"kind\":\"not_found\",\"message\":\"a\\nb\"}\n";
    assert_eq!(frame::head(&failure)?, head);
    assert_eq!(frame::parse(&[head, &b"\n\xff"[..]].concat())?, (failure, head.len()));
    Ok(())
}
