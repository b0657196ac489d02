//! The client against scripted agents: ones that are cut off, and ones that lie.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use parking_lot::Mutex;
use sandlot_protocol::frame;
use sandlot_protocol::transfers::CHUNK_BYTES;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::link::{Dial, Lease};

struct Loopback(SocketAddr);

#[async_trait]
impl Dial for Loopback {
    async fn dial(&self) -> io::Result<TcpStream> {
        TcpStream::connect(self.0).await
    }
}

/// The test plays the agent, one connection at a time.
struct Script {
    listener: TcpListener,
    lease: Mutex<Lease>,
}

#[async_trait]
impl Link for Script {
    async fn open(&self) -> crate::Result<Lease> {
        Ok(self.lease.lock().clone())
    }
}

impl Script {
    async fn new() -> (Arc<Self>, Guest) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let dialer = Arc::new(Loopback(listener.local_addr().unwrap()));
        let lease = Lease { dialer, token: "t".into(), epoch: 0, severed: Default::default(), in_use: Arc::new(()) };
        let script = Arc::new(Self { listener, lease: Mutex::new(lease) });
        (script.clone(), Guest::new(script))
    }

    async fn accept(&self) -> Peer {
        Peer(BufReader::new(self.listener.accept().await.unwrap().0))
    }

    fn sever(&self) {
        let mut lease = self.lease.lock();
        lease.epoch += 1;
        std::mem::take(&mut lease.severed).cancel();
    }
}

struct Peer(BufReader<TcpStream>);

impl Peer {
    /// The next request's message, and the size of its payload.
    async fn request(&mut self) -> (Value, usize) {
        let (mut line, mut length) = (String::new(), 0);
        while self.0.read_line(&mut line).await.unwrap() > "\r\n".len() {
            length = line.strip_prefix("content-length: ").map_or(length, |digits| digits.trim().parse().unwrap());
            line.clear();
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await.unwrap();
        frame::parse(&body).map_or((Value::Null, 0), |(message, payload)| (message, length - payload))
    }

    /// Agrees to the next request for a tunnel, and returns its first line.
    async fn upgrade(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        self.request().await;
        self.0.write_all(b"HTTP/1.1 101 -\r\nconnection: upgrade\r\nupgrade: sandlot-tunnel\r\n\r\n").await.unwrap();
        line
    }

    async fn reply(&mut self, status: u16, message: &Value, payload: &[u8]) {
        let body = [frame::head(message).unwrap().as_slice(), payload].concat();
        let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n", body.len());
        // The client hangs up on a reply that is too large.
        let _ = self.0.write_all(&[head.as_bytes(), &body].concat()).await;
    }
}

async fn output_from(status: u16, message: Value, payload: &[u8]) -> Result<Output> {
    let (script, guest) = Script::new().await;
    let agent = async {
        let mut peer = script.accept().await;
        peer.request().await;
        peer.reply(status, &message, payload).await;
    };
    let id = ExecutionId::new("e");
    tokio::join!(guest.output(&id, Read::default()), agent).0
}

fn progress(head: u64, skipped: u64, tail: u64, end: u64, code: i32) -> Value {
    json!({
        "stdout": {"head": head, "skipped": skipped, "tail": tail, "end": end},
        "stderr": {"head": 0, "skipped": 0, "tail": 0, "end": 0},
        "exit": {"outcome": "completed", "code": code, "signal": null, "out_of_memory": false, "duration_ms": 1},
    })
}

#[tokio::test]
async fn an_upload_repeats_only_the_chunk_that_was_in_flight_when_the_link_was_severed() {
    let (script, guest) = Script::new().await;
    let agent = async {
        let mut before = script.accept().await;
        assert_eq!(before.request().await.1, CHUNK_BYTES);
        before.reply(200, &json!({"done": true}), b"").await;
        let lost = before.request().await;
        assert_eq!((&lost.0["offset"], lost.1), (&json!(CHUNK_BYTES), 5));
        // The old connection stays open, as it does when its guest has been replaced by a copy.
        script.sever();
        let mut after = script.accept().await;
        assert_eq!(after.request().await, lost);
        after.reply(200, &json!({"done": true}), b"").await;
    };
    let (actor, body) = (Actor::default(), stream::iter([Ok(Bytes::from(vec![0; CHUNK_BYTES + 5]))]));
    let (sent, ()) = tokio::join!(guest.upload_file(&actor, "file", None, None, body), agent);
    assert_eq!(sent.unwrap(), CHUNK_BYTES as u64 + 5);
}

#[tokio::test]
async fn a_long_upload_streams_and_repeats_by_calls_what_a_broken_stream_left_unconfirmed() {
    let (script, guest) = Script::new().await;
    let agent = async {
        let mut first = script.accept().await;
        for _ in 0..4 {
            first.request().await;
            first.reply(200, &json!({"done": true}), b"").await;
        }
        assert!(first.upgrade().await.contains(&format!("/{} ", 4 * CHUNK_BYTES)));
        first.0.read_exact(&mut vec![0; 3 * CHUNK_BYTES]).await.unwrap();
        first.0.write_all(&[0]).await.unwrap();
        drop(first);
        let mut second = script.accept().await;
        for (index, size) in [(5, CHUNK_BYTES), (6, CHUNK_BYTES), (7, 5)] {
            let (push, sent) = second.request().await;
            assert_eq!((&push["offset"], sent), (&json!(index * CHUNK_BYTES), size));
            second.reply(200, &json!({"done": true}), b"").await;
        }
    };
    let (actor, body) = (Actor::default(), stream::iter([Ok(Bytes::from(vec![0; 7 * CHUNK_BYTES + 5]))]));
    let (sent, ()) = tokio::join!(guest.upload_file(&actor, "file", None, None, body), agent);
    assert_eq!(sent.unwrap(), 7 * CHUNK_BYTES as u64 + 5);
}

#[tokio::test]
async fn a_long_download_streams_and_asks_again_for_the_chunk_in_which_its_stream_broke() {
    let (script, guest) = Script::new().await;
    let content = [vec![1; 4 * CHUNK_BYTES], vec![2; CHUNK_BYTES], vec![3; 5]];
    let agent = async {
        let mut first = script.accept().await;
        for chunk in content[0].chunks(CHUNK_BYTES) {
            first.request().await;
            first.reply(200, &json!({"last": false}), chunk).await;
        }
        first.upgrade().await;
        first.0.write_all(&[&content[1][..], b"torn"].concat()).await.unwrap();
        first.0.read_u8().await.unwrap();
        drop(first);
        let mut second = script.accept().await;
        assert_eq!(second.request().await.0["offset"], 5 * CHUNK_BYTES);
        second.reply(200, &json!({"last": true}), &content[2]).await;
    };
    let download = async { guest.download_file(&Actor::default(), "file", 0, None).await?.try_collect().await };
    let (received, ()): (Result<Vec<Bytes>>, ()) = tokio::join!(download, agent);
    assert!(received.unwrap().concat() == content.concat());
}

#[tokio::test]
async fn a_tunnel_carries_bytes_until_the_link_is_severed() {
    let (script, guest) = Script::new().await;
    let agent = async {
        let mut peer = script.accept().await;
        peer.upgrade().await;
        peer.0.write_all(b"!").await.unwrap();
        peer
    };
    let (tunnel, _still_open) = tokio::join!(guest.connect(80), agent);
    let mut tunnel = tunnel.unwrap();
    assert_eq!(tunnel.read_u8().await.unwrap(), b'!');
    let (read, ()) = tokio::join!(biased; tunnel.read_u8(), async { script.sever() });
    assert_eq!(read.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn output_is_accepted_only_if_it_adds_up() {
    let honest = output_from(200, progress(2, 7, 1, 10, 0), b"abz").await.unwrap().stdout;
    assert_eq!(honest, Excerpt { head: "ab".into(), skipped: 7, tail: "z".into(), end: 10 });
    for lie in [
        progress(9, 0, 0, 9, 0),
        progress(2, 0, 0, 2, 0),
        progress(3, 0, 0, 2, 0),
        progress(2, u64::MAX, 1, 2, 0),
        progress(3, 0, 0, 3, -1),
        json!("something else"),
    ] {
        assert!(matches!(output_from(200, lie.clone(), b"abz").await, Err(Error::Garbled(_))), "{lie}");
    }
}

#[tokio::test]
async fn a_huge_reply_is_refused_and_a_huge_message_is_cut() {
    let size = frame::MAX_REPLY_BYTES;
    let flood = output_from(200, progress(size as u64, 0, 0, size as u64, 0), &vec![0; size]).await;
    assert!(matches!(flood, Err(Error::Garbled(_))));

    let rant = json!({"kind": "from_the_future", "message": "語".repeat(100_000)});
    let Err(Error::Refused(failure)) = output_from(400, rant, b"").await else { panic!("not a refusal") };
    assert_eq!(failure.kind, FailureKind::Internal);
    assert!(failure.message.len() <= 8 << 10);
}
