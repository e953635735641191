//! Workers that have opened their device and wait for a session.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::devices::Devices;
use super::policy::Policy;
use super::process::Worker;
use crate::config::DeviceKind;
use crate::confine::paths::worker_plan;
use crate::worker::message::Setup;

type Starting = JoinHandle<Result<Worker, String>>;

pub struct Pool {
    /// By ordinal.
    setups: Vec<Setup>,
    inherit: Arc<[String]>,
    /// By ordinal. Empty once the pool is closed.
    warm: Mutex<Vec<VecDeque<Starting>>>,
    /// Has a receiver for each worker that is not ready yet.
    starting: watch::Sender<()>,
}

impl Pool {
    /// Opens every device once, so that one which cannot serve stops the gateway from starting.
    pub async fn open(policy: &Policy, devices: &mut Devices) -> Result<Self> {
        let config = &policy.config;
        let is_cuda = devices.kind == DeviceKind::Cuda;
        let confinement = policy
            .confinement()
            .map(|()| worker_plan(is_cuda, &config.workers, policy.secrets()))
            .inspect_err(|why| tracing::warn!(why, "workers run unconfined"))
            .ok();
        let setups = (0..devices.names.len() as u32).map(|ordinal| Setup {
            device: devices.choice(ordinal, config),
            confinement: confinement.clone(),
            diagnose: false,
        });
        let mut pool = Self {
            setups: setups.collect(),
            inherit: config.workers.environment.clone().into(),
            warm: Mutex::default(),
            starting: watch::Sender::new(()),
        };
        let firsts: Vec<Starting> = pool.setups.iter().map(|setup| pool.start(setup)).collect();
        for (ordinal, first) in firsts.into_iter().enumerate() {
            let worker = match first.await? {
                Ok(worker) => worker,
                Err(why) => pool.recover(ordinal, why, policy).await?,
            };
            devices.names[ordinal] = worker.device_name.clone();
            let mut queue = VecDeque::new();
            if config.workers.warm > 0 {
                queue.push_back(tokio::spawn(async { Ok(worker) }));
                queue.extend((1..config.workers.warm).map(|_| pool.start(&pool.setups[ordinal])));
            }
            pool.warm.get_mut().push(queue);
        }
        Ok(pool)
    }

    /// Finds out what a confined worker was denied, and goes on unconfined where that is allowed.
    async fn recover(&mut self, ordinal: usize, why: String, policy: &Policy) -> Result<Worker> {
        let mut setup = self.setups[ordinal].clone();
        if setup.confinement.is_none() {
            bail!("cannot open device {ordinal}: {why}");
        }
        setup.diagnose = true;
        let why = self.start(&setup).await?.err().unwrap_or(why);
        setup.confinement = None;
        let worker = match self.start(&setup).await? {
            Ok(worker) => worker,
            Err(same) if why.starts_with(&same) => bail!("cannot open device {ordinal}: {same}"),
            Err(other) => bail!("cannot open device {ordinal}: {other}; and when confined: {why}"),
        };
        if policy.needs_confinement() {
            bail!("device {ordinal} opens only in an unconfined worker: {why}");
        }
        tracing::warn!(device = ordinal, why, "workers run unconfined");
        self.setups[ordinal].confinement = None;
        Ok(worker)
    }

    fn start(&self, setup: &Setup) -> Starting {
        let (setup, inherit) = (setup.clone(), self.inherit.clone());
        let counted = self.starting.subscribe();
        tokio::spawn(async move {
            let _counted = counted;
            Worker::start(&setup, &inherit).await
        })
    }

    /// Takes a warm worker and starts its replacement, or starts one and waits.
    pub async fn take(&self, ordinal: usize) -> Result<Worker, String> {
        let setup = &self.setups[ordinal];
        let warm = self.warm.lock().get_mut(ordinal).and_then(|queue| {
            let first = queue.pop_front()?;
            queue.push_back(self.start(setup));
            Some(first)
        });
        // It may have failed or died long ago, for a reason that has passed.
        if let Some(warm) = warm
            && let Ok(Ok(mut worker)) = warm.await
            && worker.is_running()
        {
            return Ok(worker);
        }
        let fresh = self.start(setup).await;
        fresh.map_err(|error| error.to_string())?
    }

    /// Waits until no worker is starting.
    pub async fn settle(&self) {
        self.starting.closed().await;
    }

    /// Ends the warm workers, so that a draining gateway holds no more of the card than it needs.
    pub fn close(&self) {
        let warm = std::mem::take(&mut *self.warm.lock());
        warm.iter().flatten().for_each(Starting::abort);
        tokio::task::spawn_blocking(|| drop(warm));
    }

    pub fn is_confined(&self) -> bool {
        self.setups.iter().all(|setup| setup.confinement.is_some())
    }
}
