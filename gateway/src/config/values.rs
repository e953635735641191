//! The kinds of value in the config file. Each one's error shows a form that works.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::session::Settings;

/// Longer times are typing mistakes, and the limit keeps deadlines far from overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads a string or a number as text, and hands it to `parse`.
fn spelled<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    forms: &'static str,
    parse: fn(&str) -> Option<T>,
) -> Result<T, D::Error> {
    struct Spelling<T>(&'static str, fn(&str) -> Option<T>);

    impl<T> Visitor<'_> for Spelling<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.1(text.trim()).ok_or_else(|| E::custom(format!("`{text}` is not {}", self.0)))
        }
    }

    deserializer.deserialize_any(Spelling(forms, parse))
}

fn parse_size(text: &str) -> Option<u64> {
    text.parse::<bytesize::ByteSize>().ok().map(|size| size.0)
}

fn parse_duration(text: &str) -> Option<Duration> {
    // The Greek letter looks like the micro sign, and keyboards give either.
    let text = text.replace(['\u{b5}', '\u{3bc}'], "u");
    // An upper-case M is a month to humantime, which nobody means here.
    let duration = humantime::parse_duration(&text.to_lowercase()).ok()?;
    (duration <= LONGEST).then_some(duration)
}

fn parse_period(text: &str) -> Option<Duration> {
    parse_duration(text).filter(|period| *period >= Duration::from_millis(1))
}

fn or_unlimited(text: &str, parse: fn(&str) -> Option<u64>) -> Option<Option<u64>> {
    match text {
        "unlimited" => Some(Some(u64::MAX)),
        _ => parse(text).map(Some),
    }
}

fn size_within(text: &str, least: u64, most: u64) -> Option<u64> {
    parse_size(text).filter(|size| (least..=most).contains(size))
}

pub fn module_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let forms = r#"a size from "1KiB" to "1GiB""#;
    spelled(deserializer, forms, |text| {
        size_within(text, 1 << 10, 1 << 30)
    })
}

pub fn window<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    const { assert!(Settings::MIN_WINDOW_BYTES <= 2 << 20) };
    let forms = r#"a size from "2MiB" to "1GiB""#;
    spelled(deserializer, forms, |text| {
        size_within(text, 2 << 20, 1 << 30)
    })
}

/// NVRTC's own code takes a quarter of a GiB.
pub fn compiler_memory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let forms = r#"a size from "512MiB" to "1TiB""#;
    spelled(deserializer, forms, |text| {
        size_within(text, 512 << 20, 1 << 40)
    })
}

pub fn size_quota<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let forms = r#"a size like "512MiB" or "20 GB", or "unlimited""#;
    spelled(deserializer, forms, |text| or_unlimited(text, parse_size))
}

pub fn count_quota<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    spelled(deserializer, r#"a count like 8, or "unlimited""#, |text| {
        or_unlimited(text, |text| text.parse().ok())
    })
}

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let forms = r#"a duration like "500ms", "30s" or "1h 30min""#;
    spelled(deserializer, forms, parse_duration)
}

pub fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let forms = r#"a duration above zero, like "500ms", "30s" or "1h 30min""#;
    spelled(deserializer, forms, parse_period)
}

pub fn period_or_never<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    let forms = r#"a duration above zero, like "30s" or "1h 30min", or "never""#;
    spelled(deserializer, forms, |text| match text {
        "never" => Some(None),
        _ => parse_period(text).map(Some),
    })
}

const ADDRESS_FORMS: &str = "an address like 127.0.0.1:7400 or [::]:7400";

/// Takes the first address of a host name.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    address.ok_or_else(|| format!("`{text}` is not {ADDRESS_FORMS}"))
}

pub fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    spelled(deserializer, ADDRESS_FORMS, |text| parse_address(text).ok())
}

/// A browser's origin, as its `Origin` header spells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin(String);

impl Origin {
    pub fn matches(&self, header: &[u8]) -> bool {
        self.0.as_bytes().eq_ignore_ascii_case(header)
    }
}

impl<'de> Deserialize<'de> for Origin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let forms = r#"an origin like "https://app.example.com", without a path or wildcard"#;
        spelled(deserializer, forms, |text| {
            let text = text.to_lowercase();
            let (scheme, host) = text.trim_end_matches('/').split_once("://")?;
            // Browsers leave the default port out.
            let default_port = if scheme == "https" { ":443" } else { ":80" };
            let host = host.strip_suffix(default_port).unwrap_or(host);
            let is_host = !host.is_empty() && !host.contains(['/', '*', ' ']);
            is_host.then(|| Self(format!("{scheme}://{host}")))
        })
    }
}

/// A tenant's name. It is safe as it stands in a file name, a log line or a metric's label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Tenant(String);

impl Tenant {
    /// The one tenant of a gateway without tokens. No token can have this name.
    pub(crate) fn anonymous() -> Self {
        Self("anonymous".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Tenant {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if name == Self::anonymous().0 {
            Err(format!("`{name}` is kept for gateways without tokens"))
        } else if starts_well && name.len() <= 64 && name.chars().all(is_allowed) {
            Ok(Self(name.into()))
        } else {
            Err(
                "a tenant's name is up to 64 ASCII letters, digits and `._-@`, \
                 and starts with a letter or digit"
                    .into(),
            )
        }
    }
}

impl<'de> Deserialize<'de> for Tenant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(de::Error::custom)
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}
