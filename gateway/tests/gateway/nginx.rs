//! The sample config, with only its port, paths and upstream changed.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};

use farwarp::ErrorKind;
use farwarp_testkit::{Gateway, eventually, skip};

use crate::support::certificate::issue;
use crate::support::job::Job;
use crate::support::relay::{Cut, Relay, Way};
use crate::support::{assert_fails, client};

struct Nginx(Child);

impl Nginx {
    fn start(site: &str, folder: &Path) -> Option<Self> {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; {temporary}\n{site} }}"
        );
        std::fs::write(folder.join("nginx.conf"), config).unwrap();
        ["nginx", "/usr/sbin/nginx"]
            .into_iter()
            .find_map(|program| {
                let mut command = Command::new(program);
                command.args(["-c", "nginx.conf", "-p"]).arg(folder);
                command.spawn().ok().map(Self)
            })
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn sessions_work_resume_and_are_refused_through_nginx() {
    let gateway = Gateway::builder().tenant("alice").start();
    let authority = issue(gateway.folder(), "authority");
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let site = include_str!("deploy/nginx.conf")
        .replace("listen 443", &format!("listen {address}"))
        .replace("/etc/farwarp", gateway.folder().to_str().unwrap())
        .replace("127.0.0.1:7400", &gateway.address().to_string());
    let Some(_nginx) = Nginx::start(&site, gateway.folder()) else {
        return skip("nginx is not installed");
    };
    eventually("nginx listens", || TcpStream::connect(address).is_ok());

    let relay = Relay::start(address);
    let through = client(&format!("wss://{}", relay.address)).ca_file(authority);
    let wrong = through.clone().token("wrong").connect();
    assert_fails(wrong, ErrorKind::Unauthorized, "wrong");
    let gpu = through.token(gateway.token("alice")).connect().unwrap();
    let mut job = Job::new(&gpu).unwrap();
    let (after, is_half) = (1 << 20, false);
    let cuts = [Way::Up, Way::Down].map(|way| Cut {
        way,
        after,
        is_half,
    });
    relay.rules(|rules| rules.cuts.extend(cuts));
    job.exercise(1, 8 << 20).unwrap();
    assert_eq!(gpu.counters().reconnects(), 2);

    gateway.run(&["sessions", "end", "1"]).unwrap();
    assert_fails(job.verify(), ErrorKind::EndedByOperator, "operator");
}
