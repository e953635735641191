//! The gateway's settings, and the TOML file that holds them.

mod sections;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::Deserialize;

pub use self::sections::*;
pub use self::values::{Origin, Tenant, parse_address};
use crate::text;

/// Which device to serve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// The GPUs if there are any, else the CPU.
    #[default]
    Auto,
    /// The GPUs. It is an error if there are none.
    Cuda,
    /// An interpreter that runs PTX on the CPU.
    Cpu,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    pub device: DeviceKind,
    pub token_file: Option<PathBuf>,
    pub admin_socket: Option<PathBuf>,
    pub allow_plaintext: bool,
    pub allow_unconfined: bool,
    pub allowed_origins: Vec<Origin>,
    pub tls: Option<Tls>,
    pub log: Log,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub quota: QuotaTable,
    pub tenants: BTreeMap<Tenant, QuotaTable>,
    pub auto_graphs: AutoGraphs,
    pub workers: Workers,
    pub compiler: Compiler,
    pub cache: Cache,
    pub cpu: Cpu,
    /// The file that this was read from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7400).into(),
            device: DeviceKind::default(),
            token_file: None,
            admin_socket: None,
            allow_plaintext: false,
            allow_unconfined: false,
            allowed_origins: Vec::new(),
            tls: None,
            log: Log::default(),
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            quota: QuotaTable::default(),
            tenants: BTreeMap::new(),
            auto_graphs: AutoGraphs::default(),
            workers: Workers::default(),
            compiler: Compiler::default(),
            cache: Cache::default(),
            cpu: Cpu::default(),
            path: None,
        }
    }
}

impl Config {
    /// For a gateway inside another program: a free port on loopback, and no time limit on work or
    /// idleness, since nobody else is waiting for the device.
    pub fn embedded(device: DeviceKind) -> Self {
        let mut config = Self::default();
        config.listen.set_port(0);
        config.device = device;
        config.timeouts.idle = None;
        config.timeouts.stall = None;
        config
    }

    /// Reads a config file. Relative paths in it start from the file's own folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let mut config: Self = toml::from_str(&text::read(&path)?)
            .map_err(|error| anyhow!("{}: {}", path.display(), error.to_string().trim_end()))?;
        let folder = path.parent().unwrap_or(Path::new("/"));
        for entry in config.paths_mut() {
            *entry = match (entry.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&entry),
            };
        }
        config.path = Some(path);
        Ok(config)
    }

    fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let tls = self.tls.iter_mut();
        tls.flat_map(|tls| [&mut tls.cert, &mut tls.key])
            .chain(&mut self.token_file)
            .chain(&mut self.admin_socket)
            .chain(&mut self.workers.read_paths)
            .chain(&mut self.workers.write_paths)
            .chain(&mut self.compiler.library)
            .chain(self.compiler.include_paths.iter_mut().flatten())
            .chain(&mut self.cache.directory)
    }

    pub fn quota_of(&self, tenant: &Tenant) -> Quota {
        let shared = Quota::DEFAULT.with(&self.quota);
        let own = self.tenants.get(tenant);
        own.map_or(shared, |table| shared.with(table))
    }

    /// Takes from `running` the settings that only a restart changes, and names those that differed.
    pub(crate) fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        macro_rules! keep {
            ($($key:ident),*) => {$(
                if self.$key != running.$key {
                    self.$key = running.$key.clone();
                    changed.push(stringify!($key));
                }
            )*};
        }
        // Workers that are already confined were told where the secrets lie.
        keep!(token_file, tls, cache);
        keep!(listen, device, admin_socket, log, workers, compiler, cpu);
        keep!(allow_plaintext, allow_unconfined);
        changed
    }
}
