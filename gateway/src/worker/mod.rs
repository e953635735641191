//! The worker process: it confines itself, opens its device, and then serves one session.

mod host;
pub mod message;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use self::message::{Order, Report, Setup};
use crate::session::{Session, Warm};
use crate::{confine, helper, ipc};

pub fn run(control: UnixStream) -> io::Result<()> {
    abort_on_panic()?;
    let (setup, _) = ipc::receive::<Setup>(&control, 0)?;
    let warm = match open(setup) {
        Ok(warm) => warm,
        Err(why) => return ipc::send(&control, &Report::Failed(why), &[]),
    };
    let ready = Report::Ready {
        name: warm.facts().name.clone(),
        total_memory: warm.facts().total_memory,
    };
    ipc::send(&control, &ready, &[])?;

    let Ok((Order::Start(settings, services), Some(calls))) = ipc::receive_descriptor(&control)
    else {
        helper::exit(0)
    };
    let calls = calls.into();
    let session = warm.start(*settings, Box::new(host::Supervisor { calls, services }));
    serve(&control, &session)
}

fn open(setup: Setup) -> Result<Warm, String> {
    let mut denials = None;
    if let Some(plan) = &setup.confinement {
        denials = confine::enter(plan, setup.diagnose)
            .map_err(|error| format!("cannot confine the worker: {error:#}"))?;
    }
    Warm::open(setup.device).map_err(|error| match denials {
        Some(denials) => format!("{error}; {}", denials.describe()),
        None => error.message,
    })
}

fn serve(control: &UnixStream, session: &Session) -> io::Result<()> {
    let reports = Arc::new(Mutex::new(control.try_clone()?));
    std::thread::Builder::new().name("ending".into()).spawn({
        let (session, reports) = (session.clone(), reports.clone());
        move || {
            let report = Report::Ended(session.wait(), session.status());
            let _ = ipc::send(&*reports.lock(), &report, &[]);
            helper::exit(0)
        }
    })?;
    loop {
        match ipc::receive_descriptor(control) {
            Ok((Order::Attach, Some(socket))) => session.attach(socket),
            Ok((Order::Report, _)) => {
                let report = Report::Status(session.status());
                let _ = ipc::send(&*reports.lock(), &report, &[]);
            }
            Ok((Order::End(ending), _)) => session.end(ending),
            Ok((Order::Attach | Order::Start(..), _)) => {}
            Err(_) => helper::exit(0),
        }
    }
}

/// A session with a dead thread would hang; a dead worker is reported to its client.
fn abort_on_panic() -> io::Result<()> {
    // The CUDA device takes over descriptor 2, to capture the text of device asserts.
    let log = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    std::panic::set_hook(Box::new(move |panic| {
        let _ = writeln!(&log, "{}", panic.to_string().replace('\n', " "));
        std::process::abort();
    }));
    Ok(())
}
