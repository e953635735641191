//! `netsim probe`.

use farwarp_netsim::link::{Link, LinkConfig};
use farwarp_netsim::units::{parse_duration, parse_rate};
use farwarp_testkit::Gateway;

use crate::support::*;

#[test]
fn it_reports_the_tenant_the_quota_and_the_path() {
    let quota = "[quota]\ngpu_memory = \"1GiB\"";
    let gateway = Gateway::builder().tenant("alice").config(quota).start();
    let config = LinkConfig {
        bandwidth_up: Some(4_000_000),
        ..LinkConfig::with_rtt(millis(20))
    };
    let link = Link::start(config, gateway.address()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let token_file = folder.path().join("token");
    std::fs::write(
        &token_file,
        format!("\u{feff}{}\r\n", gateway.token("alice")),
    )
    .unwrap();

    let mut probe = netsim();
    probe.args([
        "probe",
        &format!("ws://{}", link.local_addr()),
        "--token-file",
    ]);
    let output = probe.arg(token_file).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    let figure = |label: &str| -> String {
        let row = text
            .lines()
            .find_map(|row| row.strip_prefix(label))
            .unwrap();
        row.split_whitespace().take(2).collect()
    };
    assert!(text.contains("accepted for the tenant alice") && text.contains("\nGPU "));
    assert!(farwarp_netsim::units::parse_size(&figure("Quota")).unwrap() <= 1 << 30);
    assert!(parse_duration(&figure("RTT")).unwrap() >= millis(20));
    assert!(
        parse_rate(&figure("Bandwidth")).unwrap() <= 4_200_000,
        "{text}"
    );
}

#[test]
fn a_wrong_token_and_a_missing_gateway_fail_with_their_cause() {
    let gateway = Gateway::builder().tenant("alice").start();
    let (_held, refusing) = refusing_address();
    for (url, cause) in [
        (gateway.url().to_string(), "token"),
        (format!("ws://{refusing}"), "refused"),
    ] {
        let mut probe = netsim();
        let output = probe
            .args(["probe", &url])
            .env("FARWARP_TOKEN", "hunter2")
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
