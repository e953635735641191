//! The HTTP upgrade. tungstenite's would log the token, and lose the bytes that follow the `101`.

use std::fmt::Write as _;
use std::io;
use std::time::Instant;

use farwarp_protocol::Code;
use farwarp_protocol::handshake::{REFUSAL_HEADER, SESSION_HEADER, SUBPROTOCOL};
use farwarp_transport::Socket;
use tungstenite::handshake::client::generate_key;
use tungstenite::handshake::derive_accept_key;

use super::{Address, Failure, time_left};

const LONGEST_RESPONSE: usize = 64 * 1024;

pub(super) struct Upgraded {
    /// Names the session when resuming. It is a secret.
    pub ticket: Option<String>,
    /// What came after the response, and belongs to the channel.
    pub rest: Vec<u8>,
}

struct Response {
    status: u16,
    reason: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Response {
    fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let (_, value) = headers.find(|(has, _)| has.eq_ignore_ascii_case(name))?;
        Some(value.trim())
    }
}

pub(super) fn upgrade(
    socket: &mut dyn Socket,
    address: &Address,
    headers: &[(&str, String)],
    deadline: Instant,
) -> Result<Upgraded, Failure> {
    let key = generate_key();
    let mut request = format!(
        "GET {} HTTP/1.1\r\nHost: {}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\
         Sec-WebSocket-Protocol: {SUBPROTOCOL}\r\nUser-Agent: farwarp/{}\r\n",
        address.path,
        address.authority,
        env!("CARGO_PKG_VERSION"),
    );
    for (name, value) in headers {
        _ = write!(request, "{name}: {value}\r\n");
    }
    request.push_str("\r\n");
    socket.write_all(request.as_bytes())?;
    socket.flush()?;

    let mut response = read_head(socket, deadline)?;
    if let Some(name) = response.header(REFUSAL_HEADER).map(str::to_owned) {
        let stated = response.header("content-length");
        let len = stated.and_then(|len| len.parse().ok()).unwrap_or(0);
        while response.body.len() < len && read_more(socket, &mut response.body, deadline).is_ok() {
        }
        let text = String::from_utf8_lossy(&response.body);
        return Err(Failure::Refused {
            code: Code::from_name(&name).unwrap_or(Code(0)),
            message: if text.is_empty() { name } else { text.into() },
        });
    }
    if response.status != 101 {
        return Err(Failure::NotAGateway(format!(
            "it answers with HTTP {} {}",
            response.status, response.reason
        )));
    }
    if response.header("sec-websocket-accept") != Some(&derive_accept_key(key.as_bytes()))
        || response.header("sec-websocket-protocol") != Some(SUBPROTOCOL)
    {
        return Err(Failure::Refused {
            code: Code::UNKNOWN_VERSION,
            message: format!("the server does not speak {SUBPROTOCOL}"),
        });
    }
    Ok(Upgraded {
        ticket: response.header(SESSION_HEADER).map(str::to_owned),
        rest: response.body,
    })
}

fn read_head(socket: &mut dyn Socket, deadline: Instant) -> Result<Response, Failure> {
    let mut bytes = Vec::new();
    loop {
        read_more(socket, &mut bytes, deadline)?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Response::new(&mut headers);
        let parse = parsed.parse(&bytes).map_err(|_| {
            Failure::NotAGateway("its answer is not HTTP; if it uses TLS, write wss://".into())
        });
        if let httparse::Status::Complete(len) = parse? {
            let text = |value| String::from_utf8_lossy(value).into_owned();
            return Ok(Response {
                status: parsed.code.unwrap_or(0),
                reason: parsed.reason.unwrap_or("").into(),
                headers: (parsed.headers.iter())
                    .map(|header| (header.name.into(), text(header.value)))
                    .collect(),
                body: bytes[len..].to_vec(),
            });
        }
    }
}

fn read_more(socket: &mut dyn Socket, bytes: &mut Vec<u8>, deadline: Instant) -> io::Result<()> {
    if bytes.len() > LONGEST_RESPONSE {
        return Err(io::Error::other("the server's answer is too long"));
    }
    let mut piece = [0; 8192];
    socket
        .stream()
        .set_read_timeout(Some(time_left(deadline)?))?;
    match socket.read(&mut piece) {
        Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(len) => bytes.extend_from_slice(&piece[..len]),
        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
