use std::fmt;
use std::future::Future;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};
use crate::session::Ticket;

/// An answer on its way. Wait for it, poll it or `.await` it, on any runtime or none.
///
/// Any number can be in flight, and together they cost one round trip. Dropping one discards the
/// answer; the work behind it still runs.
///
/// ```
/// # let gateway = farwarp_testkit::Gateway::start();
/// # let gpu = farwarp::driver::CudaContext::connect(gateway.url())?;
/// let stream = gpu.default_stream();
/// let (a, b) = (stream.clone_htod(&[1, 2])?, stream.clone_htod(&[3, 4])?);
/// let (a, b) = (stream.clone_dtoh_async(&a)?, stream.clone_dtoh_async(&b)?);
/// assert_eq!([a.wait()?, b.wait()?], [[1, 2], [3, 4]]);
/// assert!(gpu.counters().round_trips() <= 1);
/// # Ok::<(), farwarp::driver::DriverError>(())
/// ```
#[must_use = "the answer is lost unless it is waited for"]
pub struct Pending<T>(State<T>);

enum State<T> {
    Remote(Ticket, Finish<T>, usize),
    Spawned(Arc<Slot<T>>),
    Taken,
}

/// Waits on the ticket and makes the value. The number is whatever else that takes.
pub(crate) type Finish<T> = fn(&mut Ticket, usize) -> Result<T>;

struct Slot<T> {
    content: Mutex<(Option<Result<T>>, Option<Waker>)>,
    filled: Condvar,
}

impl Pending<()> {
    pub(crate) fn done(ticket: Ticket) -> Self {
        Self::new(ticket, 0, |ticket, _| ticket.wait())
    }
}

impl<T> Pending<T> {
    pub(crate) fn new(ticket: Ticket, detail: usize, finish: Finish<T>) -> Self {
        Self(State::Remote(ticket, finish, detail))
    }

    pub(crate) fn spawn(
        call: Call,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Self>
    where
        T: Send + 'static,
    {
        let slot = Arc::new(Slot {
            content: Mutex::new((None, None)),
            filled: Condvar::new(),
        });
        let pending = Self(State::Spawned(slot.clone()));
        let spawned = std::thread::Builder::new().spawn(move || {
            let result = Some(work());
            let (_, waker) = std::mem::replace(&mut *slot.content.lock(), (result, None));
            slot.filled.notify_all();
            waker.into_iter().for_each(Waker::wake);
        });
        spawned.map_err(|error| call.error(ErrorKind::Io, error))?;
        Ok(pending)
    }

    /// The blocking form of the call that made this.
    pub(crate) fn block(self) -> Result<T> {
        match self.0 {
            State::Remote(ticket, finish, detail) => finish(&mut ticket.blocking(), detail),
            state => Self(state).take(),
        }
    }

    /// **Waits** for the answer, unless it is here already.
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        self.wait_from(Location::caller());
        self.take()
    }

    /// **Waits** for the answer, or gives `None` after `limit` and can be asked again.
    #[track_caller]
    pub fn wait_timeout(&mut self, limit: Duration) -> Result<Option<T>> {
        self.wait_from(Location::caller());
        let is_ready = self.wait_until(Instant::now().checked_add(limit));
        is_ready.then(|| self.take()).transpose()
    }

    /// Takes the answer if it is here. Does not wait.
    #[track_caller]
    pub fn try_wait(&mut self) -> Result<Option<T>> {
        self.is_ready().then(|| self.take()).transpose()
    }

    /// Whether the answer, or an error, is here. Does not wait.
    #[track_caller]
    pub fn is_ready(&self) -> bool {
        match &self.0 {
            State::Remote(ticket, ..) => {
                let is_ready = ticket.is_ready();
                if !is_ready {
                    ticket.context().session.profile_poll(Location::caller());
                }
                is_ready
            }
            State::Spawned(slot) => slot.content.lock().0.is_some(),
            State::Taken => true,
        }
    }

    /// The profile blames the line that waits, not the one that asked.
    fn wait_from(&mut self, location: &'static Location<'static>) {
        if let State::Remote(ticket, ..) = &mut self.0 {
            ticket.call.location = location;
        }
    }

    fn wait_until(&mut self, deadline: Option<Instant>) -> bool {
        match &mut self.0 {
            State::Remote(ticket, ..) => ticket.wait_until(deadline),
            State::Spawned(slot) => {
                let mut content = slot.content.lock();
                let is_empty = |content: &mut (Option<_>, _)| content.0.is_none();
                match deadline {
                    Some(at) => _ = slot.filled.wait_while_until(&mut content, is_empty, at),
                    None => slot.filled.wait_while(&mut content, is_empty),
                }
                content.0.is_some()
            }
            State::Taken => true,
        }
    }

    fn take(&mut self) -> Result<T> {
        if matches!(self.0, State::Spawned(_)) {
            self.wait_until(None);
        }
        match std::mem::replace(&mut self.0, State::Taken) {
            State::Remote(mut ticket, finish, detail) => Some(finish(&mut ticket, detail)),
            State::Spawned(slot) => slot.content.lock().0.take(),
            State::Taken => None,
        }
        .unwrap_or_else(|| Err(already_taken()))
    }
}

pub(crate) fn already_taken() -> DriverError {
    DriverError::new(
        ErrorKind::InvalidValue,
        "this handle has already given its answer",
    )
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let is_ready = match &mut self.0 {
            State::Remote(ticket, ..) => ticket.poll(context.waker()),
            State::Spawned(slot) => {
                let mut content = slot.content.lock();
                content.1 = Some(context.waker().clone());
                content.0.is_some()
            }
            State::Taken => true,
        };
        if is_ready {
            Poll::Ready(self.take())
        } else {
            Poll::Pending
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Pending");
        if let State::Remote(ticket, ..) = &self.0 {
            fields.field("operation", &ticket.call.operation);
        }
        fields.finish_non_exhaustive()
    }
}
