//! The commands that need no running gateway. `check` applies the rules of `serve` without listening.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use farwarp_gateway::Config;
use farwarp_testkit::{Gateway, gateway_binary};
use tempfile::TempDir;

use crate::support::assert_mentions;
use crate::support::certificate::issue;

struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn run(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(gateway_binary());
        let output = command
            .args(line.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        assert_mentions(&self.run(line).unwrap_err(), words);
    }
}

#[test]
fn off_loopback_needs_tokens_and_then_tls_or_a_flag() {
    let shell = Shell::new();
    issue(shell.0.path(), "authority");
    let tls = "--tls-cert fullchain.pem --tls-key privkey.pem";
    for address in ["0.0.0.0:0", "[::]:0"] {
        shell.refuses(&format!("check --listen {address} {tls}"), "loopback only");
        shell.refuses(
            &format!("check --listen {address} --allow-plaintext"),
            "loopback only",
        );
    }
    shell.run("check --listen [::1]:0").unwrap();

    let public = "check --listen 0.0.0.0:0 --token-file tokens.toml --allow-unconfined";
    shell.refuses(public, "tokens.toml does not exist");
    shell
        .run("token create alice --token-file tokens.toml")
        .unwrap();
    shell.refuses(public, "--allow-plaintext");
    shell.run(&format!("{public} --allow-plaintext")).unwrap();
    shell.run(&format!("{public} {tls}")).unwrap();
    shell
        .run("token revoke alice --token-file tokens.toml")
        .unwrap();
    shell.refuses(&format!("{public} {tls}"), "loopback only");
}

#[test]
fn serve_applies_the_same_rules_and_says_why_it_cannot_listen() {
    let error = Gateway::builder()
        .listen("0.0.0.0:0")
        .try_start()
        .err()
        .unwrap();
    assert_mentions(&error, "loopback only");
    let taken = Gateway::shared().address().to_string();
    let error = Gateway::builder().listen(&taken).try_start().err().unwrap();
    assert_mentions(&error, &format!("cannot listen on {taken}"));
}

#[test]
fn tokens_are_created_listed_and_revoked() {
    let shell = Shell::new();
    let file = shell.0.path().join("tokens.toml");
    fs::write(
        shell.0.path().join("g.toml"),
        "token_file = \"tokens.toml\"",
    )
    .unwrap();
    std::thread::scope(|scope| {
        for tenant in ["alice", "alice", "bob", "bob", "carol"] {
            let line = format!("token create {tenant} --config g.toml");
            scope.spawn(|| shell.run(&{ line }).unwrap());
        }
    });
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let list = || shell.run("token list --config g.toml").unwrap();
    assert_eq!(list().lines().count(), 6);

    let first_list = list();
    let row = first_list
        .lines()
        .find(|row| row.contains("alice"))
        .unwrap();
    shell
        .run(&format!("token revoke --id {} --config g.toml", &row[..12]))
        .unwrap();
    shell.run("token revoke bob --config g.toml").unwrap();
    assert_eq!(list().lines().count(), 3);
    assert!(list().contains("alice") && !list().contains(row));
    shell.refuses("token revoke dave --config g.toml", "matches `dave`");
    shell.refuses("token create a/b --config g.toml", "letters, digits");
    shell.refuses("token list", "--token-file");

    let (expected, text) = (list(), fs::read_to_string(&file).unwrap());
    fs::write(&file, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(list(), expected);
}

#[test]
fn a_token_file_that_cannot_be_read_is_neither_quoted_nor_overwritten() {
    let shell = Shell::new();
    let token = shell.run("token create alice --token-file t").unwrap();
    let file = shell.0.path().join("t");
    for (text, words) in [
        (format!("version = 1\n{token}"), "line 2"),
        (format!("version = 1\n{} = 1", token.trim()), "line 2"),
        ("version = 2\nother = 1".into(), "format version 2"),
    ] {
        fs::write(&file, &text).unwrap();
        let error = shell.run("token create bob --token-file t").unwrap_err();
        assert!(
            error.contains(words) && !error.contains(token.trim()),
            "{error}"
        );
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn the_example_config_shows_the_true_defaults() {
    let folder = TempDir::new().unwrap();
    let load = |text: &str| {
        let path = folder.path().join("gateway.toml");
        fs::write(&path, text).unwrap();
        Config::load(&path).unwrap()
    };
    let example = include_str!("deploy/gateway.toml");
    let uncommented = |with_examples: bool| {
        let mut is_example = false;
        let lines = example.lines().map(|line| {
            is_example = line.starts_with("# For example") || is_example && !line.is_empty();
            let setting = line.strip_prefix('#').filter(|rest| !rest.starts_with(' '));
            setting
                .filter(|_| with_examples || !is_example)
                .unwrap_or(line)
        });
        load(&lines.collect::<Vec<_>>().join("\n"))
    };
    let (plain, mut spelled_out) = (load(example), uncommented(false));
    let tenant = "alice".parse().unwrap();
    assert_eq!(spelled_out.quota_of(&tenant), plain.quota_of(&tenant));
    spelled_out.quota = plain.quota.clone();
    assert_eq!(spelled_out, plain);
    assert_eq!(uncommented(true).quota_of(&tenant).gpu_memory, 40 << 30);
}

#[test]
fn completions_and_a_missing_gateway() {
    let shell = Shell::new();
    for name in ["bash", "zsh", "fish"] {
        assert_mentions(
            &shell.run(&format!("completions {name}")).unwrap(),
            "tls-cert",
        );
    }
    shell.refuses(
        "sessions list --admin-socket none.sock",
        "no gateway answers at none.sock",
    );
}
