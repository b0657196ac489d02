//! QEMU's control protocol: one JSON object a line. QEMU serves one client at a time.

use std::path::Path;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LinesCodec};

use crate::backend::vm::jail;
use crate::{Context, Error, Result};

const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Qmp {
    lines: Framed<UnixStream, LinesCodec>,
}

impl Qmp {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let stream = jail::connect(socket).await.context("connecting to QEMU")?;
        let mut qmp = Self { lines: Framed::new(stream, LinesCodec::new_with_max_length(MAX_LINE_BYTES)) };
        qmp.call("qmp_capabilities", json!({})).await?;
        Ok(qmp)
    }

    pub async fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let doing = format!("asking QEMU for {command}");
        // The greeting, events, and replies meant for a daemon that died all lack this id.
        let id = rand::random::<u32>();
        let request = json!({"execute": command, "arguments": arguments, "id": id});
        self.lines.send(request.to_string()).await.context(&doing)?;
        while let Some(line) = self.lines.next().await {
            let mut reply: Value = serde_json::from_str(&line.context(&doing)?).context(&doing)?;
            if reply["id"] == id {
                let returned = reply.get_mut("return").map(Value::take);
                return returned.ok_or_else(|| Error::host(doing, reply["error"]["desc"].to_string()));
            }
        }
        Err(Error::host(doing, "QEMU has ended"))
    }
}
