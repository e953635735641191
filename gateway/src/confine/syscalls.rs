//! The system calls that a confined process cannot make. They fail; nothing is killed.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

/// Numbers that every architecture shares, and that the libc crate does not name on all of them.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;

const FORBIDDEN: &[c_long] = &[
    // Other programs and other processes.
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_pidfd_send_signal,
    libc::SYS_tkill,
    libc::SYS_unshare,
    libc::SYS_setns,
    // Changes to files that Landlock lets through.
    libc::SYS_truncate,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SYS_SETXATTRAT,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    SYS_REMOVEXATTRAT,
    // Ways around this filter, and parts of the kernel that no kernel launch needs.
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_inotify_add_watch,
    libc::SYS_fanotify_init,
];

#[cfg(target_arch = "x86_64")]
const FORBIDDEN_LEGACY: &[c_long] = &[
    libc::SYS_fork,
    libc::SYS_vfork,
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const FORBIDDEN_LEGACY: &[c_long] = &[];

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

pub fn restrict() -> Result<()> {
    let mut rules = always(FORBIDDEN.iter().chain(FORBIDDEN_LEGACY));
    let own = u64::from(std::process::id());
    for call in [
        libc::SYS_kill,
        libc::SYS_tgkill,
        libc::SYS_rt_sigqueueinfo,
        libc::SYS_rt_tgsigqueueinfo,
    ] {
        rules.insert(call, vec![when(0, Ne, own)?]);
    }
    let threads = libc::CLONE_THREAD as u64;
    rules.insert(libc::SYS_clone, vec![when(0, MaskedEq(threads), 0)?]);
    rules.insert(libc::SYS_prlimit64, vec![when(0, Ne, 0)?]);
    let death_signal = libc::PR_SET_PDEATHSIG as u64;
    rules.insert(libc::SYS_prctl, vec![when(0, Eq, death_signal)?]);
    // A descriptor's owner is sent signals.
    let (set_owner, set_owner_ex) = (libc::F_SETOWN as u64, 15);
    let owners = vec![when(1, Eq, set_owner)?, when(1, Eq, set_owner_ex)?];
    rules.insert(libc::SYS_fcntl, owners);
    let (fiosetown, siocspgrp) = (0x8901, 0x8902);
    let owners = vec![when(1, Eq, fiosetown)?, when(1, Eq, siocspgrp)?];
    rules.insert(libc::SYS_ioctl, owners);
    // The driver listens on a Unix socket of its own. A datagram socket could send anywhere.
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        let sockets = vec![
            when(0, Ne, libc::AF_UNIX as u64)?,
            when(1, MaskedEq(0xf), libc::SOCK_DGRAM as u64)?,
            when(1, MaskedEq(0xf), libc::SOCK_RAW as u64)?,
        ];
        rules.insert(call, sockets);
    }
    install(rules, libc::EPERM)?;
    // The driver looks for optional daemons, and goes on when they are not there.
    install(always([&libc::SYS_connect]), libc::ENOENT)?;
    // A filter cannot see this call's flags. The C library falls back to `clone`.
    install(always([&libc::SYS_clone3]), libc::ENOSYS)
}

fn always<'a>(calls: impl IntoIterator<Item = &'a c_long>) -> Rules {
    calls.into_iter().map(|call| (*call, Vec::new())).collect()
}

fn when(argument: u8, comparison: SeccompCmpOp, value: u64) -> Result<SeccompRule> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?;
    Ok(SeccompRule::new(vec![condition])?)
}

fn install(mut rules: Rules, errno: i32) -> Result<()> {
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI offers the same calls under other numbers.
        const X32: i64 = 0x4000_0000;
        let own_numbers = 512..548;
        let calls: Vec<i64> = rules.keys().copied().chain(own_numbers).collect();
        rules.extend(calls.into_iter().map(|call| (call | X32, Vec::new())));
    }
    let refuse = SeccompAction::Errno(errno as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
