use http::Uri;

use crate::error::{DriverError, ErrorKind, Result};

/// A gateway's URL, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub url: String,
    pub secure: bool,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    /// As the `Host` header spells it.
    pub authority: String,
    pub path: String,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let wrong = |what: String| {
            let message = format!("{what}; write it like ws://127.0.0.1:7400 or wss://HOST:PORT");
            DriverError::new(ErrorKind::Settings, message)
        };
        let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
        if after_scheme.split('/').take(1).any(|at| at.contains('@')) {
            // Not quoted, since it may hold a secret.
            return Err(wrong(
                "the gateway's URL holds a user name, and a token goes in FARWARP_TOKEN".into(),
            ));
        }
        let malformed = || wrong(format!("{url:?} is not a gateway's URL"));
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        let secure = match uri.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            Some("ws") => false,
            Some("wss") => true,
            _ => return Err(malformed()),
        };
        let authority = uri.authority().ok_or_else(malformed)?;
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() != authority.host() => return Err(malformed()),
            None if secure => 443,
            None => 80,
        };
        let host = authority.host().trim_matches(['[', ']']);
        if host.is_empty() {
            return Err(malformed());
        }
        let query = uri.query().map(|query| format!("?{query}"));
        Ok(Self {
            url: url.into(),
            secure,
            host: host.into(),
            port,
            authority: authority.to_string(),
            path: format!("{}{}", uri.path(), query.unwrap_or_default()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_usual_spellings() {
        for (url, secure, host, port, path) in [
            ("ws://127.0.0.1:7400", false, "127.0.0.1", 7400, "/"),
            ("WSS://gpu.example/a/", true, "gpu.example", 443, "/a/"),
            ("ws://[::1]:9?x=1", false, "::1", 9, "/?x=1"),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(
                (address.secure, &*address.host, address.port, &*address.path),
                (secure, host, port, path)
            );
        }
    }

    #[test]
    fn shows_a_right_form_and_no_secret() {
        for url in [
            "localhost:7400",
            "http://a",
            "ws://",
            "ws://:1",
            "ws://a:70000",
            "ws://me:hunter2@a",
        ] {
            let text = Address::parse(url).unwrap_err().to_string();
            assert!(text.contains("ws://127.0.0.1:7400"), "{text}");
            assert!(!text.contains("hunter2"), "{text}");
        }
    }
}
