use std::fmt;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use farwarp_protocol::command::{QueryLimit, QueryMemory, SetLimit};
use parking_lot::Mutex;

use super::LaunchLimits;
use super::sys::{CUdevice_attribute, CUlimit, CUuuid};
use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};
use crate::pending::Pending;
use crate::profile::{Profile, WaitKind};
use crate::queue::Queue;
use crate::session::{Goal, Part, Session, Ticket};
use crate::{ContextBuilder, Counters, SessionInfo, SyncPolicy};

/// The sessions of [`CudaContext::new`], each under the ordinal asked for.
static PRIMARY: Mutex<Vec<(usize, Weak<CudaContext>)>> = Mutex::new(Vec::new());

/// A session with one GPU of a gateway.
///
/// Every other handle keeps it alive. Dropping the last one closes it as [`close`](Self::close)
/// does, and prints any error that nobody collected on standard error.
pub struct CudaContext {
    pub(crate) session: Arc<Session>,
    pub(crate) launch_limits: LaunchLimits,
    /// `None` in a stand-in, which does not own the session.
    thread: Option<JoinHandle<()>>,
    this: Weak<Self>,
}

impl CudaContext {
    /// The process's shared session with that GPU of the gateway at `FARWARP_URL`.
    ///
    /// **Waits** to connect unless that session is open already. Once it has ended, the next call
    /// opens another. The other settings come from the environment: see [`ContextBuilder`].
    #[track_caller]
    pub fn new(ordinal: usize) -> Result<Arc<Self>> {
        let mut primary = PRIMARY.lock();
        let known = primary.iter().position(|(known, _)| *known == ordinal);
        let context = (known.and_then(|at| primary.swap_remove(at).1.upgrade()))
            .filter(|context| context.session.is_open());
        let context = match context {
            Some(context) => context,
            None => Self::open(&Self::builder().device(ordinal), Call::here(&"new"))?,
        };
        primary.push((ordinal, Arc::downgrade(&context)));
        Ok(context)
    }

    /// Opens a session of its own on the gateway at `url`. **Waits** two round trips, or three
    /// with TLS. The other settings come from the environment: see [`ContextBuilder`].
    #[track_caller]
    pub fn connect(url: impl AsRef<str>) -> Result<Arc<Self>> {
        Self::builder().url(url).connect()
    }

    /// Settings for a new session. Local.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// How many GPUs the gateway at `FARWARP_URL` serves. **Waits** for a short session of its own,
    /// unless one from [`new`](Self::new) is open.
    #[track_caller]
    pub fn device_count() -> Result<i32> {
        let open = PRIMARY.lock().iter().find_map(|(_, weak)| weak.upgrade());
        let context = match open {
            Some(context) => context,
            None => Self::builder().connect()?,
        };
        Ok(context.session_info().device_count() as i32)
    }

    pub(crate) fn open(builder: &ContextBuilder, call: Call) -> Result<Arc<Self>> {
        let (session, thread) = Session::open(builder, call).map_err(|error| error.during(call))?;
        Ok(Self::of(session, Some(thread)))
    }

    fn of(session: Arc<Session>, thread: Option<JoinHandle<()>>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            launch_limits: LaunchLimits::of(&session.info.greeting.device),
            session,
            thread,
        })
    }

    /// Facts about the gateway and the session. Local.
    pub fn session_info(&self) -> &SessionInfo {
        &self.session.info
    }

    /// The GPU's number on its gateway. Local.
    pub fn ordinal(&self) -> usize {
        self.session.info.greeting.device.ordinal as usize
    }

    /// The device's name. Local.
    pub fn name(&self) -> Result<String> {
        Ok(self.session.info.greeting.device.name.clone())
    }

    /// The device's unique id. Local.
    pub fn uuid(&self) -> Result<CUuuid> {
        let bytes = self.session.info.greeting.device.uuid.map(|byte| byte as _);
        Ok(CUuuid { bytes })
    }

    /// The device's whole memory in bytes, whatever this session's share of it. Local.
    pub fn total_mem(&self) -> Result<usize> {
        Ok(saturate(self.session.info.greeting.device.total_memory))
    }

    /// The major and minor compute capability. Local.
    #[track_caller]
    pub fn compute_capability(&self) -> Result<(i32, i32)> {
        Ok((
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// A fact about the device. Local.
    #[track_caller]
    pub fn attribute(&self, attrib: CUdevice_attribute) -> Result<i32> {
        let call = Call::here(&"attribute");
        (self.session.info.greeting.device.attribute(attrib as u32)).ok_or_else(|| {
            call.error(
                ErrorKind::Unsupported,
                format!("the device has no {attrib:?}"),
            )
        })
    }

    /// The free and total bytes, as far as this session may use them. **Waits**.
    #[track_caller]
    pub fn mem_get_info(&self) -> Result<(usize, usize)> {
        self.mem_get_info_async()?.block()
    }

    /// Asks for the free and total bytes. Queues.
    #[track_caller]
    pub fn mem_get_info_async(&self) -> Result<Pending<(usize, usize)>> {
        let call = Call::here(&"mem_get_info");
        let ticket = self.query(call, |site| QueryMemory { site })?;
        Ok(Pending::new(ticket, 0, |ticket, _| {
            Ok(ticket.value()?.map(saturate).into())
        }))
    }

    /// Gives the gateway back the memory that the session keeps for reuse. Queues.
    ///
    /// That is at most 1 GiB, and a session that is idle for a few seconds gives it back by itself.
    #[track_caller]
    pub fn trim_memory(&self) -> Result<()> {
        self.session
            .begin(Call::here(&"trim_memory"))?
            .trim_memory();
        Ok(())
    }

    /// A limit of the context. **Waits**.
    #[track_caller]
    pub fn get_limit(&self, limit: CUlimit) -> Result<usize> {
        self.get_limit_async(limit)?.block()
    }

    /// Asks for a limit of the context. Queues.
    #[track_caller]
    pub fn get_limit_async(&self, limit: CUlimit) -> Result<Pending<usize>> {
        let limit = limit as u32;
        let ticket = self.query(Call::here(&"get_limit"), |site| QueryLimit { site, limit })?;
        Ok(Pending::new(ticket, 0, |ticket, _| {
            Ok(saturate(ticket.value()?[0]))
        }))
    }

    /// Sets a limit of the context. Queues.
    #[track_caller]
    pub fn set_limit(&self, limit: CUlimit, value: usize) -> Result<()> {
        let call = Call::here(&"set_limit");
        let mut queue = self.session.begin(call)?;
        let set = SetLimit {
            site: queue.site(call),
            limit: limit as u32,
            value: value as u64,
        };
        queue.push_fallible(&set, &[]);
        Ok(())
    }

    /// Under strict sync, **waits** for all work on every stream; with none outstanding it is free.
    /// Under deferred sync it is local, and all later work runs after all earlier work.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        if !self.defers_sync() {
            return self.synchronize_async()?.block();
        }
        let call = Call::here(&"synchronize");
        let mut queue = self.session.begin(call)?;
        for stream in queue.all_streams() {
            queue.forbid_capture(call, stream, "be synchronized with its context")?;
            let now = queue.now(stream);
            queue.add_barrier(now);
        }
        self.session.check()
    }

    /// A handle that is ready once all work so far has really finished, under either sync policy.
    /// Queues, and orders nothing.
    #[track_caller]
    pub fn synchronize_async(&self) -> Result<Pending<()>> {
        let call = Call::here(&"synchronize");
        let ticket = self.ticket(call, WaitKind::Sync, |queue| {
            for stream in queue.all_streams() {
                queue.forbid_capture(call, stream, "be synchronized with its context")?;
            }
            Ok(queue.completion(queue.all_streams()))
        });
        ticket.map(Pending::done)
    }

    /// Returns the error that a wait would, if one is known already. Local.
    pub fn check_err(&self) -> Result<()> {
        self.session.check()
    }

    /// Ends the failed state, and returns the error that began it, if any. **Waits**.
    ///
    /// From a failed command until this call, the gateway skips all device work and every wait
    /// fails. Buffers keep what they held when the command failed. A fault cannot be cleared.
    #[track_caller]
    pub fn clear_error(&self) -> Result<Option<DriverError>> {
        self.clear_error_async()?.block()
    }

    /// Ends the failed state for the work that follows. Queues.
    #[track_caller]
    pub fn clear_error_async(&self) -> Result<Pending<Option<DriverError>>> {
        let call = Call::here(&"clear_error");
        let ticket = self.ticket(call, WaitKind::Query, |queue| Ok(queue.clear_error(call)))?;
        Ok(Pending::new(ticket, 0, |ticket, _| {
            let mut cleared = None;
            ticket.collect(|part| {
                if let Part::Cleared(error) = part {
                    cleared = error;
                }
                Ok(())
            })?;
            Ok(cleared)
        }))
    }

    /// Sends what is queued, **waits** for it within the builder's time limit, and ends the
    /// session. Returns any error that was not cleared. Later calls on any handle fail.
    #[track_caller]
    pub fn close(&self) -> Result<()> {
        self.close_async().block()
    }

    /// Starts to close the session. Does not wait.
    #[track_caller]
    pub fn close_async(&self) -> Pending<()> {
        let goal = self.session.close();
        Pending::done(Ticket::new(
            self.shared(),
            Call::here(&"close"),
            WaitKind::Close,
            goal,
        ))
    }

    /// What the session has done so far. Local.
    pub fn counters(&self) -> Counters {
        self.session.counters()
    }

    /// The waits since the last call, if [profiling](crate::profile) is on. Local.
    pub fn take_profile(&self) -> Option<Profile> {
        let shared = &self.session.shared;
        shared.profile_clock();
        shared.recorder.as_ref().map(|recorder| recorder.take())
    }

    /// Does nothing, since every handle works on any thread. Local.
    pub fn bind_to_thread(&self) -> Result<()> {
        Ok(())
    }

    /// Does nothing. cudarc needs it for capture and speed; here the ordering of buffers across
    /// streams works with capture and costs nothing on one stream. Local.
    pub fn disable_event_tracking(&self) {}

    /// For the methods that cudarc gives a plain `&self`, and that make a handle.
    fn shared(&self) -> Arc<Self> {
        // A context that was moved out of its `Arc` gets a stand-in.
        (self.this.upgrade()).unwrap_or_else(|| Self::of(self.session.clone(), None))
    }

    pub(super) fn defers_sync(&self) -> bool {
        self.session.info.sync == SyncPolicy::Deferred
    }

    /// Queues something to wait for.
    pub(crate) fn ticket(
        &self,
        call: Call,
        kind: WaitKind,
        ask: impl FnOnce(&mut Queue) -> Result<Goal>,
    ) -> Result<Ticket> {
        let goal = ask(&mut *self.session.begin(call)?)?;
        Ok(Ticket::new(self.shared(), call, kind, goal))
    }

    pub(super) fn query<T: farwarp_protocol::record::Kind>(
        &self,
        call: Call,
        request: impl FnOnce(farwarp_protocol::Site) -> T,
    ) -> Result<Ticket> {
        self.ticket(call, WaitKind::Query, |queue| {
            Ok(queue.request(call, request))
        })
    }
}

pub(super) fn saturate(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

impl PartialEq for CudaContext {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for CudaContext {}

// A panic in the program cannot interrupt the SDK while it changes the session.
impl std::panic::UnwindSafe for CudaContext {}
impl std::panic::RefUnwindSafe for CudaContext {}

impl fmt::Debug for CudaContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = &self.session.info;
        f.debug_struct("CudaContext")
            .field("url", &info.url)
            .field("session", &info.id())
            .field("device", &info.greeting.device.name)
            .finish_non_exhaustive()
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take()
            && self.session.close_unattended()
        {
            _ = thread.join();
        }
    }
}
