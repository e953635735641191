//! Carries a TLS connection to and from the plain socket that its worker holds.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::server::TlsStream;

use super::process::asynchronous;

/// rustls holds this much before it pushes back, so a larger read would only wait.
const BUFFER_BYTES: usize = 64 * 1024;

/// Closing a socket that has unread data resets it, which can destroy the worker's last words.
const LINGER: Duration = Duration::from_secs(2);

/// Dropping it closes the connection.
pub struct Pump(JoinHandle<()>);

impl Pump {
    /// Returns the worker's end.
    pub fn start(client: TlsStream<TcpStream>) -> io::Result<(OwnedFd, Self)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut worker = asynchronous(ours)?;
        let task = tokio::spawn(async move {
            let (mut from_client, to_client) = tokio::io::split(client);
            let (from_worker, to_worker) = worker.split();
            let mut up = std::pin::pin!(async {
                carry(&mut from_client, to_worker).await;
                let _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
            });
            let mut down = std::pin::pin!(carry(from_worker, to_client));
            let _ = tokio::select! {
                () = &mut up => tokio::time::timeout(LINGER, down).await,
                () = &mut down => tokio::time::timeout(LINGER, up).await,
            };
        });
        Ok((theirs.into(), Self(task)))
    }

    /// Lets it deliver what the worker wrote last.
    pub fn finish_within(mut self, limit: Duration) {
        tokio::spawn(async move { tokio::time::timeout(limit, &mut self.0).await });
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while let Ok(1..) = from.read_buf(&mut buffer).await {
        if to.write_all(&buffer).await.is_err() || to.flush().await.is_err() {
            return;
        }
        buffer.clear();
    }
    let _ = to.shutdown().await;
}
