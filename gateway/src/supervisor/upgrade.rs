//! The WebSocket upgrade: who may open or resume a session, and on which device.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use farwarp_protocol::Code;
use farwarp_protocol::handshake::{DEVICE_HEADER, NAME_HEADER, SESSION_HEADER, SUBPROTOCOL};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::http::{HeaderValue, header};

use super::Supervisor;
use super::http::{self, Connection, Request, Response, bad_request};
use super::keeper::{Command, Keeper};
use super::ledger::{Applicant, Holdings, Refusal, no_such_session};
use super::policy::{Identity, Policy};
use crate::session::{Ending, Resource, Settings};
use crate::text;
use crate::tokens::{Scope, without_tokens};

/// A client may be back before the worker of its last session has been reaped.
const ROOM_WAIT: Duration = Duration::from_millis(50);

const NAME_CHARACTERS: usize = 128;

/// An upgrade that will be granted.
pub struct Accepted {
    session: u64,
    response: Response,
    commands: UnboundedSender<Command>,
    /// For a new session: resolves when its worker is ready.
    started: Option<oneshot::Receiver<Result<(), Refusal>>>,
}

pub async fn decide(
    supervisor: &Arc<Supervisor>,
    request: &Request,
    peer: SocketAddr,
) -> Result<Accepted, Refusal> {
    let deadline = Instant::now() + ROOM_WAIT;
    let mut departures = supervisor.departures.subscribe();
    loop {
        let decision = decide_now(supervisor, request, peer);
        let is_full = matches!(&decision, Err(refusal) if refusal.code == Code::FULL);
        if !is_full || timeout_at(deadline, departures.changed()).await.is_err() {
            return decision;
        }
    }
}

fn decide_now(
    supervisor: &Arc<Supervisor>,
    request: &Request,
    peer: SocketAddr,
) -> Result<Accepted, Refusal> {
    // Held throughout, so that a reload that revokes the token finds the session in the ledger.
    let policy = supervisor.policy.read();
    let mut response = create_response_with_body(request, String::new).map_err(|error| {
        bad_request(format!(
            "this is a Farwarp gateway, and the request is not a WebSocket upgrade ({error})"
        ))
    })?;
    check_origin(&policy, request)?;
    check_version(request)?;
    let identity = authorize(&policy, request)?;
    let version = HeaderValue::from_static(SUBPROTOCOL);
    let headers = response.headers_mut();
    headers.insert(header::SEC_WEBSOCKET_PROTOCOL, version);

    let Some(ticket) = http::header(request, SESSION_HEADER) else {
        return open(supervisor, &policy, request, identity, peer, response);
    };
    let (session, secret) = ticket.split_once('.').ok_or_else(no_such_session)?;
    let session = session.parse().map_err(|_| no_such_session())?;
    let hash = blake3::hash(secret.as_bytes());
    let resumed = supervisor
        .ledger
        .lock()
        .resume(session, hash, identity, peer);
    let commands = resumed?;
    tracing::debug!(session, %peer, "session resumed");
    Ok(Accepted {
        session,
        response: with_ticket(response, session, secret),
        commands,
        started: None,
    })
}

fn check_origin(policy: &Policy, request: &Request) -> Result<(), Refusal> {
    let allowed = &policy.config.allowed_origins;
    for origin in request.headers().get_all(header::ORIGIN) {
        if !allowed.iter().any(|one| one.matches(origin.as_bytes())) {
            let origin = shown(&String::from_utf8_lossy(origin.as_bytes()));
            let message =
                format!("the origin `{origin}` is not in the gateway's `allowed_origins`");
            return Err(Refusal::new(Code::ORIGIN_REFUSED, message));
        }
    }
    Ok(())
}

fn check_version(request: &Request) -> Result<(), Refusal> {
    let lines = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL);
    let lines = lines.iter().flat_map(HeaderValue::to_str);
    let offered: Vec<&str> = lines.flat_map(|l| l.split(',')).map(str::trim).collect();
    if offered.contains(&SUBPROTOCOL) {
        return Ok(());
    }
    let offered = match offered.as_slice() {
        [] => "none".into(),
        some => shown(&some.join(", ")),
    };
    let message =
        format!("the gateway speaks protocol version {SUBPROTOCOL}; the client offered {offered}");
    Err(Refusal::new(Code::UNKNOWN_VERSION, message))
}

fn authorize(policy: &Policy, request: &Request) -> Result<Identity, Refusal> {
    let unauthorized = |why| Refusal::new(Code::UNAUTHORIZED, why);
    match policy.identify(http::bearer(request)) {
        Ok(Identity {
            token: Some((_, Scope::Metrics)),
            ..
        }) => Err(unauthorized("the token only reads metrics")),
        other => other.map_err(unauthorized),
    }
}

fn open(
    supervisor: &Arc<Supervisor>,
    policy: &Policy,
    request: &Request,
    identity: Identity,
    peer: SocketAddr,
    response: Response,
) -> Result<Accepted, Refusal> {
    let devices = supervisor.devices.names.len();
    let wanted = wanted_device(request, devices)?;
    let name = http::header(request, NAME_HEADER).unwrap_or_default();
    let name = shown(&percent_encoding::percent_decode_str(name).decode_utf8_lossy());
    let secret = text::secret().map_err(|why| Refusal::new(Code::UNAVAILABLE, why.to_string()))?;
    let (tenant, settings) = (identity.tenant.clone(), policy.settings(&identity));
    let context = supervisor.devices.context_bytes();
    let (commands, inbox) = unbounded_channel();
    let applicant = Applicant {
        identity,
        name: name.clone(),
        peer,
        secret: blake3::hash(secret.as_bytes()),
        base: Holdings::default()
            .with(Resource::DeviceMemory, context)
            .with(Resource::HostMemory, settings.host_bytes()),
        commands: commands.clone(),
    };

    let mut ledger = supervisor.ledger.lock();
    ledger.check_room(&applicant, &policy.config)?;
    let device = wanted.unwrap_or_else(|| ledger.least_loaded(devices));
    let session = ledger.admit(applicant, device);
    drop(ledger);

    tracing::info!(session, tenant = tenant.as_str(), name, %peer, device, "session started");
    let quota = policy.config.quota_of(&tenant);
    let keeper = Keeper {
        supervisor: supervisor.clone(),
        settings: Settings {
            session,
            device_count: devices as u32,
            memory_ceiling: quota.gpu_memory.saturating_sub(context),
            ..settings
        },
        tenant,
        device,
        commands: inbox,
    };
    let (ready, started) = oneshot::channel();
    tokio::spawn(keeper.run(ready));
    Ok(Accepted {
        session,
        response: with_ticket(response, session, &secret),
        commands,
        started: Some(started),
    })
}

fn wanted_device(request: &Request, devices: usize) -> Result<Option<usize>, Refusal> {
    let Some(text) = http::header(request, DEVICE_HEADER) else {
        return Ok(None);
    };
    if let Some(ordinal) = text.parse().ok().filter(|ordinal| *ordinal < devices) {
        return Ok(Some(ordinal));
    }
    let has = match devices {
        1 => "only device 0".into(),
        _ => format!("devices 0 to {}", devices - 1),
    };
    let message = format!("there is no device {}; the gateway has {has}", shown(text));
    Err(Refusal::new(Code::NO_SUCH_DEVICE, message))
}

fn with_ticket(mut response: Response, session: u64, secret: &str) -> Response {
    if let Ok(ticket) = HeaderValue::try_from(format!("{session}.{secret}")) {
        response.headers_mut().insert(SESSION_HEADER, ticket);
    }
    response
}

/// A client's words, fit for a log or a terminal.
fn shown(words: &str) -> String {
    text::plain(&without_tokens(words), NAME_CHARACTERS)
}

impl Accepted {
    /// Waits for the worker, answers the client and hands the connection over.
    pub async fn complete(
        self,
        supervisor: &Supervisor,
        mut connection: impl Connection,
        limit: Duration,
    ) {
        let is_new = self.started.is_some();
        if let Some(started) = self.started
            && let Ok(Err(refusal)) = started.await
        {
            supervisor.count_refusal(refusal.code);
            return http::finish(connection, &http::refusal(&refusal), limit).await;
        }
        if let Ok(Ok(())) = timeout(limit, http::write(&mut connection, &self.response)).await
            && let Ok((socket, pump)) = connection.hand_over()
        {
            let _ = self.commands.send(Command::Attach(socket, pump));
        } else if is_new {
            // Without its ticket, nobody can resume it.
            let ending = Ending::new(Code::ABANDONED, "the client left during the handshake");
            supervisor.end_session(self.session, ending);
        }
    }
}
