//! Confinement belongs to a thread, so each test confines one of its own, with a GPU worker's plan.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, test_kill_process};

use super::denials::Denials;
use super::paths::worker_plan;
use super::{Plan, check_support, enter};
use crate::config::Workers;

/// A plan that allows `folder`, as `/usr/lib` is allowed, with these secrets beneath it.
fn plan(folder: &Path, hidden: &[&str]) -> Plan {
    let config = Workers {
        read_paths: vec![folder.into()],
        ..Workers::default()
    };
    let hidden = hidden.iter().map(|name| folder.join(name));
    worker_plan(true, &config, hidden.collect())
}

fn confined(plan: &Plan, diagnose: bool, body: impl FnOnce(Option<Denials>) + Send) {
    if let Err(why) = check_support() {
        return farwarp_testkit::skip(&why);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| body(enter(plan, diagnose).unwrap()));
    });
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(outcome: std::io::Result<T>) {
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[test]
fn secrets_are_unreadable_even_beneath_an_allowed_folder() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    fs::create_dir_all(at("etc/archive")).unwrap();
    fs::create_dir_all(at("cache/bob")).unwrap();
    let secrets = [
        "etc/tokens.toml",
        "etc/tokens.toml.bak",
        "etc/archive/key1.pem",
        "cache/bob/entry",
    ];
    for name in secrets.into_iter().chain(["libx.so", "etc/other"]) {
        fs::write(at(name), name).unwrap();
    }
    symlink("archive/key1.pem", at("etc/key.pem")).unwrap();
    symlink("etc", at("alias")).unwrap();

    let plan = plan(root.path(), &["etc/tokens.toml", "etc/key.pem", "cache"]);
    confined(&plan, false, |_| {
        assert_eq!(fs::read_to_string(at("libx.so")).unwrap(), "libx.so");
        assert_eq!(fs::read_to_string(at("alias/other")).unwrap(), "etc/other");
        for name in secrets
            .into_iter()
            .chain(["etc/key.pem", "alias/tokens.toml"])
        {
            assert_denied(fs::read(at(name)));
        }
        assert_denied(fs::read_dir(at("cache/bob")));
    });
}

#[test]
fn files_cannot_be_changed() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("libx.so");
    fs::write(&file, "code").unwrap();
    confined(&plan(root.path(), &[]), false, |_| {
        assert_denied(fs::write(&file, "other"));
        assert_denied(fs::write(root.path().join("new"), ""));
        assert_denied(fs::remove_file(&file));
        assert_denied(fs::set_permissions(&file, Permissions::from_mode(0o777)));
    });
    assert_eq!(fs::read_to_string(file).unwrap(), "code");
}

#[test]
fn no_socket_can_be_reached() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("admin.sock");
    let _admin = UnixListener::bind(&path).unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    confined(&plan(root.path(), &[]), false, |_| {
        let refused = UnixStream::connect(&path).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::NotFound);
        assert_denied(TcpStream::connect(tcp.local_addr().unwrap()));
        assert_denied(UdpSocket::bind("127.0.0.1:0"));
        assert_denied(UnixDatagram::unbound());
    });
    UnixStream::connect(&path).unwrap();
}

#[test]
fn other_processes_cannot_be_read_signalled_or_started() {
    let root = tempfile::tempdir().unwrap();
    let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_child(&other);
    confined(&plan(root.path(), &[]), false, |_| {
        for file in ["environ", "cmdline", "maps", "mem"] {
            assert_denied(fs::File::open(format!("/proc/{}/{file}", other.id())));
        }
        assert_denied(test_kill_process(pid).map_err(Into::into));
        assert!(Command::new("true").status().is_err());
    });
    test_kill_process(pid).unwrap();
    other.wait().unwrap();
}

#[test]
fn what_the_driver_does_still_works() {
    let root = tempfile::tempdir().unwrap();
    confined(&plan(root.path(), &[]), false, |_| {
        std::thread::spawn(|| {
            let thread = rustix::thread::gettid().as_raw_nonzero();
            fs::write(format!("/proc/self/task/{thread}/comm"), "cuda-EvtHandlr").unwrap();
            for file in ["self/maps", "devices", "sys/vm/mmap_min_addr", "cpuinfo"] {
                fs::read(Path::new("/proc").join(file)).unwrap();
            }
            fs::read_dir("/sys/devices").unwrap();
            UnixStream::pair().unwrap();
        })
        .join()
        .unwrap();
    });
}

#[test]
fn a_diagnosis_names_what_was_denied() {
    let (allowed, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let [near, far] = [&allowed, &other].map(|folder| folder.path().join("libx.so"));
    fs::write(&near, "").unwrap();
    fs::write(&far, "").unwrap();
    confined(&plan(allowed.path(), &[]), true, |denials| {
        let Some(denials) = denials else {
            return farwarp_testkit::skip("this system has no seccomp notifications");
        };
        fs::read(&near).unwrap();
        assert_eq!(denials.describe(), "confinement denied it no path");
        assert_denied(fs::read(&far));
        assert_denied(fs::write(&near, ""));
        let text = denials.describe();
        assert!(text.contains(far.to_str().unwrap()), "{text}");
        assert!(
            text.contains(&format!("{} to write", near.display())),
            "{text}"
        );
    });
}
