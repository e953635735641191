//! What an operator sees of a running gateway, and can do to it.

use farwarp::ErrorKind;
use farwarp_testkit::{Gateway, eventually};
use serde_json::Value;

use crate::support::http::{bearer, get, metric, sample, upgrade};
use crate::support::job::{Job, assert_works};
use crate::support::{assert_fails, assert_mentions, client, connect, connect_as};

#[test]
fn sessions_are_listed_and_one_can_be_ended() {
    let gateway = Gateway::builder().tenant("alice").start();
    let named = |name| {
        client(gateway.url())
            .token(gateway.token("alice"))
            .name(name)
            .connect()
    };
    let [training, serving] = ["träining run", "serving"].map(|name| named(name).unwrap());
    assert_works(&training);

    let list = gateway.run(&["sessions", "list", "--json"]).unwrap();
    let list: Vec<Value> = serde_json::from_str(&list).unwrap();
    assert_eq!(list.len(), 2);
    assert_eq!(list[0]["id"], training.session_info().id());
    assert_eq!(list[0]["tenant"], "alice");
    assert_eq!(list[0]["name"], "träining run");
    assert_eq!(list[0]["state"], "connected");
    assert_eq!(list[0]["launches"], 20);

    gateway
        .run(&["sessions", "end", &list[0]["id"].to_string()])
        .unwrap();
    assert_fails(
        training.mem_get_info(),
        ErrorKind::EndedByOperator,
        "operator",
    );
    assert_works(&serving);
    let table = gateway.run(&["sessions", "list"]).unwrap();
    assert!(
        table.lines().count() == 2 && table.ends_with("serving\n"),
        "{table}"
    );
    assert_mentions(
        &gateway.run(&["sessions", "end", "77"]).unwrap_err(),
        "no session 77",
    );
}

#[test]
fn metrics_count_by_tenant_and_outlast_the_session() {
    let gateway = Gateway::builder().tenant("alice").tenant("bob").start();
    let gpu = connect_as(&gateway, "alice").unwrap();
    let mut job = Job::new(&gpu).unwrap();
    job.exercise(1, 100_000).unwrap();
    let _invalid = gpu
        .load_module(farwarp::nvrtc::Ptx::from_src("nonsense"))
        .unwrap();
    gpu.synchronize().unwrap_err();
    gpu.clear_error().unwrap();

    for sessions in [1, 0] {
        let alice = |name| metric(&gateway, "alice", name);
        assert_eq!(alice("sessions"), sessions);
        assert_eq!(alice("gpu_memory_bytes") > 0, sessions > 0);
        assert_eq!((alice("launches_total"), alice("errors_total")), (20, 1));
        assert!((100_000..110_000).contains(&alice("received_bytes_total")));
        assert!((100_000..110_000).contains(&alice("sent_bytes_total")));
        assert!(alice("wait_seconds_count") >= 2);
        assert_eq!(metric(&gateway, "bob", "launches_total"), 0);
        gpu.close().ok();
        eventually("its worker is gone", || {
            gateway.log().contains("session ended")
        });
    }
}

#[test]
fn metrics_need_a_token_and_a_tenant_sees_only_its_own() {
    let gateway = Gateway::builder().tenant("alice").tenant("bob").start();
    let scraper = gateway
        .run(&["token", "create", "prometheus", "--metrics"])
        .unwrap();
    gateway.run(&["reload"]).unwrap();
    let scraper = bearer(scraper.trim());

    assert_eq!(get(&gateway, "/healthz", &[]).status, 200);
    assert_eq!(get(&gateway, "/metrics", &[]).status, 401);
    assert_eq!(upgrade(&gateway, &[&scraper]).status, 401);
    let own = get(&gateway, "/metrics", &[&bearer(gateway.token("alice"))]).body;
    assert!(own.contains("alice") && !own.contains("bob") && !own.contains("refusals"));
    let all = get(&gateway, "/metrics", &[&scraper]).body;
    assert_eq!(sample(&all, "sessions{tenant=\"bob\"}"), Some(0.0));
    assert_eq!(
        sample(&all, "refusals_total{reason=\"unauthorized\"}"),
        Some(2.0)
    );
}

#[test]
fn a_clients_name_stays_plain_text() {
    let name = "x\"} 1\nforged 2 \u{1b}[2J\u{202e}<b>";
    for format in ["text", "json"] {
        let gateway = Gateway::builder().args(["--log-format", format]).start();
        let _gpu = client(gateway.url()).name(name).connect().unwrap();
        let (log, table) = (gateway.log(), gateway.run(&["sessions", "list"]).unwrap());
        for text in [&log, &table] {
            assert_mentions(text, "forged 2");
            assert!(!text.contains(['\u{1b}', '\u{202e}']) && !text.contains("\nforged"));
        }
        assert!(!get(&gateway, "/metrics", &[]).body.contains("forged"));
        if format == "json" {
            let mut events = log
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap());
            let started = events
                .find(|event| event["message"] == "session started")
                .unwrap();
            assert_eq!(
                started["name"],
                "x\"} 1\u{fffd}forged 2 \u{fffd}[2J\u{fffd}<b>"
            );
        }
    }
}

#[test]
fn a_bad_reload_changes_nothing_and_a_fixed_key_asks_for_a_restart() {
    let gateway = Gateway::with_config("limits.sessions = 1");
    let gpu = connect(&gateway);
    gateway.rewrite_config("limits.sessions = 2\nlimits.sesions = 3");
    assert_mentions(&gateway.run(&["reload"]).unwrap_err(), "line 2");
    assert_eq!(upgrade(&gateway, &[]).refusal(), (503, "full"));

    gateway.rewrite_config("limits.sessions = 2\nworkers.warm = 3");
    gateway.run(&["reload"]).unwrap();
    assert_mentions(&gateway.log(), "a change to `workers` needs a restart");
    assert_eq!(upgrade(&gateway, &[]).status, 101);
    assert_works(&gpu);
}
