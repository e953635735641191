//! Who gets in, and what the others are told.

use farwarp::ErrorKind;
use farwarp_protocol::handshake::{SESSION_HEADER, SUBPROTOCOL};
use farwarp_testkit::{Gateway, is_cuda};

use crate::support::http::{bearer, exchange, get, upgrade, upgrade_to};
use crate::support::job::{Job, assert_works};
use crate::support::{assert_fails, assert_mentions, client, connect, connect_as};

#[test]
fn only_the_right_token_gets_in_and_no_token_is_stored_or_logged() {
    let builder = Gateway::builder().tenant("alice");
    let gateway = builder.args(["--log-level", "debug"]).start();
    let token = gateway.token("alice");
    let wrong = format!("fw_{}", "0".repeat(64));
    let with = |token: &str| client(gateway.url()).token(token).name(token).connect();

    let none = client(gateway.url()).connect();
    assert_fails(none, ErrorKind::Unauthorized, "needs a token");
    assert_fails(with(&wrong), ErrorKind::Unauthorized, "wrong");
    let gpu = with(&format!("{token}\r\n")).unwrap();
    assert_eq!(gpu.session_info().tenant(), Some("alice"));
    assert_works(&gpu);

    let file = std::fs::read_to_string(gateway.folder().join("tokens.toml")).unwrap();
    let hash = file.split('"').find(|part| part.len() == 64).unwrap();
    assert_fails(with(hash), ErrorKind::Unauthorized, "wrong");
    for text in [&file, &gateway.log()] {
        assert!(
            !text.contains(&token[3..]) && !text.contains(&wrong),
            "{text}"
        );
    }
}

#[test]
fn a_reload_applies_tokens_and_ends_only_the_revoked_sessions() {
    let gateway = Gateway::builder().tenant("alice").tenant("bob").start();
    let [mut alice, mut bob] =
        ["alice", "bob"].map(|name| Job::new(&connect_as(&gateway, name).unwrap()).unwrap());
    let carol = client(gateway.url()).token(gateway.run(&["token", "create", "carol"]).unwrap());
    gateway.run(&["token", "revoke", "bob"]).unwrap();
    assert_fails(carol.connect(), ErrorKind::Unauthorized, "wrong");
    bob.exercise(1, 10).unwrap();

    gateway.run(&["reload"]).unwrap();
    farwarp_testkit::eventually("bob's session ends", || bob.verify().is_err());
    assert_fails(bob.verify(), ErrorKind::Revoked, "revoked");
    assert_fails(
        connect_as(&gateway, "bob"),
        ErrorKind::Unauthorized,
        "revoked",
    );
    alice.exercise(1, 10).unwrap();
    assert_works(&carol.connect().unwrap());
}

#[test]
fn revoking_the_last_token_does_not_open_the_gateway() {
    let mut gateway = Gateway::builder().tenant("alice").start();
    gateway.run(&["token", "revoke", "alice"]).unwrap();
    gateway.signal(libc::SIGHUP);
    farwarp_testkit::eventually("it reloads", || gateway.log().contains("reloaded"));
    assert_eq!(upgrade(&gateway, &[]).refusal(), (401, "unauthorized"));
    let old = upgrade(&gateway, &[&bearer(gateway.token("alice"))]);
    assert_eq!(old.refusal(), (401, "unauthorized"));
}

#[test]
fn a_resume_needs_the_same_tenant_and_the_secret() {
    let gateway = Gateway::builder().tenant("alice").tenant("bob").start();
    let [alice, bob] = ["alice", "bob"].map(|name| bearer(gateway.token(name)));
    let first = upgrade(&gateway, &[&alice]);
    let ticket = first.header(SESSION_HEADER).unwrap();
    let resume =
        |who: &str, ticket: &str| upgrade(&gateway, &[who, &format!("{SESSION_HEADER}: {ticket}")]);
    let assert_others_learn_nothing = || {
        let shortened = &ticket[..ticket.len() - 1];
        for (who, ticket) in [(&bob, ticket), (&alice, shortened), (&alice, "1")] {
            assert_eq!(resume(who, ticket).refusal(), (404, "no_such_session"));
        }
        assert_eq!(resume("X: y", ticket).refusal(), (401, "unauthorized"));
    };

    assert_others_learn_nothing();
    assert_eq!(resume(&alice, ticket).status, 101);
    gateway.run(&["sessions", "end", "1"]).unwrap();
    assert_eq!(resume(&alice, ticket).refusal(), (410, "ended_by_operator"));
    assert_others_learn_nothing();
}

#[test]
fn a_browser_gets_in_only_from_a_listed_origin() {
    let gateway = Gateway::with_config("allowed_origins = [\"https://App.example:443/\"]");
    assert_eq!(
        upgrade(&gateway, &["Origin: https://app.example"]).status,
        101
    );
    for origin in ["https://app.example.org", "http://app.example", "null", ""] {
        let reply = upgrade(&gateway, &[&format!("Origin: {origin}")]);
        assert_eq!(reply.refusal(), (403, "origin_refused"));
    }
    let unlisted = upgrade(Gateway::shared(), &["Origin: http://localhost"]);
    assert_eq!(unlisted.refusal(), (403, "origin_refused"));
}

#[test]
fn an_unknown_version_is_told_which_one_the_gateway_speaks() {
    let reply = upgrade_to(Gateway::shared(), "farwarp.v99", &[]);
    assert_eq!(reply.refusal(), (400, "unknown_version"));
    assert_mentions(&reply.body, SUBPROTOCOL);
    assert_mentions(&reply.body, "farwarp.v99");
    let reply = upgrade_to(Gateway::shared(), "farwarp.v99, farwarp.v1", &[]);
    assert_eq!(reply.header("sec-websocket-protocol"), Some(SUBPROTOCOL));
}

#[test]
fn other_requests_get_plain_answers() {
    let gateway = Gateway::shared();
    let ask = |request: &str| {
        let reply = exchange(gateway.address(), request);
        (reply.status, reply.body)
    };
    assert_eq!(
        ask("GET /healthz?x=1 HTTP/1.0\r\n\r\n"),
        (200, "ok\n".into())
    );
    assert_eq!(ask("HEAD /healthz HTTP/1.1\r\n\r\n"), (200, String::new()));
    assert_eq!(ask("POST /healthz HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(ask("GET /<b> HTTP/1.1\r\n\r\n").1.find("<b>"), None);
    assert_eq!(ask("\u{1}hello\r\n\r\n").0, 400);
    assert_eq!(get(gateway, "/other", &[]).status, 404);
    assert_mentions(&get(gateway, "/", &[]).body, "not a WebSocket upgrade");
}

#[test]
fn the_sdk_uses_the_first_gateway_that_has_room() {
    let [first, second] = [(); 2].map(|()| Gateway::with_config("limits.sessions = 1"));
    let either = client(first.url()).url(second.url());
    let sessions = [either.connect().unwrap(), either.connect().unwrap()];
    assert_eq!(sessions[0].session_info().url(), first.url());
    assert_eq!(sessions[1].session_info().url(), second.url());
    assert_fails(either.connect(), ErrorKind::Full, "full");

    sessions[0].close().unwrap();
    assert_eq!(either.connect().unwrap().session_info().url(), first.url());
}

#[test]
fn a_session_goes_to_the_least_loaded_device_or_the_one_it_asks_for() {
    let gateway = Gateway::builder()
        .device("cpu")
        .config("cpu.devices = 3")
        .start();
    let on = |ordinal| client(gateway.url()).device(ordinal).connect();
    let asked = [on(0).unwrap(), on(0).unwrap(), on(1).unwrap()];
    let stream = asked[2].default_stream();
    let _held = stream.alloc_zeros::<u8>(1).unwrap();
    stream.synchronize().unwrap();
    let placed = [(); 3].map(|()| connect(&gateway));
    assert_eq!(placed.each_ref().map(|gpu| gpu.ordinal()), [2, 2, 1]);
    assert_eq!(placed[0].session_info().device_count(), 3);
    assert_fails(on(3), ErrorKind::NoSuchDevice, "0 to 2");
}

#[test]
fn auto_says_what_it_chose_and_cuda_without_a_gpu_is_an_error() {
    let hide_gpus = |command: &mut std::process::Command| {
        command.env("CUDA_VISIBLE_DEVICES", "");
    };
    let without = || Gateway::builder().with(hide_gpus);
    let log = without().device("auto").start().log();
    assert_mentions(&log, "serving the device `cpu`");
    assert_mentions(&log, "driver");
    let error = without().device("cuda").try_start().err().unwrap();
    assert_mentions(&error, "error: cannot serve the device `cuda`");
    if is_cuda() {
        let log = Gateway::builder().device("auto").start().log();
        assert_mentions(&log, "serving the device `cuda`");
    }
}
