//! Which devices the gateway serves.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::config::{Config, DeviceKind};
use crate::device::cuda::{CONTEXT_BYTES, Gpu};
use crate::helper::{Helper, Role};
use crate::ipc;
use crate::session::DeviceChoice;

const PROBE_LIMIT: Duration = Duration::from_secs(60);

/// What a gateway chose to serve.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Devices {
    /// [`DeviceKind::Cuda`] or [`DeviceKind::Cpu`].
    pub kind: DeviceKind,
    /// One for each ordinal.
    pub names: Vec<String>,
    /// Why this kind: what was asked for, what was found, or why CUDA cannot be used.
    pub reason: String,
}

impl Devices {
    /// The CPU's devices get their names once a worker has opened them.
    pub(super) fn choose(config: &Config) -> Result<Self> {
        let cpu = |reason| Self {
            kind: DeviceKind::Cpu,
            names: vec![String::new(); config.cpu.devices.get().into()],
            reason,
        };
        if config.device == DeviceKind::Cpu {
            return Ok(cpu("it was asked for".into()));
        }
        match probe(&config.workers.environment) {
            Ok(gpus) => Ok(Self {
                kind: DeviceKind::Cuda,
                reason: match gpus.len() {
                    1 => "the driver lists a GPU".into(),
                    count => format!("the driver lists {count} GPUs"),
                },
                names: gpus.into_iter().map(|gpu| gpu.name).collect(),
            }),
            Err(why) if config.device == DeviceKind::Auto => Ok(cpu(why)),
            Err(why) => bail!("cannot serve the device `cuda`: {why}"),
        }
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            DeviceKind::Cuda => "cuda",
            _ => "cpu",
        }
    }

    pub(super) fn choice(&self, ordinal: u32, config: &Config) -> DeviceChoice {
        let seed = config.cpu.seed;
        match self.kind {
            DeviceKind::Cuda => DeviceChoice::Cuda { ordinal },
            _ => DeviceChoice::Cpu { ordinal, seed },
        }
    }

    /// The device memory that a worker takes before its session has asked for any.
    pub(super) fn context_bytes(&self) -> u64 {
        match self.kind {
            DeviceKind::Cuda => CONTEXT_BYTES,
            _ => 0,
        }
    }
}

/// Asks a child process, so that the supervisor never loads CUDA.
fn probe(inherit: &[String]) -> Result<Vec<Gpu>, String> {
    let (helper, socket) = Helper::spawn(Role::Probe, inherit, Stdio::null())
        .map_err(|error| format!("cannot start a process to look for GPUs: {error}"))?;
    let answer = socket
        .set_read_timeout(Some(PROBE_LIMIT))
        .and_then(|()| ipc::receive::<Result<Vec<Gpu>, String>>(&socket, 0));
    let fate = helper.finish();
    match answer {
        Ok((Ok(gpus), _)) if gpus.is_empty() => Err("the driver lists no GPU".into()),
        Ok((result, _)) => result,
        Err(_) => Err(format!("the driver gave no answer, and its process {fate}")),
    }
}
