//! What blocking code writes, as a stream.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 256 << 10;
/// A reader that takes nothing for this long no longer holds a thread.
const MAX_STALL: Duration = Duration::from_mins(10);

/// It ends with an error unless it is whole.
pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// `produce` starts when the stream is first polled, and its writes fail once the stream is dropped.
pub(crate) fn written_by(produce: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static) -> ByteStream {
    let start = async move {
        let (sender, mut chunks) = mpsc::channel(2);
        let writing = tokio::task::spawn_blocking(move || {
            let mut output = BufWriter::with_capacity(CHUNK_BYTES, Sender(sender));
            produce(&mut output).and_then(|()| output.flush())
        });
        let failure = stream::once(async { writing.await? }).filter_map(|end| future::ready(end.err().map(Err)));
        stream::poll_fn(move |context| chunks.poll_recv(context)).map(Ok).chain(failure)
    };
    stream::once(start).flatten().boxed()
}

struct Sender(mpsc::Sender<Bytes>);

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(self.0.send_timeout(Bytes::copy_from_slice(bytes), MAX_STALL));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::new(ErrorKind::BrokenPipe, "nothing reads the stream"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
