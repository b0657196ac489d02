//! An SSH server for one sandbox and one connection, so that no image needs an `sshd`.
//!
//! The connection arrives through the API, whose key and TLS have identified both ends already. So the server asks for
//! no proof, and its host key is new each time. Each channel has a task of its own, which acts on its messages in
//! order. The handler only answers requests, which the library wants done at once.

mod forward;
mod session;

use std::collections::HashMap;
use std::sync::Arc;

use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session};
use russh::{Channel, ChannelId, Error, Pty};
use sandlot_api::tunnels::DEFAULT_SSH_USER;
use sandlot_control::tunnels::Visit;
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

/// Together these bound what one connection can make the server hold.
const MAX_CHANNELS: usize = 128;
const WINDOW_BYTES: u32 = 1 << 20;

struct Connection {
    visit: Arc<Visit>,
    /// `None` for the sandbox's own.
    user: Option<String>,
    /// Each fires when the client closes that channel, or when `ended` does.
    channels: HashMap<ChannelId, CancellationToken>,
    ended: CancellationToken,
}

/// Returns when the client has left. Dropping the future ends every channel.
pub(crate) async fn serve(visit: Arc<Visit>, stream: DuplexStream) {
    let mut config = Config::default();
    config.keys = vec![PrivateKey::from(Ed25519Keypair::from_seed(&rand::random()))];
    (config.max_channels, config.window_size) = (MAX_CHANNELS, WINDOW_BYTES);
    // A quiet shell is no fault, and the WebSocket notices a client that has vanished.
    config.inactivity_timeout = None;
    let ended = CancellationToken::new();
    let _ends_on_drop = ended.clone().drop_guard();
    let connection = Connection { visit, user: None, channels: HashMap::new(), ended };
    let served = async { russh::server::run_stream(Arc::new(config), stream, connection).await?.await };
    if let Err(error) = served.await {
        tracing::debug!(%error, "an SSH connection broke");
    }
}

impl Connection {
    fn watch(&mut self, channel: ChannelId) -> CancellationToken {
        self.channels.retain(|_, closed| !closed.is_cancelled());
        self.channels.entry(channel).insert_entry(self.ended.child_token()).get().clone()
    }
}

impl Handler for Connection {
    type Error = Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Error> {
        self.user = (user != DEFAULT_SSH_USER).then(|| user.to_owned());
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let (closed, visit, user) = (self.watch(channel.id()), self.visit.clone(), self.user.clone());
        reply.accept().await;
        tokio::spawn(async move {
            let _forgotten = closed.drop_guard_ref();
            closed.run_until_cancelled(session::serve(&visit, user, channel)).await;
        });
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let (closed, visit, host) = (self.watch(channel.id()), self.visit.clone(), host.to_owned());
        tokio::spawn(async move {
            let _forgotten = closed.drop_guard_ref();
            forward::serve(&visit, &host, port, channel, reply, &closed).await;
        });
        Ok(())
    }

    async fn channel_close(&mut self, channel: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.channels.remove(&channel).iter().for_each(CancellationToken::cancel);
        Ok(())
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn env_request(&mut self, channel: ChannelId, _: &str, _: &str, session: &mut Session) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn shell_request(&mut self, channel: ChannelId, session: &mut Session) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn exec_request(&mut self, channel: ChannelId, _: &[u8], session: &mut Session) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn subsystem_request(&mut self, channel: ChannelId, name: &str, session: &mut Session) -> Result<(), Error> {
        if name == session::SFTP { session.channel_success(channel) } else { session.channel_failure(channel) }
    }

    async fn x11_request(
        &mut self,
        channel: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_failure(channel)
    }
}
