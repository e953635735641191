use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::{device, eventually, gateway_binary, seed};

/// Prepares a [`Gateway`].
pub struct Builder {
    folder: TempDir,
    config: String,
    command: Command,
    listen: String,
    device: String,
    tokens: Vec<(String, String)>,
}

impl Builder {
    /// The text of its config file. Relative paths start from [`folder`](Self::folder).
    pub fn config(mut self, toml: &str) -> Self {
        self.config = toml.into();
        self
    }

    /// Gives it a token for this tenant, which [`Gateway::token`] returns.
    pub fn tenant(mut self, name: &str) -> Self {
        let file = self.folder().join("tokens.toml");
        if self.tokens.is_empty() {
            // The tests of other things must also pass on a kernel without Landlock.
            self.command.arg("--token-file").arg(&file);
            self.command.arg("--allow-unconfined");
        }
        let mut create = Command::new(gateway_binary());
        create
            .args(["token", "create", name, "--token-file"])
            .arg(file);
        let token = output_of(create).expect("the token is created");
        self.tokens.push((name.into(), token.trim().into()));
        self
    }

    pub fn listen(mut self, address: &str) -> Self {
        self.listen = address.into();
        self
    }

    /// Overrides `FARWARP_TEST_DEVICE`.
    pub fn device(mut self, device: &str) -> Self {
        self.device = device.into();
        self
    }

    /// More flags for `serve`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// For anything else, such as environment variables.
    pub fn with(mut self, change: impl FnOnce(&mut Command)) -> Self {
        change(&mut self.command);
        self
    }

    /// A temporary folder that holds `gateway.toml`, `tokens.toml`, the log and the upload cache.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    #[track_caller]
    pub fn start(self) -> Gateway {
        match self.try_start() {
            Ok(gateway) => gateway,
            Err(log) => panic!("the gateway did not start:\n{log}"),
        }
    }

    /// The error is the gateway's standard error.
    pub fn try_start(mut self) -> Result<Gateway, String> {
        let folder = self.folder.path();
        write_config(folder, &self.config);
        let log = File::create(folder.join("gateway.log")).expect("the log is created");
        let mut process = self
            .command
            .args(["--listen", &self.listen, "--device", &self.device])
            .args(["--config", "gateway.toml", "--admin-socket", "admin.sock"])
            .current_dir(folder)
            .env("XDG_CACHE_HOME", folder.join("cache"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .map_err(|error| format!("{}: {error}", gateway_binary().display()))?;
        let stdout = process.stdout.take().expect("it was piped");
        let mut gateway = Gateway {
            undertaker: undertaker(process.id(), folder),
            process,
            url: String::new(),
            tokens: self.tokens,
            folder: self.folder,
        };
        let mut line = String::new();
        let _ = BufReader::new(stdout).read_line(&mut line);
        let Some(url) = line.trim_end().strip_prefix("listening on ") else {
            gateway.wait();
            return Err(gateway.log());
        };
        gateway.url = url.into();
        Ok(gateway)
    }
}

/// A `farwarp-gateway serve` process on a free port of loopback. Dropping it kills it.
pub struct Gateway {
    process: Child,
    undertaker: Child,
    url: String,
    tokens: Vec<(String, String)>,
    folder: TempDir,
}

impl Gateway {
    /// With the default config, on the device under test.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    #[track_caller]
    pub fn with_config(toml: &str) -> Self {
        Self::builder().config(toml).start()
    }

    /// One default gateway for all the tests of this process that need nothing special.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Gateway> = LazyLock::new(Gateway::start);
        &SHARED
    }

    pub fn builder() -> Builder {
        let mut command = Command::new(gateway_binary());
        command.arg("serve");
        Builder {
            folder: TempDir::with_prefix("farwarp-test-").expect("a temporary folder"),
            config: String::new(),
            command,
            listen: "127.0.0.1:0".into(),
            device: device().into(),
            tokens: Vec::new(),
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn address(&self) -> SocketAddr {
        let (_, address) = self.url.split_once("://").expect("a URL");
        address.parse().expect("an address")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Where the upload cache keeps its files, some levels down.
    pub fn cache_folder(&self) -> PathBuf {
        self.folder().join("cache")
    }

    #[track_caller]
    pub fn token(&self, tenant: &str) -> &str {
        let found = self.tokens.iter().find(|(name, _)| name == tenant);
        &found.expect("the builder was given this tenant").1
    }

    /// All that it has logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("gateway.log")).unwrap_or_default()
    }

    /// Replaces the config file. It takes a reload to apply it.
    pub fn rewrite_config(&self, toml: &str) {
        write_config(self.folder(), toml);
    }

    /// Runs an operator's command, such as `["sessions", "list"]` or `["token", "create", "bob"]`,
    /// against this gateway. Returns its standard output, or its standard error if it fails.
    pub fn run(&self, args: &[&str]) -> Result<String, String> {
        let mut command = Command::new(gateway_binary());
        command.args(args).current_dir(self.folder());
        command.args(match args.first() {
            Some(&"token") => ["--token-file", "tokens.toml"],
            _ => ["--admin-socket", "admin.sock"],
        });
        output_of(command)
    }

    /// The process ids of the open sessions' workers, oldest first.
    pub fn worker_pids(&self) -> Vec<u32> {
        let list = self.run(&["sessions", "list", "--json"]).expect("a list");
        let pid = |line: &str| {
            let number = line.trim().strip_prefix("\"pid\": ")?;
            number.trim_end_matches(',').parse().ok()
        };
        list.lines().filter_map(pid).collect()
    }

    /// Sends the supervisor a signal, such as `libc::SIGTERM`.
    pub fn signal(&mut self, signal: i32) {
        if self.is_running() {
            // SAFETY: `kill` touches no memory, and the id is ours until the child is reaped.
            unsafe { libc::kill(self.pid() as i32, signal) };
        }
    }

    pub fn is_running(&mut self) -> bool {
        let is_running = matches!(self.process.try_wait(), Ok(None));
        if !is_running {
            // The id may be another process's from now on.
            let _ = self.undertaker.kill();
        }
        is_running
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the gateway exits", || !self.is_running());
        self.process.wait().expect("it has exited")
    }

    /// Kills the supervisor without warning. Its workers die with it.
    pub fn kill(&mut self) {
        let _ = self.undertaker.kill();
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        let _ = self.undertaker.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("the end of the log of {}:\n{tail}", self.url);
        }
    }
}

fn write_config(folder: &Path, toml: &str) {
    let mut toml = toml.to_owned();
    if !toml.contains("[cpu]") && !toml.contains("cpu.") {
        toml += &format!("\n[cpu]\nseed = {}\n", seed());
    }
    fs::write(folder.join("gateway.toml"), toml).expect("the config is written");
}

/// Cleans up after a test process that exits, or is killed, without dropping its gateway.
fn undertaker(gateway: u32, folder: &Path) -> Child {
    Command::new("sh")
        .args(["-c", r#"read -r _; kill -9 "$0"; rm -rf "$1""#])
        .arg(gateway.to_string())
        .arg(folder)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("a shell starts")
}

fn output_of(mut command: Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}
