//! The process that listens. It does TLS, tokens and quotas, and gives each session to a worker.
//! It never loads CUDA.

pub mod admin;
mod calls;
mod devices;
mod door;
mod http;
mod keeper;
mod ledger;
mod metrics;
mod policy;
mod pool;
mod process;
mod pump;
mod totals;
mod upgrade;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use farwarp_protocol::Code;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};

pub use self::devices::Devices;
use self::keeper::Command;
use self::ledger::Ledger;
pub use self::policy::Policy;
use self::pool::Pool;
use crate::cache::Cache;
use crate::compiler::Compiler;
use crate::config::{Config, Tenant};
use crate::session::Ending;
use crate::tokens::without_tokens;

/// How long a list or a scrape waits for workers' fresh figures before it uses their last.
const REFRESH_LIMIT: Duration = Duration::from_secs(1);

/// Gives the config at the start, and again at each reload.
pub type ConfigSource = Box<dyn Fn() -> Result<Config> + Send + Sync>;

pub struct Supervisor {
    pub address: SocketAddr,
    pub devices: Devices,
    pub pool: Pool,
    source: Mutex<ConfigSource>,
    /// Taken before the ledger where both are held.
    policy: RwLock<Arc<Policy>>,
    ledger: Mutex<Ledger>,
    /// Changes whenever a session stops counting or is gone.
    departures: watch::Sender<()>,
    pending: Arc<door::Pending>,
    compiler: Result<Compiler, String>,
    cache: Option<Cache>,
}

/// Dropping the runtime kills and reaps every helper process.
pub fn runtime() -> Result<Runtime> {
    // Only TLS keeps these threads busy.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        // Each session has one, and the ledger bounds the sessions.
        .max_blocking_threads(1 << 20)
        .thread_name("supervisor")
        .enable_all()
        .build();
    runtime.context("cannot start the gateway's threads")
}

impl Supervisor {
    /// Returns once a client could connect and find a warm worker.
    pub async fn start(source: ConfigSource) -> Result<Arc<Self>> {
        let policy = Policy::load(source()?)?;
        policy.check_exposure()?;
        let config = &policy.config;
        let listener = TcpListener::bind(config.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", config.listen))?;

        // Made before any worker, which can only be kept from a folder that exists.
        let cache = config.cache.enabled.then(|| Cache::open(&config.cache));
        let cache = match cache.transpose() {
            Err(error) if config.cache.directory.is_none() => {
                tracing::warn!(why = format!("{error:#}"), "the upload cache is off");
                None
            }
            other => other.context("cannot open the upload cache")?,
        };
        let compiler = Compiler::find(&config.compiler, &policy.secrets());
        match &compiler {
            Ok(compiler) => tracing::info!(library = %compiler.library().display(), "found NVRTC"),
            Err(why) => tracing::info!("{why}"),
        }
        let mut devices = Devices::choose(config)?;
        let pool = Pool::open(&policy, &mut devices).await?;
        let (kind, names) = (devices.kind_name(), devices.names.join(", "));
        tracing::info!(names, why = devices.reason, "serving the device `{kind}`");
        for doubt in policy.doubts() {
            tracing::warn!("{doubt}");
        }

        let supervisor = Arc::new(Self {
            address: listener.local_addr()?,
            devices,
            pool,
            source: Mutex::new(source),
            policy: RwLock::new(Arc::new(policy)),
            ledger: Mutex::default(),
            departures: watch::Sender::new(()),
            pending: Arc::default(),
            compiler,
            cache,
        });
        tokio::spawn(door::accept(supervisor.clone(), listener));
        Ok(supervisor)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }

    pub fn url(&self) -> String {
        let secure = if self.policy().tls.is_some() { "s" } else { "" };
        format!("ws{secure}://{}", self.address)
    }

    /// Reads the config, the tokens and the certificate again, and ends the sessions of revoked
    /// tokens. If any of them is wrong, nothing changes. Returns notes for the operator.
    pub fn reload(&self) -> Result<Vec<String>, String> {
        let source = self.source.lock();
        let mut fixed = Vec::new();
        let loaded = source().and_then(|mut config| {
            fixed = config.keep_fixed(&self.policy().config);
            Policy::load(config)
        });
        let policy = Arc::new(loaded.map_err(|error| {
            let why = without_tokens(&format!("{error:#}"));
            tracing::error!(why, "reload failed, and nothing has changed");
            why
        })?);
        *self.policy.write() = policy.clone();
        for entry in self.ledger.lock().sessions.values_mut() {
            if !policy.still_admits(&entry.client.identity) {
                entry.end(Ending::new(
                    Code::REVOKED,
                    "the session's token was revoked",
                ));
            }
        }
        let fixed = fixed
            .iter()
            .map(|key| format!("a change to `{key}` needs a restart"));
        let notes: Vec<String> = fixed.chain(policy.doubts()).collect();
        for note in &notes {
            tracing::warn!("{note}");
        }
        let tokens = policy.tokens.as_ref().map_or(0, |file| file.all.len());
        tracing::info!(tokens, "reloaded");
        Ok(notes)
    }

    /// Takes no more sessions, and returns when the last is gone. They can still resume.
    pub async fn drain(&self) {
        self.ledger.lock().is_draining = true;
        self.pool.close();
        self.wait_until(|ledger| ledger.sessions.is_empty()).await;
    }

    /// Ends every session, telling its client why.
    pub async fn stop(&self) {
        {
            let mut ledger = self.ledger.lock();
            ledger.is_draining = true;
            for entry in ledger.sessions.values_mut() {
                entry.end(Ending::new(Code::SHUTTING_DOWN, "the gateway shut down"));
            }
        }
        self.drain().await;
    }

    pub fn session_count(&self) -> usize {
        self.ledger.lock().counted().count()
    }

    /// False if there is no such session.
    fn end_session(&self, id: u64, ending: Ending) -> bool {
        let mut ledger = self.ledger.lock();
        let entry = ledger.sessions.get_mut(&id);
        entry.map(|entry| entry.end(ending)).is_some()
    }

    async fn wait_until(&self, condition: impl Fn(&Ledger) -> bool) {
        let mut departures = self.departures.subscribe();
        while !condition(&self.ledger.lock()) {
            let _ = departures.changed().await;
        }
    }

    /// Asks workers for their figures: all of them, or one tenant's.
    async fn refresh(&self, only: Option<&Tenant>) {
        let mut answers = Vec::new();
        for entry in self.ledger.lock().sessions.values() {
            if entry.pid.is_some() && only.is_none_or(|only| only == entry.tenant()) {
                let (reader, answer) = oneshot::channel();
                entry.send(Command::Refresh(reader));
                answers.push(answer);
            }
        }
        let deadline = tokio::time::Instant::now() + REFRESH_LIMIT;
        for answer in answers {
            let _ = tokio::time::timeout_at(deadline, answer).await;
        }
    }

    /// Returns how many have been refused for this reason.
    fn count_refusal(&self, code: Code) -> u64 {
        let mut ledger = self.ledger.lock();
        let count = ledger.refusals.entry(code.name()).or_default();
        *count += 1;
        *count
    }
}
