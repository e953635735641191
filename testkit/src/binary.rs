//! Finds the gateway's binary, and builds it if cargo has not.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::SystemTime;

const NAME: &str = "farwarp-gateway";

/// The folders whose code goes into it.
const SOURCES: [&str; 4] = ["gateway/src", "protocol/src", "ptx-vm/src", "transport/src"];

/// `FARWARP_TEST_GATEWAY`, else the binary beside the test or in the target folder.
pub fn gateway_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(find);
    &BINARY
}

fn find() -> PathBuf {
    if let Some(path) = std::env::var_os("FARWARP_TEST_GATEWAY") {
        return std::path::absolute(path).expect("FARWARP_TEST_GATEWAY is a path");
    }
    let test = std::env::current_exe().expect("the test knows its own path");
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    // A doctest runs from a temporary folder.
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let folders = test.ancestors().skip(1).take(2).map(Path::to_path_buf);
    let found = folders
        .chain([workspace.join(target).join("debug")])
        .map(|folder| folder.join(NAME))
        .find(|path| path.is_file());
    let is_stale = |binary: &Path| {
        let mut sources = SOURCES.iter();
        sources.any(|folder| last_change(&workspace.join(folder)) > last_change(binary))
    };
    match (found, std::env::var_os("CARGO")) {
        (Some(binary), cargo) if cargo.is_none() || !is_stale(&binary) => binary,
        (_, cargo) => {
            let mut cargo = Command::new(cargo.unwrap_or("cargo".into()));
            cargo.current_dir(workspace).args(["build", "-p", NAME]);
            if test
                .ancestors()
                .nth(2)
                .is_some_and(|at| at.ends_with("release"))
            {
                cargo.arg("--release");
            }
            build(cargo)
        }
    }
}

fn last_change(path: &Path) -> Option<SystemTime> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|e| last_change(&e.path())).max()?,
        Err(_) => path.metadata().and_then(|facts| facts.modified()).ok(),
    }
}

fn build(mut cargo: Command) -> PathBuf {
    // Build scripts watch these, so the test's own values would make cargo rebuild their crates.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_CRATE_", "OUT_DIR"];
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(&name);
        }
    }
    let output = cargo
        .args(["--quiet", "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .unwrap_or_else(|error| {
            panic!("no {NAME}, and no cargo ({error}): set FARWARP_TEST_GATEWAY")
        });
    assert!(output.status.success(), "cannot build {NAME}");
    let messages = String::from_utf8_lossy(&output.stdout);
    let path = messages.rsplit_once(r#""executable":""#);
    let path = path.and_then(|(_, rest)| rest.split('"').next());
    path.expect("cargo names the binary that it built").into()
}
