//! A builder's settings, completed from the environment.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use crate::connect::Address;
use crate::error::{DriverError, ErrorKind, Result};
use crate::{ContextBuilder, SyncPolicy};

const DEFAULT_URL: &str = "ws://127.0.0.1:7400";

/// Stands for "no limit", and can still be added to an `Instant`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) struct Settings {
    pub gateways: Vec<Address>,
    pub token: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub connect_to: Option<String>,
    pub device: Option<usize>,
    pub name: Option<String>,
    pub sync: SyncPolicy,
    pub auto_graphs: bool,
    pub merge_steering: bool,
    pub pinpoint_faults: bool,
    pub spin: Option<bool>,
    pub connect_timeout: Duration,
    pub close_timeout: Duration,
}

impl Settings {
    pub fn resolve(builder: &ContextBuilder) -> Result<Self> {
        let usual_urls = variable("FARWARP_URL").unwrap_or_else(|| DEFAULT_URL.into());
        let urls = match &builder.urls[..] {
            [] => usual_urls.clone(),
            given => given.join(","),
        };
        let connect_to = variable("FARWARP_CONNECT_TO").filter(|_| trim(&urls) == usual_urls);
        let gateways = (urls.split(',').map(trim))
            .filter(|url| !url.is_empty())
            .map(Address::parse)
            .collect::<Result<Vec<_>>>()?;
        if gateways.is_empty() {
            return Err(wrong(format!(
                "the gateway's URL is empty; write it like {DEFAULT_URL}"
            )));
        }

        let token = (builder.token.clone())
            .or_else(|| variable("FARWARP_TOKEN"))
            .map(|token| trim(&token).to_owned())
            .filter(|token| !token.is_empty());
        if (token.iter().flat_map(|token| token.bytes())).any(|byte| !byte.is_ascii_graphic()) {
            return Err(wrong(
                "the token holds a space, a line break or a character that is not ASCII".into(),
            ));
        }

        let pinpoint_faults =
            switch(builder.pinpoint_faults, "FARWARP_PINPOINT_FAULTS")?.unwrap_or(false);
        let limit = |given: Option<Duration>, seconds| {
            given.map_or(Duration::from_secs(seconds), |t| t.min(LONGEST_TIMEOUT))
        };
        Ok(Self {
            gateways,
            token,
            ca_file: builder.ca_file.clone().or_else(|| {
                let path = env::var_os("FARWARP_CA_FILE").filter(|path| !path.is_empty());
                path.map(PathBuf::from)
            }),
            connect_to: builder.connect_to.clone().or(connect_to),
            device: builder.device,
            name: builder.name.clone(),
            sync: builder.sync.map_or_else(sync_policy, Ok)?,
            auto_graphs: switch(builder.auto_graphs, "FARWARP_AUTO_GRAPHS")?.unwrap_or(true),
            merge_steering: switch(builder.merge_steering, "FARWARP_MERGE_STEERING")?
                .unwrap_or(true)
                && !pinpoint_faults,
            pinpoint_faults,
            spin: switch(builder.spin, "FARWARP_SPIN")?,
            connect_timeout: limit(builder.connect_timeout, 30),
            close_timeout: limit(builder.close_timeout, 60),
        })
    }
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?;
    Some(trim(&value.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
}

fn sync_policy() -> Result<SyncPolicy> {
    let Some(value) = variable("FARWARP_SYNC") else {
        return Ok(SyncPolicy::default());
    };
    match value.to_ascii_lowercase().as_str() {
        "strict" => Ok(SyncPolicy::Strict),
        "deferred" => Ok(SyncPolicy::Deferred),
        _ => Err(wrong(format!(
            "FARWARP_SYNC is {value:?}; it must be `strict` or `deferred`"
        ))),
    }
}

fn switch(given: Option<bool>, name: &str) -> Result<Option<bool>> {
    let (None, Some(value)) = (given, variable(name)) else {
        return Ok(given);
    };
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(Some(true)),
        "0" | "false" | "off" | "no" => Ok(Some(false)),
        _ => Err(wrong(format!("{name} is {value:?}; it must be 1 or 0"))),
    }
}

fn wrong(message: String) -> DriverError {
    DriverError::new(ErrorKind::Settings, message)
}
