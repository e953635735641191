//! Runs a program as if netsim were not there: the same input, output, signals and exit status.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use farwarp_netsim::terminal::plain;
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

pub type Signals = SignalsInfo<WithRawSiginfo>;

const PASSED_ON: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub enum Ending {
    Ran(ExitStatus),
    /// With the status that a shell would give.
    NeverRan(u8),
}

impl Ending {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Ran(status) if status.success())
    }

    /// Ends netsim as the program ended. A shell stops a loop on Ctrl-C only if the command died
    /// of the signal, so an exit status of 130 would not do.
    pub fn pass_on(self) -> ExitCode {
        let status = match self {
            Self::NeverRan(code) => return ExitCode::from(code),
            Self::Ran(status) => status,
        };
        let Some(signal) = status.signal() else {
            return ExitCode::from(status.code().unwrap_or(1) as u8);
        };
        let none = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the pointer is to a live `rlimit`, and the default action runs no code of ours.
        // Without the limit, netsim's core file would replace the program's.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &none);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        ExitCode::from(128 + signal as u8)
    }
}

/// Signals that netsim was told to ignore, as by `nohup`, stay ignored for the program too.
pub fn catch_signals() -> io::Result<Signals> {
    let is_heeded = |&signal: &c_int| {
        // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction != libc::SIG_IGN
        }
    };
    Signals::new(PASSED_ON.into_iter().filter(is_heeded).chain([SIGCHLD]))
}

pub fn run(mut program: Command, signals: &mut Signals) -> io::Result<Ending> {
    if let Some(early) = signals.pending().find(|info| info.si_signo != SIGCHLD) {
        return Ok(Ending::NeverRan(128 + early.si_signo as u8));
    }
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call. It passes on SIGKILL, which cannot be caught.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut program, || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
    let mut child = match program.spawn() {
        Ok(child) => child,
        Err(error) => {
            let name = plain(&program.get_program().to_string_lossy());
            eprintln!("netsim: cannot run `{name}`: {error}");
            let is_missing = error.kind() == ErrorKind::NotFound;
            return Ok(Ending::NeverRan(if is_missing { 127 } else { 126 }));
        }
    };
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Ending::Ran(status));
        }
        for info in signals.wait() {
            if info.si_signo != SIGCHLD && !is_from_keyboard(&info) {
                // SAFETY: no pointers are involved. The child is not reaped, so the id is its own.
                unsafe { libc::kill(child.id() as libc::pid_t, info.si_signo) };
            }
        }
    }
}

/// The terminal sends these to the whole process group, so the program has had its own.
fn is_from_keyboard(info: &libc::siginfo_t) -> bool {
    #[cfg(target_os = "linux")]
    let is_from_kernel = info.si_code == libc::SI_KERNEL;
    #[cfg(not(target_os = "linux"))]
    let is_from_kernel = info.si_pid == 0;
    is_from_kernel && matches!(info.si_signo, SIGINT | SIGQUIT)
}
