//! Compiles CUDA C++ with NVRTC, in a process of its own that can read only the toolkit's headers.

mod nvrtc;
mod options;
mod toolkit;

use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_protocol::command::{Source, SourceFile};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use self::nvrtc::Nvrtc;
use self::toolkit::Toolkit;
use crate::helper::{Helper, Role};
use crate::session::Target;
use crate::worker::message::Failure;
use crate::{config, confine, ipc, text};

/// What a worker wants compiled. The supervisor passes it on unread.
#[derive(Serialize, Deserialize)]
pub struct Job {
    program: File,
    headers: Vec<File>,
    options: Vec<String>,
    target: Target,
}

#[derive(Serialize, Deserialize)]
struct File {
    name: String,
    text: String,
}

impl Job {
    pub fn new(source: &Source, target: Target) -> Self {
        let file = |file: &SourceFile| File {
            name: file.name.clone(),
            text: file
                .text
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n"),
        };
        Self {
            program: file(&source.program),
            headers: source.headers.iter().map(file).collect(),
            options: source.options.clone(),
            target,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

/// The supervisor's handle on the compiler, and the first message to each compiling process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Compiler {
    toolkit: Toolkit,
    hidden: Vec<PathBuf>,
    timeout: Duration,
    memory: u64,
}

impl Compiler {
    /// The error is for clients as well as the operator.
    pub fn find(config: &config::Compiler, hidden: &[PathBuf]) -> Result<Self, String> {
        let refuse = |why| format!("this gateway does not compile CUDA C++: {why}");
        if !config.enabled {
            return Err(refuse("its config turns the compiler off".into()));
        }
        let toolkit = Toolkit::find(config).map_err(refuse)?;
        confine::check_support()
            .map_err(|why| refuse(format!("the compiler cannot be confined, as {why}")))?;
        Ok(Self {
            toolkit,
            hidden: hidden.to_vec(),
            timeout: config.timeout,
            memory: config.memory,
        })
    }

    pub fn library(&self) -> &std::path::Path {
        &self.toolkit.library
    }

    /// Runs one job. It is given up as soon as `asker`, the worker's socket, closes.
    pub fn compile(&self, job: &[u8], limit: u64, asker: BorrowedFd) -> Result<Vec<u8>, Failure> {
        let failed = |message: String| Failure::new(Code::COMPILE_FAILED, message);
        let (helper, socket) = Helper::spawn(Role::Compiler, &[], Stdio::null())
            .map_err(|error| failed(format!("cannot start the compiler: {error}")))?;
        let output = Output {
            socket: &socket,
            asker,
            deadline: Instant::now() + self.timeout,
        };
        let answer = socket
            .set_write_timeout(Some(self.timeout))
            .and_then(|()| ipc::send(&socket, self, job))
            .and_then(|()| ipc::receive::<Result<(), Failure>>(output, limit as usize));
        let fate = helper.finish();
        match answer {
            Ok((result, image)) => result.map(|()| image),
            Err(error) => Err(failed(match error.kind() {
                io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => format!(
                    "compiling took longer than the gateway's limit of {}",
                    humantime::format_duration(self.timeout)
                ),
                io::ErrorKind::FileTooLarge => format!(
                    "the compiled module is larger than the gateway's limit of {}",
                    text::size(limit)
                ),
                _ => format!(
                    "the compiler {fate}; it may have needed more than its {} of memory",
                    text::size(self.memory)
                ),
            })),
        }
    }

    /// Runs in the compiling process.
    fn execute(self, job: &[u8]) -> Result<Vec<u8>, Failure> {
        let unavailable = |why: String| Failure::new(Code::UNSUPPORTED, why);
        let memory = Rlimit {
            current: Some(self.memory),
            maximum: Some(self.memory),
        };
        // This fails only where the gateway's own limit is lower.
        let _ = setrlimit(Resource::As, memory);
        let nvrtc = Nvrtc::load(&self.toolkit.library)
            .map_err(|error| unavailable(format!("the gateway cannot load NVRTC: {error:#}")))?;
        let plan = confine::Plan {
            read: self.toolkit.include_paths.clone(),
            write: Vec::new(),
            hidden: self.hidden,
        };
        confine::enter(&plan, false)
            .map_err(|error| unavailable(format!("cannot confine the compiler: {error:#}")))?;

        let failed = |why: String| Failure::new(Code::COMPILE_FAILED, why);
        let job: Job = serde_json::from_slice(job).map_err(|error| failed(error.to_string()))?;
        let mut chosen =
            options::choose(&job.options, job.target, &nvrtc.architectures()).map_err(failed)?;
        let includes = self.toolkit.include_paths.iter();
        let includes = includes.map(|path| format!("--include-path={}", path.display()));
        chosen.options.extend(includes);
        let image = nvrtc.compile(&job.program, &job.headers, &chosen);
        image.map_err(failed)
    }
}

pub fn run_child(socket: &UnixStream) -> io::Result<()> {
    let (compiler, job) = ipc::receive::<Compiler>(socket, usize::MAX)?;
    match compiler.execute(&job) {
        Ok(image) => ipc::send(socket, &Ok::<(), Failure>(()), &image),
        Err(failure) => ipc::send(socket, &Err::<(), Failure>(failure), &[]),
    }
}

/// The compiler's answer, read against a deadline.
struct Output<'a> {
    socket: &'a UnixStream,
    asker: BorrowedFd<'a>,
    deadline: Instant,
}

impl Read for Output<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        // A waiting worker sends nothing, so its socket is readable only once it has closed.
        let mut watched = [
            PollFd::new(self.socket, PollFlags::IN),
            PollFd::new(&self.asker, PollFlags::IN),
        ];
        poll(&mut watched, Some(&left))?;
        if watched[0].revents().is_empty() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.socket.read(buffer)
    }
}
