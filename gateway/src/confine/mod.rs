//! Keeps a helper process away from everything but its own work.
//!
//! Landlock limits the files that it can open and the processes that it can inspect. A seccomp
//! filter closes what Landlock does not cover, or covers only on recent kernels.

#[cfg(target_os = "linux")]
mod denials;
#[cfg(target_os = "linux")]
mod linux;
pub mod paths;
#[cfg(target_os = "linux")]
mod syscalls;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[cfg(not(target_os = "linux"))]
pub use self::elsewhere::{check_support, enter, tie_to_parent};
#[cfg(target_os = "linux")]
pub use self::linux::{check_support, enter, tie_to_parent};

/// What a confined process may open. A folder stands for all that is beneath it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Out of reach even where it lies beneath an allowed folder.
    pub hidden: Vec<PathBuf>,
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    pub enum Denials {}

    impl Denials {
        pub fn describe(&self) -> String {
            match *self {}
        }
    }

    pub fn check_support() -> Result<(), String> {
        Err("only Linux has Landlock".into())
    }

    pub fn enter(_: &super::Plan, _diagnose: bool) -> anyhow::Result<Option<Denials>> {
        anyhow::bail!("only Linux has Landlock")
    }

    /// A helper still exits when its socket to the parent closes.
    pub fn tie_to_parent(_role: &str) {}
}
