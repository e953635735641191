//! Takes the gateway's messages apart, on the session's thread or on one that waits.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use farwarp_protocol::WireError;
use farwarp_protocol::record::{Kind, Record};
use farwarp_protocol::reply::{Output, Reply};
use farwarp_transport::Incoming;
use parking_lot::MutexGuard;

use super::inbox::{Inbox, Payload, violation};
use super::{OutputHandler, Shared, flag};
use crate::error::Result;

const SHORT_DATA_BYTES: usize = 64 * 1024;

impl Shared {
    /// For the session's thread. It fails with the reason if the session is over.
    pub(super) fn receive(
        &self,
        message: Incoming,
        on_output: &Option<OutputHandler>,
    ) -> Result<()> {
        self.file(self.inbox.lock(), message, on_output)
    }

    /// Fails if a waiting thread has read something that ends the session.
    pub(super) fn check_helpers(&self) -> Result<()> {
        self.helper_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Sends and receives in place of the session's thread, if that allows it.
    pub(super) fn help(&self) {
        self.helper.turn(|message| {
            let inbox = self.inbox.lock();
            // The program's handlers and wakers run on the session's thread only.
            if has_output(&message) || !inbox.wakers.is_empty() || self.check_helpers().is_err() {
                return Some(message);
            }
            if let Err(error) = self.file(inbox, message, &None) {
                self.helper_error.get_or_init(|| error);
                self.sender.wake();
            }
            None
        });
    }

    fn file(
        &self,
        mut inbox: MutexGuard<'_, Inbox>,
        message: Incoming,
        on_output: &Option<OutputHandler>,
    ) -> Result<()> {
        let message = Arc::new(message);
        let malformed = |error: WireError| violation(format!("sends a bad reply ({error})"));
        let mut rest: &[u8] = &message;
        self.profile_clock();
        while !rest.is_empty() {
            let record = Record::take(&mut rest).map_err(malformed)?;
            let reply = Reply::decode(&record, &mut inbox.scratch).map_err(malformed)?;
            match &reply {
                Reply::Progress(progress) => self.return_credit(progress.bytes),
                Reply::MapRefused(_) => self.raise(flag::REFUSALS),
                Reply::Output(_) => {
                    MutexGuard::unlocked(&mut inbox, || print(on_output, record.tail));
                }
                _ => {}
            }
            self.profile_reply(&reply);
            let end = message.len() - rest.len();
            let tail = || match record.tail.len() {
                ..SHORT_DATA_BYTES => Payload::Copied(record.tail.to_vec()),
                len => Payload::InMessage(message.clone(), end - len..end),
            };
            inbox.receive(reply, tail, message.arrived())?;
        }
        self.announce(inbox);
        Ok(())
    }
}

fn has_output(mut records: &[u8]) -> bool {
    std::iter::from_fn(|| Record::take(&mut records).ok()).any(|record| record.kind == Output::KIND)
}

fn print(handler: &Option<OutputHandler>, text: &[u8]) {
    if let Some(handler) = handler {
        // The panic hook has had its say, and the session can go on.
        _ = catch_unwind(AssertUnwindSafe(|| handler(text)));
    } else if let Err(error) = write_to_stdout(text)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        _ = writeln!(io::stderr(), "farwarp: cannot print device output: {error}");
    }
}

/// Goes around the lock of `io::stdout()`, which a thread that waits for this very work may hold.
fn write_to_stdout(text: &[u8]) -> io::Result<()> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
    std::fs::File::from(handle).write_all(text)
}
