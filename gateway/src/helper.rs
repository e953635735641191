//! The child processes of a gateway, which are all the current executable under another role.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{compiler, confine, ipc, worker};

const FLAG: &str = "--farwarp-helper";

/// What a helper inherits, besides the variables that the config lists.
const ENVIRONMENT: [&str; 6] = [
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_MODULE_LOADING",
    "RUST_BACKTRACE",
];

static HOSTED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// Lists the GPUs.
    Probe,
    Worker,
    Compiler,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Probe => "probe",
            Self::Worker => "worker",
            Self::Compiler => "compiler",
        }
    }
}

/// Becomes a worker or another helper, and never returns, if a gateway started this process as one.
///
/// A program that embeds a [`Gateway`](crate::Gateway) calls this first in `main`, before it
/// starts a thread, opens a file or reads its arguments.
pub fn run_helper_if_asked() {
    HOSTED.store(true, Ordering::Relaxed);
    let arguments: Vec<OsString> = std::env::args_os().skip(1).take(2).collect();
    let role = [Role::Probe, Role::Worker, Role::Compiler]
        .into_iter()
        .find(|role| arguments == [FLAG, role.name()]);
    let Some(role) = role else { return };
    match run(role) {
        Ok(()) => exit(0),
        Err(error) => {
            eprintln!("the {} failed: {error}", role.name());
            exit(1)
        }
    }
}

fn run(role: Role) -> io::Result<()> {
    confine::tie_to_parent(role.name());
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    match role {
        Role::Probe => ipc::send(&socket, &crate::device::cuda::probe(), &[]),
        Role::Worker => worker::run(socket),
        Role::Compiler => compiler::run_child(&socket),
    }
}

/// Exits without destructors or exit handlers: the driver's would wait for a kernel that spins.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions, and runs no more of this process's code.
    unsafe { libc::_exit(status) }
}

/// A running helper. Dropping it kills and reaps the process.
///
/// On Linux the process also dies with the thread that started it.
pub struct Helper {
    child: Child,
}

impl Helper {
    /// Returns the helper and a socket to it. `inherit` names more environment variables to pass.
    pub fn spawn(role: Role, inherit: &[String], stderr: Stdio) -> io::Result<(Self, UnixStream)> {
        if !HOSTED.load(Ordering::Relaxed) {
            let advice = "this program must call farwarp_gateway::run_helper_if_asked() in main";
            return Err(io::Error::other(advice));
        }
        // The link still leads to this very build after an upgrade has replaced the file.
        let mut command = if cfg!(target_os = "linux") {
            Command::new("/proc/self/exe")
        } else {
            Command::new(std::env::current_exe()?)
        };
        let names = ENVIRONMENT.into_iter().chain(inherit.iter().map(|n| &**n));
        let (ours, theirs) = UnixStream::pair()?;
        let child = command
            .arg0("farwarp-gateway")
            .args([FLAG, role.name()])
            .env_clear()
            // The driver's cache of compiled kernels would be shared between tenants.
            .env("CUDA_CACHE_DISABLE", "1")
            .envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))))
            .current_dir("/")
            // Ctrl-C at a terminal goes to the whole foreground group.
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(stderr)
            .spawn()?;
        Ok((Self { child }, ours))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Kills the process unless it has died, and says how it ended. Blocks until it is gone.
    pub fn finish(mut self) -> String {
        let _ = self.child.kill();
        match self.child.wait() {
            Ok(status) => describe(status),
            Err(error) => format!("was lost ({error})"),
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(_) => format!("was ended by {}", status.to_string().replace(':', "")),
        None => format!("exited with status {}", status.code().unwrap_or(-1)),
    }
}
