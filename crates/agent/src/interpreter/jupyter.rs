//! Jupyter kernels, through `bridge.py`, which takes and gives one line of JSON for each message.
//!
//! The bridge runs in the image's Python, so any image that has `ipykernel` can run Python cells.

use sandlot_protocol::interpreter::{Language, Variables};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

use super::cell::{Outcome, Stream};
use super::exchange::Shared;

/// Above the largest result that the bridge passes on.
const MAX_LINE_BYTES: u64 = 9 << 20;
const BUFFER_BYTES: usize = 64 << 10;
/// Takes the working directory off the import path, where a user's `json.py` would shadow the library's.
const LOADER: &str = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))";
/// Python or its libraries read variables with these prefixes only as they load.
const READ_AT_START: [&str; 16] = [
    "HOME",
    "IPYTHON",
    "JUPYTER",
    "LANG",
    "LC_",
    "LD_",
    "MKL_",
    "MPL",
    "NPY_",
    "OMP_",
    "OPENBLAS_",
    "PANDAS_",
    "PATH",
    "PYTHON",
    "TMPDIR",
    "TZ",
];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Stdout(String),
    Stderr(String),
    Result {
        data: Box<RawValue>,
        is_main: bool,
    },
    /// A result, or some of its media types, did not fit.
    Oversized {},
    End(Outcome),
}

pub(super) fn argv(language: Language) -> Vec<String> {
    ["python3", "-c", LOADER, include_str!("bridge.py"), language.name()].map(String::from).into()
}

fn line(request: &Value) -> String {
    format!("{request}\n")
}

pub(super) fn set_up() -> String {
    line(&json!({"op": "set_up", "helpers": include_str!("in_kernel.py")}))
}

pub(super) fn preload() -> String {
    line(&json!({"op": "preload"}))
}

/// Gives a kernel that has `old` variables the `new` ones. `None` if it is too late for some of them.
pub(super) fn adopt(cwd: &str, old: &Variables, new: &Variables) -> Option<String> {
    let changed: Variables = new.clone().into_iter().filter(|(name, value)| old.get(name) != Some(value)).collect();
    let is_too_late = changed.keys().any(|name| READ_AT_START.iter().any(|prefix| name.starts_with(prefix)));
    (!is_too_late).then(|| line(&json!({"op": "adopt", "cwd": cwd, "env": changed})))
}

pub(super) fn run(code: &str, env: &Variables) -> String {
    line(&json!({"op": "run", "code": code, "env": env}))
}

pub(super) fn interrupt() -> String {
    line(&json!({"op": "interrupt"}))
}

pub(super) async fn read(exchange: Shared, stdout: Receiver, stderr: Option<Receiver>) {
    tokio::join!(read_messages(&exchange, stdout), read_complaints(&exchange, stderr));
}

async fn read_messages(exchange: &Shared, stdout: Receiver) {
    let mut stdout = BufReader::with_capacity(BUFFER_BYTES, stdout);
    loop {
        let mut line = Vec::new();
        let Ok(1..) = (&mut stdout).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await else { return };
        // An image's Python may print something of its own as it starts.
        let Ok(message) = serde_json::from_slice(&line) else { continue };
        exchange.send_modify(|exchange| match (message, &exchange.cell) {
            (Message::Stdout(text), _) => exchange.write(Stream::Stdout, &text),
            (Message::Stderr(text), _) => exchange.write(Stream::Stderr, &text),
            (Message::Result { data, is_main }, Some(cell)) => cell.show(data, is_main),
            (Message::Oversized {}, Some(cell)) => cell.note_lost_result(),
            (Message::End(outcome), _) => exchange.end(outcome),
            (_, None) => {}
        });
    }
}

/// The bridge's own, such as a traceback.
async fn read_complaints(exchange: &Shared, stderr: Option<Receiver>) {
    let Some(mut stderr) = stderr else { return };
    let mut buffer = vec![0; 8 << 10];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        exchange.send_modify(|exchange| exchange.write(Stream::Stderr, &String::from_utf8_lossy(&buffer[..count])));
    }
}
