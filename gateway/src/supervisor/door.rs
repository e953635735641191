//! Accepts connections, bounds those that have not authenticated, and routes their requests.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use farwarp_protocol::Code;
use farwarp_protocol::handshake::SESSION_HEADER;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tungstenite::http::{HeaderValue, Method, StatusCode, header};

use super::http::{self, Connection, Request, Response};
use super::ledger::Refusal;
use super::{Supervisor, metrics, upgrade};

/// Connections past the limit are told so, this many at a time. The rest are just closed.
const TURNED_AWAY: usize = 64;
const TURNED_AWAY_LIMIT: Duration = Duration::from_secs(1);

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// Connections that have not become sessions, by address.
#[derive(Default)]
pub struct Pending(Mutex<HashMap<IpAddr, usize>>);

impl Pending {
    pub fn count(&self) -> usize {
        self.0.lock().values().sum()
    }

    /// One remote address gets at most half of the places. A proxy on loopback speaks for many.
    fn enter(self: &Arc<Self>, address: IpAddr, limit: usize) -> Option<Place> {
        let mut counts = self.0.lock();
        let own = counts.get(&address).copied().unwrap_or(0);
        let has_its_share = !address.is_loopback() && own >= limit.div_ceil(2);
        if has_its_share || counts.values().sum::<usize>() >= limit {
            return None;
        }
        counts.insert(address, own + 1);
        Some(Place(self.clone(), address))
    }
}

struct Place(Arc<Pending>, IpAddr);

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        if let Some(count @ 2..) = counts.remove(&self.1) {
            counts.insert(self.1, count - 1);
        }
    }
}

pub async fn accept(supervisor: Arc<Supervisor>, listener: TcpListener) {
    let turned_away = Arc::new(Semaphore::new(TURNED_AWAY));
    loop {
        let (socket, mut peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Usually out of descriptors. Trying again at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        peer.set_ip(peer.ip().to_canonical());
        let config = &supervisor.policy().config;
        let limit = config.limits.pending_connections.get();
        let place = supervisor.pending.enter(peer.ip(), limit);
        let (time, permit) = match place {
            Some(_) => (config.timeouts.handshake, None),
            None => match turned_away.clone().try_acquire_owned() {
                Ok(permit) => (TURNED_AWAY_LIMIT, Some(permit)),
                Err(_) => {
                    supervisor.count_refusal(Code::FULL);
                    continue;
                }
            },
        };
        let visit = Visit {
            supervisor: supervisor.clone(),
            peer,
            place,
            time,
            deadline: Instant::now() + time,
        };
        tokio::spawn(async move {
            visit.run(socket).await;
            drop(permit);
        });
    }
}

/// One connection, until it is answered or belongs to a session.
struct Visit {
    supervisor: Arc<Supervisor>,
    peer: SocketAddr,
    /// None if there was no room.
    place: Option<Place>,
    time: Duration,
    deadline: Instant,
}

impl Visit {
    async fn run(self, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let Some(tls) = self.supervisor.policy().tls.clone() else {
            return self.serve(socket).await;
        };
        let mut first = [0];
        let Ok(Ok(1)) = timeout_at(self.deadline, socket.peek(&mut first)).await else {
            return;
        };
        if first != [TLS_HANDSHAKE] {
            let refusal = http::bad_request("this gateway speaks TLS: use wss:// or https://");
            return self.refuse(socket, &refusal).await;
        }
        match timeout_at(self.deadline, tls.accept(socket)).await {
            Ok(Ok(connection)) => self.serve(connection).await,
            Ok(Err(error)) => tracing::debug!(peer = %self.peer, %error, "TLS failed"),
            Err(_) => tracing::debug!(peer = %self.peer, "TLS timed out"),
        }
    }

    async fn serve(mut self, mut connection: impl Connection) {
        let request = match timeout_at(self.deadline, http::read(&mut connection)).await {
            Ok(Ok(Ok(request))) => request,
            Ok(Ok(Err(refusal))) => return self.refuse(connection, &refusal).await,
            Ok(Err(error)) => return tracing::debug!(peer = %self.peer, %error, "no request"),
            Err(_) => return tracing::debug!(peer = %self.peer, "the handshake timed out"),
        };
        // A refusal would end a running session, and this request has stopped waiting anyway.
        let is_resume =
            request.uri().path() == "/" && request.headers().contains_key(SESSION_HEADER);
        if self.place.is_none() && !is_resume {
            let message = "the gateway is full: too many connections are waiting to authenticate";
            let refusal = Refusal::new(Code::FULL, message);
            return self.refuse(connection, &refusal).await;
        }
        let response = if request.uri().path() == "/" {
            let supervisor = &self.supervisor;
            match upgrade::decide(supervisor, &request, self.peer).await {
                Ok(accepted) => {
                    // From here on it counts as a session.
                    self.place = None;
                    return accepted.complete(supervisor, connection, self.time).await;
                }
                Err(refusal) => Err(refusal),
            }
        } else {
            self.page(&request).await
        };
        match response {
            Ok(response) => http::finish(connection, &response, self.time).await,
            Err(refusal) => self.refuse(connection, &refusal).await,
        }
    }

    async fn page(&self, request: &Request) -> Result<Response, Refusal> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let mut response = match request.uri().path() {
            "/healthz" | "/metrics" if !is_read => {
                let mut response = http::plain(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
                let allowed = HeaderValue::from_static("GET, HEAD");
                response.headers_mut().insert(header::ALLOW, allowed);
                response
            }
            "/healthz" if self.supervisor.ledger.lock().is_draining => {
                http::plain(StatusCode::SERVICE_UNAVAILABLE, "draining\n")
            }
            "/healthz" => http::plain(StatusCode::OK, "ok\n"),
            "/metrics" => metrics::page(&self.supervisor, request).await?,
            _ => {
                let routes = "not found: this gateway serves /, /healthz and /metrics\n";
                http::plain(StatusCode::NOT_FOUND, routes)
            }
        };
        if request.method() == Method::HEAD {
            response.body_mut().clear();
        }
        Ok(response)
    }

    async fn refuse(&self, connection: impl Connection, refusal: &Refusal) {
        let (peer, reason) = (self.peer, refusal.code.name());
        // Anyone can cause these, so a flood of them must not fill the log.
        let count = self.supervisor.count_refusal(refusal.code);
        let detail = refusal.message.as_str();
        if count <= 100 || count.is_multiple_of(100) {
            tracing::info!(%peer, reason, detail, count, "request refused");
        } else {
            tracing::debug!(%peer, reason, detail, count, "request refused");
        }
        http::finish(connection, &http::refusal(refusal), self.time).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_remote_address_cannot_take_every_place() {
        let pending = Arc::<Pending>::default();
        let fill = |address: [u8; 4]| -> Vec<Place> {
            std::iter::from_fn(|| pending.enter(address.into(), 8)).collect()
        };
        let (first, second) = (fill([192, 0, 2, 1]), fill([192, 0, 2, 2]));
        assert_eq!((first.len(), second.len()), (4, 4));
        assert!(fill([127, 0, 0, 1]).is_empty());
        drop((first, second));
        assert_eq!(fill([127, 0, 0, 1]).len(), 8);
        assert!(pending.0.lock().is_empty());
    }
}
