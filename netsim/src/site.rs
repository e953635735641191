//! Starts or reaches a gateway, and puts the link in front of it.

use std::net::{IpAddr, ToSocketAddrs};
use std::process::Command;

use anyhow::{Context, Result, bail};
use farwarp::ContextBuilder;
use farwarp::driver::CudaContext;
use farwarp_gateway::{Config, DeviceKind};
use farwarp_netsim::link::{Link, LinkConfig};
use farwarp_netsim::terminal::plain;
use parking_lot::Mutex;

/// The flags that choose a gateway.
#[derive(Clone, clap::Args)]
pub struct SiteArgs {
    /// The device of the gateway that netsim starts [default: auto]
    #[arg(
        long,
        value_name = "KIND",
        ignore_case = true,
        conflicts_with = "gateway"
    )]
    device: Option<DeviceKind>,
    /// Use this running gateway instead; the link adds to the real path. Reads FARWARP_TOKEN and
    /// FARWARP_CA_FILE
    #[arg(long, value_name = "URL")]
    gateway: Option<String>,
}

impl SiteArgs {
    /// Keeps no worker warm, since starting one would disturb a measurement on the same device.
    pub fn open(&self) -> Result<Gateway> {
        self.open_with(0)
    }

    /// Connecting costs what it does on a gateway that a team runs.
    pub fn open_warm(&self) -> Result<Gateway> {
        self.open_with(1)
    }

    fn open_with(&self, warm_workers: u8) -> Result<Gateway> {
        if let Some(url) = &self.gateway {
            return Gateway::reach(url.trim());
        }
        let mut config = Config::embedded(self.device.unwrap_or_default());
        config.workers.warm = warm_workers;
        let embedded = farwarp_gateway::Gateway::start(config)?;
        let devices = embedded.devices();
        Ok(Gateway {
            url: Url::parse(&embedded.url())?,
            why_this_device: Some(devices.reason.clone()),
            device_kind: Some(devices.kind),
            embedded: Mutex::new(Some(embedded)),
        })
    }
}

/// A gateway inside this process, or one that was already running.
pub struct Gateway {
    url: Url,
    why_this_device: Option<String>,
    device_kind: Option<DeviceKind>,
    embedded: Mutex<Option<farwarp_gateway::Gateway>>,
}

impl Gateway {
    fn reach(url: &str) -> Result<Self> {
        let url = Url::parse(url)?;
        // Behind the link, a client could not tell why its connections end.
        let reachable = url.address().to_socket_addrs().and_then(|addresses| {
            farwarp_netsim::link::dial(&addresses.collect::<Vec<_>>()).map(drop)
        });
        reachable.with_context(|| format!("cannot reach a gateway at {}", url.text))?;
        Ok(Self {
            url,
            why_this_device: None,
            device_kind: None,
            embedded: Mutex::default(),
        })
    }

    pub fn is_embedded(&self) -> bool {
        self.device_kind.is_some()
    }

    /// The embedded gateway's kind of device.
    pub fn device_kind(&self) -> Option<DeviceKind> {
        self.device_kind
    }

    /// Why the embedded gateway serves that kind.
    pub fn why_this_device(&self) -> Option<&str> {
        self.why_this_device.as_deref()
    }

    /// Ends the embedded gateway's sessions, and returns when its workers are gone.
    pub fn stop(&self) {
        *self.embedded.lock() = None;
    }

    /// A way to the gateway through the link, or straight there if the link would change nothing.
    pub fn route(&self, config: &LinkConfig) -> Result<Route> {
        self.route_with(config, false)
    }

    /// With `record`, the link keeps its activity.
    pub fn route_with(&self, config: &LinkConfig, record: bool) -> Result<Route> {
        let mut route = Route {
            url: self.url.text.clone(),
            connect_to: None,
            link: None,
        };
        if !config.is_direct() {
            let link = Link::builder(config.clone()).record(record);
            let link = route.link.insert(link.start(self.url.address())?);
            if self.url.needs_its_name() {
                route.connect_to = Some(link.local_addr().to_string());
            } else {
                route.url = format!("ws://{}{}", link.local_addr(), self.url.path);
            }
        }
        Ok(route)
    }
}

/// How clients get to a gateway. Dropping it stops its link.
pub struct Route {
    url: String,
    connect_to: Option<String>,
    link: Option<Link>,
}

impl Route {
    pub fn link(&self) -> Option<&Link> {
        self.link.as_ref()
    }

    /// Settings for a session that takes this route.
    pub fn builder(&self) -> ContextBuilder {
        let builder = CudaContext::builder().url(&self.url);
        match &self.connect_to {
            Some(address) => builder.connect_to(address),
            None => builder,
        }
    }

    /// Makes the sessions of another program take this route.
    pub fn direct(&self, program: &mut Command) {
        program.env("FARWARP_URL", &self.url);
        match &self.connect_to {
            Some(address) => program.env("FARWARP_CONNECT_TO", address),
            None => program.env_remove("FARWARP_CONNECT_TO"),
        };
    }
}

#[derive(Debug)]
struct Url {
    text: String,
    is_secure: bool,
    host: String,
    port: u16,
    path: String,
}

impl Url {
    fn parse(text: &str) -> Result<Self> {
        if text.contains('@') {
            // Not quoted, since it may hold a secret.
            bail!("the gateway's URL holds a user name; a token goes in FARWARP_TOKEN");
        }
        let parse = || {
            let uri: http::Uri = text.parse().ok()?;
            let (is_secure, usual_port) = match &*uri.scheme_str()?.to_ascii_lowercase() {
                "ws" => (false, 80),
                "wss" => (true, 443),
                _ => return None,
            };
            let host = uri.host().filter(|host| !host.is_empty())?;
            let has_port = uri.authority()?.as_str() != host;
            Some(Self {
                text: text.into(),
                is_secure,
                host: host.into(),
                port: if has_port {
                    uri.port_u16()?
                } else {
                    usual_port
                },
                path: uri.path_and_query()?.to_string(),
            })
        };
        parse().filter(|_| !text.contains(',')).with_context(|| {
            let form = "write it like ws://127.0.0.1:7400 or wss://HOST:PORT";
            format!("`{}` is not one gateway's URL; {form}", plain(text))
        })
    }

    fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// TLS checks the name, and a reverse proxy may choose by it.
    fn needs_its_name(&self) -> bool {
        let is_address = self.host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        self.is_secure || !(is_address || self.host == "localhost")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_give_an_address_and_say_whether_the_name_matters() {
        for (text, address, needs_its_name) in [
            ("ws://127.0.0.1:7400", "127.0.0.1:7400", false),
            ("ws://[::1]:9/a?b", "[::1]:9", false),
            ("ws://gpu.example", "gpu.example:80", true),
            ("WSS://localhost/", "localhost:443", true),
        ] {
            let url = Url::parse(text).unwrap();
            assert_eq!(
                (&*url.address(), url.needs_its_name()),
                (address, needs_its_name)
            );
        }
        for text in [
            "localhost:7400",
            "http://a",
            "ws://a:70000",
            "ws://a/,ws://b",
        ] {
            assert!(
                Url::parse(text)
                    .unwrap_err()
                    .to_string()
                    .contains("wss://HOST:PORT")
            );
        }
    }
}
