use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::call::Call;
use crate::driver::CudaContext;
use crate::error::Result;
use crate::pending::Pending;
use crate::profile::Detail;
use crate::session::OutputHandler;

/// What `synchronize()` does on a stream, event or context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SyncPolicy {
    /// It returns when the work is done, which costs a round trip unless nothing is outstanding.
    #[default]
    Strict,
    /// It returns at once, and all later work on any stream still runs after it. Results are the
    /// same. Host timers around it measure nothing, and errors may arrive at a later call.
    Deferred,
}

impl fmt::Display for SyncPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Strict => "strict",
            Self::Deferred => "deferred",
        })
    }
}

/// The settings of a new session, from [`CudaContext::builder`].
///
/// A setting that is not given here comes from the environment variable that its method names.
///
/// ```
/// use farwarp::{SyncPolicy, driver::CudaContext};
/// # let gateway = farwarp_testkit::Gateway::start();
/// # let url = gateway.url();
///
/// let gpu = CudaContext::builder().url(url).sync(SyncPolicy::Deferred).connect()?;
/// gpu.default_stream().alloc_zeros::<f32>(1000)?;
/// gpu.synchronize()?;
/// assert_eq!(gpu.counters().round_trips(), 0);
/// # Ok::<(), farwarp::driver::DriverError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ContextBuilder {
    pub(crate) urls: Vec<String>,
    pub(crate) token: Option<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) connect_to: Option<String>,
    pub(crate) device: Option<usize>,
    pub(crate) name: Option<String>,
    pub(crate) sync: Option<SyncPolicy>,
    pub(crate) auto_graphs: Option<bool>,
    pub(crate) merge_steering: Option<bool>,
    pub(crate) pinpoint_faults: Option<bool>,
    pub(crate) spin: Option<bool>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) close_timeout: Option<Duration>,
    pub(crate) profile: Option<Detail>,
    pub(crate) on_output: Option<OutputHandler>,
}

impl ContextBuilder {
    /// Adds a gateway, as `ws://HOST:PORT` or `wss://HOST:PORT`, or several with commas between
    /// them. The first that has room takes the session.
    ///
    /// `FARWARP_URL`; by default `ws://127.0.0.1:7400`.
    pub fn url(mut self, url: impl AsRef<str>) -> Self {
        self.urls.push(url.as_ref().into());
        self
    }

    /// The bearer token. Space around it does not count. `FARWARP_TOKEN`.
    pub fn token(mut self, token: impl AsRef<str>) -> Self {
        self.token = Some(token.as_ref().into());
        self
    }

    /// Trusts the certificates in this PEM file in place of the system's. `FARWARP_CA_FILE`.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Dials this `HOST:PORT`, such as a tunnel's, while TLS still checks the name in the URL.
    ///
    /// `FARWARP_CONNECT_TO`, which counts only for the URL that `FARWARP_URL` names.
    pub fn connect_to(mut self, address: impl fmt::Display) -> Self {
        self.connect_to = Some(address.to_string());
        self
    }

    /// Asks for this GPU of the gateway's, in place of the least loaded.
    pub fn device(mut self, ordinal: usize) -> Self {
        self.device = Some(ordinal);
        self
    }

    /// A label that the gateway's operator sees beside the session.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// What `synchronize()` does. `FARWARP_SYNC`, `strict` or `deferred`; by default strict.
    pub fn sync(mut self, policy: SyncPolicy) -> Self {
        self.sync = Some(policy);
        self
    }

    /// Whether the gateway replays repeating launches as graphs. `FARWARP_AUTO_GRAPHS`; on by
    /// default.
    pub fn auto_graphs(mut self, on: bool) -> Self {
        self.auto_graphs = Some(on);
        self
    }

    /// Whether adjacent [steering](crate::steering) calls become one launch.
    /// `FARWARP_MERGE_STEERING`; on by default.
    pub fn merge_steering(mut self, on: bool) -> Self {
        self.merge_steering = Some(on);
        self
    }

    /// Makes the gateway finish each launch before it starts the next, so that a fault names
    /// exactly one. That is slow, and nothing is merged. `FARWARP_PINPOINT_FAULTS`; off by default.
    pub fn pinpoint_faults(mut self, on: bool) -> Self {
        self.pinpoint_faults = Some(on);
        self
    }

    /// Whether a wait on a link under 1 ms polls for a few milliseconds before it sleeps, which
    /// trades two cores for quicker answers. `FARWARP_SPIN`; by default the number of cores decides.
    pub fn spin(mut self, on: bool) -> Self {
        self.spin = Some(on);
        self
    }

    /// How long each gateway gets to open the session. 30 seconds by default.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.connect_timeout = Some(limit);
        self
    }

    /// How long closing, or dropping the last handle, waits for queued work. 60 seconds by default.
    pub fn close_timeout(mut self, limit: Duration) -> Self {
        self.close_timeout = Some(limit);
        self
    }

    /// Records the session's waits, for [`CudaContext::take_profile`].
    pub fn profile(mut self, detail: Detail) -> Self {
        self.profile = Some(detail);
        self
    }

    /// Takes the text of device `printf` and `assert`, which otherwise goes to standard output.
    ///
    /// The handler runs on the session's own thread, before any wait for that work returns. It
    /// should be quick, and a wait inside it fails.
    pub fn on_output(mut self, handler: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        self.on_output = Some(Arc::new(handler));
        self
    }

    /// Opens a session. **Waits** two round trips, or three with TLS.
    #[track_caller]
    pub fn connect(&self) -> Result<Arc<CudaContext>> {
        CudaContext::open(self, Call::here(&"connect"))
    }

    /// Opens a session in the background. Does not wait.
    #[track_caller]
    pub fn connect_async(&self) -> Result<Pending<Arc<CudaContext>>> {
        let (builder, call) = (self.clone(), Call::here(&"connect"));
        Pending::spawn(call, move || CudaContext::open(&builder, call))
    }
}

impl fmt::Debug for ContextBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextBuilder")
            .field("urls", &self.urls)
            .field("token", &self.token.as_ref().map(|_| "<hidden>"))
            .field("device", &self.device)
            .field("sync", &self.sync)
            .finish_non_exhaustive()
    }
}
