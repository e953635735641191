use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::denials::Denials;
use super::{Plan, paths, syscalls};

/// The newest Landlock whose rights this code has been tried with. Older kernels enforce fewer.
const NEWEST: ABI = ABI::V9;

/// Says why this system cannot confine a process, if it cannot.
pub fn check_support() -> Result<(), String> {
    const ASK_VERSION: libc::c_ulong = 1;
    let nothing = std::ptr::null::<u8>();
    // SAFETY: asked for its version, the call reads no memory and creates nothing.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            nothing,
            0usize,
            ASK_VERSION,
        )
    };
    if version < 1 {
        let error = std::io::Error::last_os_error();
        return Err(format!("this kernel has no Landlock: {error}"));
    }
    Ok(())
}

/// What every helper does first, confined or not.
pub fn tie_to_parent(role: &str) {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let _ = rustix::thread::set_no_new_privs(true);
    // A core dump would put a tenant's data on the disk.
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = rustix::process::setrlimit(Resource::Core, none);
    // When memory runs out, one session should go before the supervisor does.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    if let Ok(name) = CString::new(format!("farwarp-{role}")) {
        let _ = rustix::thread::set_name(&name);
    }
    // SAFETY: `main` has only just begun, so no Rust object owns a descriptor above 2. These are
    // whatever the gateway's own parent left open.
    unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) };
}

/// Confines the calling thread, which must be the only one, and all that it starts.
pub fn enter(plan: &Plan, diagnose: bool) -> Result<Option<Denials>> {
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .handle_access(AccessNet::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?;
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let write = read
        | AccessFs::WriteFile
        | AccessFs::Truncate
        | AccessFs::IoctlDev
        | AccessFs::MakeReg
        | AccessFs::MakeDir
        | AccessFs::RemoveFile
        | AccessFs::RemoveDir;
    for (allowed, access) in [(&plan.read, read), (&plan.write, write)] {
        ruleset = allow(ruleset, paths::carve(allowed, &plan.hidden), access)?;
    }
    let status = ruleset.restrict_self()?;
    let is_enforced = status.ruleset != RulesetStatus::NotEnforced;
    ensure!(is_enforced && status.no_new_privs, "Landlock is off");

    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none).context("cannot drop capabilities")?;
    syscalls::restrict().context("cannot install the seccomp filter")?;
    Ok(diagnose.then(Denials::watch).and_then(Result::ok))
}

fn allow(
    mut ruleset: RulesetCreated,
    paths: Vec<PathBuf>,
    access: BitFlags<AccessFs>,
) -> Result<RulesetCreated> {
    for path in paths {
        let Ok(handle) = PathFd::new(&path) else {
            continue;
        };
        let access = if path.is_dir() {
            access
        } else {
            access & AccessFs::from_file(NEWEST)
        };
        ruleset = ruleset.add_rule(PathBeneath::new(&handle, access))?;
        // A rule belongs to an inode, and /proc makes a new one for an entry that nobody holds.
        if path.starts_with("/proc") {
            std::mem::forget(handle);
        }
    }
    Ok(ruleset)
}
