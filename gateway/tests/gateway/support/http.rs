//! Requests written by hand, for what the SDK would never send.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use farwarp_protocol::handshake::{REFUSAL_HEADER, SUBPROTOCOL};
use farwarp_testkit::{Gateway, PATIENCE};

pub struct Reply {
    pub status: u16,
    pub body: String,
    head: String,
    /// Still open after a 101.
    pub socket: BufReader<TcpStream>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.header(REFUSAL_HEADER).unwrap_or("none"))
    }
}

pub fn dial(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn exchange(address: SocketAddr, request: &str) -> Reply {
    let mut socket = BufReader::new(dial(address));
    socket.get_mut().write_all(request.as_bytes()).unwrap();
    let (mut head, mut body) = (String::new(), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(socket.read_line(&mut head).unwrap(), 0, "only: {head}");
    }
    let status = head[9..12].parse().unwrap();
    if status != 101 {
        socket.read_to_string(&mut body).unwrap();
    }
    Reply {
        status,
        body,
        head,
        socket,
    }
}

/// Each of `headers` is a whole line.
pub fn get(gateway: &Gateway, path: &str, headers: &[&str]) -> Reply {
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n");
    exchange(gateway.address(), &request)
}

pub fn upgrade_to(gateway: &Gateway, versions: &str, more: &[&str]) -> Reply {
    let headers = [
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        "Sec-WebSocket-Key: AAECAwQFBgcICQoLDA0ODw==",
        &format!("Sec-WebSocket-Protocol: {versions}"),
    ];
    get(gateway, "/", &[&headers, more].concat())
}

pub fn upgrade(gateway: &Gateway, more: &[&str]) -> Reply {
    upgrade_to(gateway, SUBPROTOCOL, more)
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

/// The value of a series, written as on the page but without `farwarp_`.
pub fn sample(page: &str, series: &str) -> Option<f64> {
    let start = format!("farwarp_{series} ");
    let mut lines = page.lines();
    lines.find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

/// A tenant's own metric. The tenant of a gateway without tokens is `anonymous`.
#[track_caller]
pub fn metric(gateway: &Gateway, tenant: &str, name: &str) -> u64 {
    let page = match tenant {
        "anonymous" => get(gateway, "/metrics", &[]),
        _ => get(gateway, "/metrics", &[&bearer(gateway.token(tenant))]),
    };
    let value = sample(&page.body, &format!("{name}{{tenant=\"{tenant}\"}}"));
    value.expect(&page.body) as u64
}
