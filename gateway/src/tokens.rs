//! Bearer tokens, and the file that holds their hashes.
//!
//! A token is 256 random bits, so a plain SHA-256 of it cannot be searched.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::config::Tenant;
use crate::text;

const VERSION: u32 = 1;
const PREFIX: &str = "fw_";
const HEADER: &str = "# Hashes of Farwarp tokens. `farwarp-gateway token` rewrites this file.\n";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Opens sessions, and reads its own tenant's metrics.
    #[default]
    Sessions,
    /// Reads all metrics, and nothing else.
    Metrics,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub tenant: Tenant,
    #[serde(default)]
    pub scope: Scope,
    pub sha256: Digest,
    #[serde(default)]
    pub created: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    fn of(token: &str) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, token.as_bytes());
        Self(text::hex(digest.as_ref()))
    }

    /// Names the token in lists and logs without giving it away.
    pub fn id(&self) -> &str {
        &self.0[..12]
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(text.to_lowercase()))
        } else {
            Err("`sha256` must be the 64 hex digits of a token's hash")
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokens {
    version: u32,
    #[serde(default, rename = "token", skip_serializing_if = "Vec::is_empty")]
    pub all: Vec<Token>,
}

impl Tokens {
    const EMPTY: Self = Self {
        version: VERSION,
        all: Vec::new(),
    };

    pub fn load(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let source = text::read(path)?;
        if source.trim().is_empty() {
            return Ok(Self::EMPTY);
        }
        // The line itself is not shown: someone may have pasted a token into it.
        let locate = |error: toml::de::Error| {
            let before = source.bytes().take(error.span().map_or(0, |at| at.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            let message = without_tokens(error.message());
            anyhow!("{}, line {line}: {message}", path.display())
        };
        let Versioned { version } = toml::from_str(&source).map_err(locate)?;
        ensure!(
            version == VERSION,
            "{} has format version {version}, and this gateway reads version {VERSION}",
            path.display()
        );
        toml::from_str(&source).map_err(locate)
    }

    /// Changes the file in one step, or creates it. Concurrent edits take turns.
    pub fn edit<T>(path: &Path, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let cannot_write = || format!("cannot write {}", path.display());
        let folder = path.parent().with_context(cannot_write)?;
        // The file is replaced, so its folder carries the lock.
        let lock = File::open(folder).with_context(cannot_write)?;
        lock.lock().with_context(cannot_write)?;
        let mut tokens = if path.exists() {
            Self::load(&path)?
        } else {
            Self::EMPTY
        };
        let result = change(&mut tokens)?;
        tokens.replace(&path, &lock).with_context(cannot_write)?;
        Ok(result)
    }

    fn replace(&self, path: &Path, folder: &File) -> Result<()> {
        // Confinement hides files that are named after a secret, so the draft is hidden too.
        let mut draft = tempfile::Builder::new()
            .prefix(path.file_name().unwrap_or_default())
            .tempfile_in(path.with_file_name(""))?;
        write!(draft, "{HEADER}{}", toml::to_string(self)?)?;
        // An operator who runs this as root must not lock the service's user out.
        let old = fs::metadata(path).ok();
        if let Some(old) = &old {
            draft.as_file().set_permissions(old.permissions())?;
        }
        let owner = old.map_or_else(|| folder.metadata(), Ok)?;
        let _ = fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()));
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(folder.sync_all()?)
    }

    /// Adds a token, and returns it. This is the only time that it exists in the clear.
    pub fn create(&mut self, tenant: Tenant, scope: Scope) -> Result<String> {
        let token = format!("{PREFIX}{}", text::secret()?);
        self.all.push(Token {
            tenant,
            scope,
            sha256: Digest::of(&token),
            created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        });
        Ok(token)
    }

    /// Only hashes are compared, so the time that this takes says nothing about any token.
    pub fn find(&self, token: &str) -> Option<&Token> {
        let digest = Digest::of(token.trim_start_matches('\u{feff}').trim());
        self.all.iter().find(|known| known.sha256 == digest)
    }
}

/// Blanks whatever looks like a token.
pub fn without_tokens(text: &str) -> String {
    let mut parts = text.split(PREFIX);
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        let is_token = part.len() - rest.len() >= 32;
        clean.extend(if is_token {
            ["<token>", rest]
        } else {
            [PREFIX, part]
        });
    }
    clean
}
