//! One HTTP request and its response. Nothing is read past the request's head, because the
//! socket may go to a worker next.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use farwarp_protocol::Code;
use farwarp_protocol::handshake::REFUSAL_HEADER;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tungstenite::handshake::server::write_response;
use tungstenite::http::{self, HeaderValue, StatusCode, Version, header};

use super::ledger::Refusal;
use super::pump::Pump;

const HEAD_BYTES: usize = 16 * 1024;
const HEADERS: usize = 64;

/// How long a client has to read a response and close its side.
const LINGER: Duration = Duration::from_secs(1);

pub type Request = http::Request<()>;
pub type Response = http::Response<String>;

pub trait Connection: AsyncRead + AsyncWrite + Unpin + Send {
    /// Turns the connection into a plain socket for a worker.
    fn hand_over(self) -> io::Result<(OwnedFd, Option<Pump>)>;
}

impl Connection for TcpStream {
    fn hand_over(self) -> io::Result<(OwnedFd, Option<Pump>)> {
        Ok((self.into_std()?.into(), None))
    }
}

impl Connection for TlsStream<TcpStream> {
    fn hand_over(self) -> io::Result<(OwnedFd, Option<Pump>)> {
        Pump::start(self).map(|(socket, pump)| (socket, Some(pump)))
    }
}

pub fn bad_request(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::BAD_REQUEST, message)
}

pub async fn read(connection: &mut impl Connection) -> io::Result<Result<Request, Refusal>> {
    let mut head = Vec::with_capacity(1024);
    loop {
        let room = (HEAD_BYTES - head.len()) as u64;
        if room == 0 {
            return Ok(Err(bad_request("the request's head is longer than 16 KiB")));
        }
        if (&mut *connection).take(room).read_buf(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(outcome) = parse(&head).transpose() {
            return Ok(outcome);
        }
    }
}

fn parse(head: &[u8]) -> Result<Option<Request>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(head) {
        Ok(httparse::Status::Partial) => return Ok(None),
        Ok(httparse::Status::Complete(len)) if len == head.len() => {}
        Ok(_) => return Err(bad_request("data followed the request before its response")),
        Err(error) => return Err(bad_request(format!("the request is not HTTP/1: {error}"))),
    }
    let version = match parsed.version {
        Some(1) => Version::HTTP_11,
        _ => Version::HTTP_10,
    };
    let mut request = http::Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default())
        .version(version);
    for header in parsed.headers {
        request = request.header(header.name, header.value);
    }
    let request = request.body(()).map(Some);
    request.map_err(|error| bad_request(format!("the request is malformed: {error}")))
}

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    let value = request.headers().get(name)?.as_bytes();
    Some(str::from_utf8(value).unwrap_or("\u{fffd}").trim())
}

pub fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = header(request, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

pub fn plain(status: StatusCode, body: impl Into<String>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let length = response.body().len();
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_LENGTH, length.into());
    for (name, value) in [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONNECTION, "close"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn refusal(refusal: &Refusal) -> Response {
    let status = match refusal.code {
        Code::UNAUTHORIZED => StatusCode::UNAUTHORIZED,
        Code::ORIGIN_REFUSED => StatusCode::FORBIDDEN,
        Code::BAD_REQUEST | Code::UNKNOWN_VERSION => StatusCode::BAD_REQUEST,
        Code::NO_SUCH_DEVICE | Code::NO_SUCH_SESSION => StatusCode::NOT_FOUND,
        Code::FULL | Code::UNAVAILABLE | Code::SHUTTING_DOWN => StatusCode::SERVICE_UNAVAILABLE,
        // The session that the client wants back has ended.
        _ => StatusCode::GONE,
    };
    let mut response = plain(status, format!("{}\n", refusal.message));
    let headers = response.headers_mut();
    headers.insert(
        REFUSAL_HEADER,
        HeaderValue::from_static(refusal.code.name()),
    );
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

pub async fn write(connection: &mut impl Connection, response: &Response) -> io::Result<()> {
    let mut bytes = Vec::new();
    write_response(&mut bytes, response).map_err(io::Error::other)?;
    bytes.extend_from_slice(response.body().as_bytes());
    connection.write_all(&bytes).await?;
    connection.flush().await
}

/// Sends the response and closes. Closing with unread data would reset the connection, and the
/// client might lose the response.
pub async fn finish(mut connection: impl Connection, response: &Response, limit: Duration) {
    let sent = async {
        write(&mut connection, response).await?;
        connection.shutdown().await
    };
    if let Ok(Ok(())) = tokio::time::timeout(limit, sent).await {
        let (mut rest, mut nowhere) = (connection.take(1 << 20), tokio::io::sink());
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut rest, &mut nowhere)).await;
    }
}
