//! The tables of the config file, with their defaults. `docs/gateway.md` describes each key.

use std::num::{NonZeroU8, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::values;
use crate::session::Settings;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub sessions: NonZeroUsize,
    pub pending_connections: NonZeroUsize,
    #[serde(deserialize_with = "values::module_size")]
    pub module_size: u64,
    #[serde(deserialize_with = "values::window")]
    pub window: u64,
}

impl Default for Limits {
    fn default() -> Self {
        let session = Settings::default();
        Self {
            sessions: const { NonZeroUsize::new(64).unwrap() },
            pending_connections: const { NonZeroUsize::new(256).unwrap() },
            module_size: session.module_bytes,
            window: session.window_bytes,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(deserialize_with = "values::period")]
    pub handshake: Duration,
    #[serde(deserialize_with = "values::period")]
    pub heartbeat: Duration,
    #[serde(deserialize_with = "values::period")]
    pub grace: Duration,
    #[serde(deserialize_with = "values::period_or_never")]
    pub idle: Option<Duration>,
    #[serde(deserialize_with = "values::period_or_never")]
    pub stall: Option<Duration>,
    #[serde(deserialize_with = "values::duration")]
    pub drain: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let session = Settings::default();
        Self {
            handshake: Duration::from_secs(10),
            heartbeat: session.heartbeat,
            grace: session.grace,
            idle: Some(Duration::from_secs(3600)),
            stall: Some(Duration::from_secs(120)),
            drain: Duration::from_secs(30),
        }
    }
}

/// `[quota]`, or one tenant's exceptions to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuotaTable {
    #[serde(deserialize_with = "values::count_quota")]
    pub sessions: Option<u64>,
    #[serde(deserialize_with = "values::size_quota")]
    pub gpu_memory: Option<u64>,
    #[serde(deserialize_with = "values::size_quota")]
    pub host_memory: Option<u64>,
    #[serde(deserialize_with = "values::count_quota")]
    pub handles: Option<u64>,
    #[serde(deserialize_with = "values::count_quota")]
    pub graph_nodes: Option<u64>,
    #[serde(deserialize_with = "values::size_quota")]
    pub cache: Option<u64>,
}

/// What one tenant may hold across its sessions. `u64::MAX` is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub sessions: u64,
    pub gpu_memory: u64,
    pub host_memory: u64,
    pub handles: u64,
    pub graph_nodes: u64,
    pub cache: u64,
}

impl Quota {
    pub const DEFAULT: Self = Self {
        sessions: u64::MAX,
        gpu_memory: u64::MAX,
        host_memory: 16 << 30,
        handles: 1_000_000,
        graph_nodes: 1_000_000,
        cache: 4 << 30,
    };

    pub(super) fn with(self, table: &QuotaTable) -> Self {
        Self {
            sessions: table.sessions.unwrap_or(self.sessions),
            gpu_memory: table.gpu_memory.unwrap_or(self.gpu_memory),
            host_memory: table.host_memory.unwrap_or(self.host_memory),
            handles: table.handles.unwrap_or(self.handles),
            graph_nodes: table.graph_nodes.unwrap_or(self.graph_nodes),
            cache: table.cache.unwrap_or(self.cache),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AutoGraphs {
    pub enabled: bool,
    pub nodes: usize,
}

impl Default for AutoGraphs {
    fn default() -> Self {
        Self {
            enabled: true,
            nodes: Settings::default().auto_graph_nodes,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workers {
    pub warm: u8,
    pub spin: Option<bool>,
    pub confine: bool,
    pub read_paths: Vec<PathBuf>,
    pub write_paths: Vec<PathBuf>,
    pub environment: Vec<String>,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            warm: 1,
            spin: None,
            confine: true,
            read_paths: Vec::new(),
            write_paths: Vec::new(),
            environment: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compiler {
    pub enabled: bool,
    pub library: Option<PathBuf>,
    pub include_paths: Option<Vec<PathBuf>>,
    #[serde(deserialize_with = "values::period")]
    pub timeout: Duration,
    #[serde(deserialize_with = "values::compiler_memory")]
    pub memory: u64,
}

impl Default for Compiler {
    fn default() -> Self {
        Self {
            enabled: true,
            library: None,
            include_paths: None,
            timeout: Duration::from_secs(60),
            memory: 4 << 30,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub enabled: bool,
    pub directory: Option<PathBuf>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            enabled: true,
            directory: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cpu {
    pub devices: NonZeroU8,
    pub seed: Option<u64>,
}

impl Default for Cpu {
    fn default() -> Self {
        Self {
            devices: NonZeroU8::MIN,
            seed: None,
        }
    }
}
