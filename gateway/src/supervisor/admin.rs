//! The operator's socket. Only the gateway's own user, and root, can use it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use farwarp_protocol::Code;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::Supervisor;
use crate::cache::create_private;
use crate::session::{Ending, Resource};

/// Long enough for a worker to be told, killed and reaped.
const END_LIMIT: Duration = Duration::from_secs(10);

/// A connection carries one of these as JSON, and then a `Result<Answer, String>` back.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    ListSessions,
    EndSession(u64),
    Reload,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub sessions: Vec<Listed>,
    pub notes: Vec<String>,
}

/// A session, as `sessions list --json` prints it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listed {
    pub id: u64,
    pub tenant: String,
    pub name: String,
    pub peer: String,
    pub device: usize,
    pub pid: Option<u32>,
    pub state: String,
    pub age_seconds: u64,
    pub gpu_memory_bytes: u64,
    pub host_memory_bytes: u64,
    pub handles: u64,
    pub graph_nodes: u64,
    pub launches: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub errors: u64,
}

/// Where the gateway on `port` has its socket, unless it is told otherwise. This depends on no
/// environment variable, so that a service and its user's shell agree.
pub fn default_path(port: u16) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = PathBuf::from(format!("/tmp/farwarp-{user}"));
    let facts = create_private(&folder).and_then(|()| fs::symlink_metadata(&folder));
    let facts = facts.with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        facts.is_dir() && facts.uid() == user && facts.mode() & 0o077 == 0,
        "{} is not a private folder of this user; pass --admin-socket",
        folder.display()
    );
    Ok(folder.join(format!("gateway-{port}.sock")))
}

/// Removes its file when dropped.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self> {
        let shown = path.display();
        if let Ok(old) = fs::symlink_metadata(path) {
            ensure!(old.file_type().is_socket(), "{shown} is not a socket");
            if std::os::unix::net::UnixStream::connect(path).is_ok() {
                bail!("another gateway has the admin socket {shown}; pass --admin-socket");
            }
            let _ = fs::remove_file(path);
        }
        let listener = UnixListener::bind(path);
        let listener = listener.with_context(|| format!("cannot make the admin socket {shown}"))?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let path = path.into();
        Ok(Self { listener, path })
    }

    pub async fn serve(self, supervisor: Arc<Supervisor>) {
        loop {
            match self.listener.accept().await {
                Ok((connection, _)) => drop(tokio::spawn(converse(supervisor.clone(), connection))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn converse(supervisor: Arc<Supervisor>, mut connection: UnixStream) -> Result<()> {
    // The file's mode says the same, but only from a moment after it was made.
    let user = connection.peer_cred()?.uid();
    ensure!(user == 0 || user == rustix::process::geteuid().as_raw());
    let (mut question, mut limited) = (Vec::new(), (&mut connection).take(4096));
    tokio::time::timeout(END_LIMIT, limited.read_to_end(&mut question)).await??;
    let answer = match serde_json::from_slice(&question) {
        Ok(question) => answer(&supervisor, question).await,
        Err(_) => Err("the running gateway is of a version that lacks this command".into()),
    };
    Ok(connection.write_all(&serde_json::to_vec(&answer)?).await?)
}

async fn answer(supervisor: &Supervisor, question: Question) -> Result<Answer, String> {
    let mut answer = Answer::default();
    match question {
        Question::ListSessions => {
            supervisor.refresh(None).await;
            answer.sessions = list(supervisor);
        }
        Question::EndSession(id) => {
            let message = "the gateway's operator ended the session";
            if !supervisor.end_session(id, Ending::new(Code::ENDED_BY_OPERATOR, message)) {
                return Err(format!("there is no session {id}"));
            }
            let gone = supervisor.wait_until(|ledger| !ledger.sessions.contains_key(&id));
            let gone = tokio::time::timeout(END_LIMIT, gone).await;
            gone.map_err(|_| format!("the worker of session {id} has not gone yet"))?;
        }
        Question::Reload => answer.notes = supervisor.reload()?,
    }
    Ok(answer)
}

fn list(supervisor: &Supervisor) -> Vec<Listed> {
    let ledger = supervisor.ledger.lock();
    let listed = ledger.counted().map(|(id, entry)| Listed {
        id: *id,
        tenant: entry.tenant().to_string(),
        name: entry.client.name.clone(),
        peer: entry.client.peer.to_string(),
        device: entry.device,
        pid: entry.pid,
        state: match (&entry.ending, entry.pid, entry.status.connected) {
            (Some(_), ..) => "ending",
            (_, None, _) => "starting",
            (.., true) => "connected",
            (.., false) => "disconnected",
        }
        .into(),
        age_seconds: entry.started.elapsed().as_secs(),
        gpu_memory_bytes: entry.holds(Resource::DeviceMemory),
        host_memory_bytes: entry.holds(Resource::HostMemory),
        handles: entry.holds(Resource::Handles),
        graph_nodes: entry.holds(Resource::GraphNodes),
        launches: entry.status.launches,
        received_bytes: entry.status.bytes_received,
        sent_bytes: entry.status.bytes_sent,
        errors: entry.status.errors,
    });
    listed.collect()
}
