//! A forwarded connection, as of `ssh -L` or `-D`: to a port of the sandbox, or of another member of its group.

use std::net::IpAddr;
use std::time::Duration;

use russh::server::{ChannelOpenHandle, Msg};
use russh::{Channel, ChannelOpenFailure};
use sandlot_control::tunnels::Visit;
use tokio::io::copy_bidirectional_with_sizes;
use tokio_util::sync::CancellationToken;

const BUFFER_BYTES: usize = 64 << 10;
/// How long the bytes that a client sent before it closed the channel may take to reach the server.
const LINGER: Duration = Duration::from_secs(10);

fn is_itself(host: &str) -> bool {
    let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_own)
}

pub(super) async fn serve(
    visit: &Visit,
    host: &str,
    port: u32,
    channel: Channel<Msg>,
    reply: ChannelOpenHandle,
    closed: &CancellationToken,
) {
    let Ok(port) = u16::try_from(port) else { return reply.reject(ChannelOpenFailure::ConnectFailed).await };
    let relay = async {
        // A reset from either side is an ordinary way for a connection to end.
        if is_itself(host) {
            let Ok(mut server) = visit.connect(port).await else {
                return reply.reject(ChannelOpenFailure::ConnectFailed).await;
            };
            reply.accept().await;
            let _ = copy_bidirectional_with_sizes(&mut channel.into_stream(), &mut server, BUFFER_BYTES, BUFFER_BYTES)
                .await;
        } else if let Some((group, name)) = visit.find_member(host).await {
            reply.accept().await;
            let _ = group.relay(&name, port, &mut channel.into_stream()).await;
        } else {
            reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
        }
    };
    let abandoned = async {
        closed.cancelled().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        () = relay => {}
        () = abandoned => {}
    }
}
