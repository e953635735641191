//! The state of a real worker, and a gateway on a kernel without Landlock.
//! The crate's unit tests try what a confined thread can and cannot do.

use std::os::unix::process::CommandExt;
use std::process::Command;

use farwarp::ErrorKind;
use farwarp::nvrtc::compile_ptx;
use farwarp_testkit::{Builder, Gateway, skip};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::http::{get, sample};
use crate::support::job::assert_works;
use crate::support::process::status;
use crate::support::{assert_fails, assert_mentions, connect, connect_as};

fn is_confined(gateway: &Gateway) -> bool {
    sample(&get(gateway, "/metrics", &[]).body, "workers_confined") == Some(1.0)
}

#[test]
fn a_worker_works_with_no_privileges_and_only_listed_variables() {
    let secrets = |command: &mut Command| {
        command.envs([("CLOUD_SECRET", "1"), ("LISTED", "2")]);
    };
    let builder = Gateway::builder().config("workers.environment = [\"LISTED\"]");
    let gateway = builder.with(secrets).start();
    if gateway.log().contains("no Landlock") {
        return skip("this kernel has no Landlock");
    }
    assert!(is_confined(&gateway));
    let gpu = connect(&gateway);
    assert_works(&gpu);

    let worker = gateway.worker_pids()[0];
    let threads = std::fs::read_dir(format!("/proc/{worker}/task")).unwrap();
    for thread in threads.flatten() {
        let thread = thread.file_name().to_str().unwrap().parse().unwrap();
        let field = |name| status(thread, name).unwrap();
        assert_eq!([field("NoNewPrivs"), field("Seccomp")], ["1", "2"]);
        assert_eq!(field("CapPrm"), "0000000000000000");
    }
    let environment = std::fs::read_to_string(format!("/proc/{worker}/environ")).unwrap();
    assert_mentions(&environment, "LISTED=2");
    assert!(!environment.contains("CLOUD_SECRET") && !environment.contains("HOME="));
    // Ctrl-C at a terminal goes to the supervisor's group.
    assert_ne!(status(worker, "NSpgid"), status(gateway.pid(), "NSpgid"));
    let supervisor = std::fs::read_to_string(format!("/proc/{}/maps", gateway.pid())).unwrap();
    assert!(!supervisor.contains("libcuda") && !supervisor.contains("libnvrtc"));
}

/// Makes Landlock's first call fail, as it does on a kernel that lacks it.
fn without_landlock() -> Builder {
    let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
    let missing = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, architecture).unwrap();
    let program = BpfProgram::try_from(filter).unwrap();
    let install =
        move || seccompiler::apply_filter(&program).map_err(|_| std::io::Error::last_os_error());
    Gateway::builder().with(|command| {
        // SAFETY: between fork and exec, `install` makes two system calls and allocates nothing.
        unsafe { command.pre_exec(install) };
    })
}

#[test]
fn without_landlock_a_private_gateway_works_but_does_not_compile() {
    let gateway = without_landlock()
        .config("compiler.library = \"gateway.toml\"")
        .start();
    assert_mentions(&gateway.log(), "workers run unconfined");
    assert!(!is_confined(&gateway));
    let gpu = connect(&gateway);
    assert_works(&gpu);
    let loaded = gpu.load_module(compile_ptx("").unwrap());
    let outcome = loaded.and_then(|_module| gpu.synchronize());
    assert_fails(outcome, ErrorKind::Unsupported, "cannot be confined");
}

#[test]
fn without_landlock_serving_tenants_needs_a_flag() {
    let builder = without_landlock().config("token_file = \"empty.toml\"");
    std::fs::write(builder.folder().join("empty.toml"), "").unwrap();
    let error = builder.try_start().err().unwrap();
    assert_mentions(&error, "no Landlock");
    assert_mentions(&error, "--allow-unconfined");

    // The test kit passes the flag along with a tenant.
    let gateway = without_landlock().tenant("alice").start();
    assert_works(&connect_as(&gateway, "alice").unwrap());
}

#[test]
fn a_worker_cannot_read_the_token_file_and_a_failure_says_what_was_denied() {
    let start = |needed: &str| {
        let config = "[workers]\nenvironment = [\"NEEDED\"]\nread_paths = [\".\"]";
        let builder = Gateway::builder().config(config).tenant("alice");
        let folder = builder.folder().to_owned();
        std::fs::write(folder.join("driver.c"), include_str!("nosy_driver.c")).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so"]);
        assert!(compiler.current_dir(&folder).status().ok()?.success());
        let builder = builder.device("cuda").with(|command| {
            command.env("LD_LIBRARY_PATH", &folder);
            command.env("NEEDED", folder.join(needed));
        });
        let log = builder.try_start().err().unwrap();
        (!log.contains("no Landlock")).then_some(log)
    };
    let (Some(allowed), Some(denied)) = (start("driver.c"), start("tokens.toml")) else {
        return skip("there is no C compiler, or no Landlock");
    };
    assert!(
        allowed.ends_with("device 0: out of memory (MOCK)\n"),
        "{allowed}"
    );
    let (_, paths) = denied.split_once("confinement denied it ").expect(&denied);
    assert_mentions(paths, "/tokens.toml");
    assert_mentions(paths, "workers.read_paths");
}
