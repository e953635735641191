use std::time::Duration;

use super::*;

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gateway.toml");
    std::fs::write(&path, bytes).unwrap();
    let mut config = Config::load(&path).map_err(|error| format!("{error:#}"))?;
    config.path = None;
    Ok(config)
}

#[test]
fn sizes_take_their_usual_spellings() {
    for (written, bytes) in [
        ("\"2GiB\"", 2 << 30),
        ("\"2 gib\"", 2 << 30),
        ("\"2Gi\"", 2 << 30),
        ("\"1.5 GB\"", 1_500_000_000),
        ("\"2G\"", 2_000_000_000),
        ("\" 512MiB \"", 512 << 20),
        ("4096", 4096),
        ("\"unlimited\"", u64::MAX),
    ] {
        let config = load(format!("quota.gpu_memory = {written}")).unwrap();
        assert_eq!(config.quota.gpu_memory, Some(bytes), "{written}");
    }
}

#[test]
fn durations_take_their_usual_spellings() {
    for (written, millis) in [
        ("500ms", 500),
        ("500 ms", 500),
        ("1.5s", 1500),
        ("2000µs", 2),
        ("2m", 120_000),
        ("2M", 120_000),
        ("2 minutes", 120_000),
        ("1h 30min", 5_400_000),
    ] {
        let config = load(format!("timeouts.grace = \"{written}\"")).unwrap();
        assert_eq!(
            config.timeouts.grace,
            Duration::from_millis(millis),
            "{written}"
        );
    }
    assert_eq!(
        load("timeouts.idle = \"never\"").unwrap().timeouts.idle,
        None
    );
}

#[test]
fn a_mistake_names_its_key_and_line() {
    for (table, line, advice) in [
        ("quota", "gpu_memroy = \"1GiB\"", "expected one of"),
        ("quota", "gpu_memory = \"lots\"", "512MiB"),
        ("quota", "gpu_memory = \"1,5GB\"", "512MiB"),
        ("quota", "gpu_memory = -1", "512MiB"),
        ("tenants.alice", "session = 1", "`sessions`"),
        ("timeouts", "grace = 30", "30s"),
        ("timeouts", "heartbeat = \"0s\"", "above zero"),
        ("timeouts", "stall = \"999999years\"", "30s"),
        ("limits", "sessions = 0", "nonzero"),
        ("limits", "window = \"1kB\"", "2MiB"),
        ("limits", "module_size = \"2GiB\"", "1GiB"),
        ("compiler", "memory = \"1MiB\"", "512MiB"),
        ("log", "format = \"xml\"", "json"),
    ] {
        let error = load(format!("# a comment\n[{table}]\n{line}\n")).unwrap_err();
        for part in ["gateway.toml", "line 3", line, advice] {
            assert!(error.contains(part), "no `{part}` in: {error}");
        }
    }
}

#[test]
fn the_editor_makes_no_difference() {
    let text = "device = \"cpu\"\n\n[timeouts]\ngrace = \"7s\" # note\n";
    let expected = load(text).unwrap();
    assert_eq!(expected.timeouts.grace, Duration::from_secs(7));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&windows).unwrap(), expected);
    assert_eq!(load(utf16).unwrap(), expected);
    assert_eq!(load(text.trim_end()).unwrap(), expected);
}

#[test]
fn a_tenant_inherits_what_it_does_not_set() {
    let text = "quota = { sessions = 2, handles = 9 }\ntenants.alice.sessions = \"unlimited\"";
    let config = load(text).unwrap();
    let [alice, bob] = ["alice", "bob"].map(|name| config.quota_of(&name.parse().unwrap()));
    assert_eq!((alice.sessions, alice.handles), (u64::MAX, 9));
    assert_eq!((bob.sessions, bob.cache), (2, Quota::DEFAULT.cache));
}

#[test]
fn tenant_names_cannot_escape_a_path_or_a_label() {
    for name in [
        "",
        "..",
        "a/b",
        "a\"b",
        "a\nb",
        "-a",
        "anonymous",
        &"a".repeat(65),
    ] {
        assert!(name.parse::<Tenant>().is_err(), "{name:?}");
    }
    assert!("Ada.L-2@lab".parse::<Tenant>().is_ok());
}
