use farwarp::ErrorKind;
use farwarp_testkit::Gateway;

use crate::support::certificate::{TLS, issue};
use crate::support::job::{Job, assert_works};
use crate::support::relay::Relay;
use crate::support::{assert_fails, assert_mentions, client};

#[test]
fn a_session_runs_over_tls_and_the_client_checks_the_certificate() {
    let builder = Gateway::builder().config(TLS).tenant("alice");
    let stranger = issue(builder.folder(), "stranger");
    let authority = issue(builder.folder(), "authority");
    for name in ["fullchain.pem", "privkey.pem"] {
        let path = builder.folder().join(name);
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let gateway = builder.start();
    assert!(gateway.url().starts_with("wss://"));
    let at = |url: &str| {
        client(url)
            .token(gateway.token("alice"))
            .connect_to(gateway.address())
    };

    let gpu = at(gateway.url()).ca_file(&authority).connect().unwrap();
    let mut job = Job::new(&gpu).unwrap();
    job.exercise(1, 8 << 20).unwrap();
    job.fault().unwrap();
    assert_fails(job.verify(), ErrorKind::Fault, "store_to");

    let untrusted = at(gateway.url()).ca_file(stranger).connect();
    assert_fails(untrusted, ErrorKind::Tls, "certificate");
    let misnamed = at("wss://localhost").ca_file(&authority).connect();
    assert_fails(misnamed, ErrorKind::Tls, "localhost");
    let plain = at(&gateway.url().replace("wss", "ws")).connect();
    assert_mentions(&plain.unwrap_err().to_string(), "use wss://");
}

#[test]
fn a_reload_takes_a_renewed_certificate_and_keeps_sessions() {
    let builder = Gateway::builder().config(TLS);
    let old = issue(builder.folder(), "old");
    let gateway = builder.start();
    let session = client(gateway.url()).ca_file(&old).connect().unwrap();

    let stale_key = std::fs::read(gateway.folder().join("privkey.pem")).unwrap();
    issue(gateway.folder(), "halfway");
    std::fs::write(gateway.folder().join("privkey.pem"), stale_key).unwrap();
    assert_mentions(&gateway.run(&["reload"]).unwrap_err(), "cannot use the key");
    client(gateway.url()).ca_file(&old).connect().unwrap();

    let new = issue(gateway.folder(), "new");
    gateway.run(&["reload"]).unwrap();
    client(gateway.url()).ca_file(new).connect().unwrap();
    assert_works(&session);
}

/// TCP's own handshake is one more round trip, which a relay does not see.
#[test]
fn connecting_takes_one_exchange_and_two_with_tls() {
    for (config, exchanges) in [("", 1), (TLS, 2)] {
        let builder = Gateway::builder().config(config);
        let authority = issue(builder.folder(), "authority");
        let gateway = builder.start();
        let relay = Relay::start(gateway.address());
        relay.rules(|rules| rules.most_flights = Some(exchanges));
        let through = client(gateway.url()).connect_to(relay.address);
        let gpu = through.ca_file(authority).connect().unwrap();
        relay.rules(|rules| rules.most_flights = None);
        assert_works(&gpu);
    }
}
