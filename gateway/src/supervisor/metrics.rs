//! `/metrics`, in Prometheus's text format. No text that a client chose appears in it.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use farwarp_protocol::Code;
use tungstenite::http::{HeaderValue, StatusCode, header};

use super::Supervisor;
use super::http::{self, Request, Response};
use super::ledger::{Ledger, Refusal};
use super::policy::Policy;
use super::totals::Totals;
use crate::config::{Quota, Tenant};
use crate::session::{Resource, WAIT_BUCKETS};
use crate::tokens::Scope;

pub async fn page(supervisor: &Supervisor, request: &Request) -> Result<Response, Refusal> {
    let policy = supervisor.policy();
    let identity = policy.identify(http::bearer(request));
    let identity = identity.map_err(|why| Refusal::new(Code::UNAUTHORIZED, why))?;
    let is_tenant = matches!(identity.token, Some((_, Scope::Sessions)));
    let only = is_tenant.then_some(&identity.tenant);
    supervisor.refresh(only).await;

    let mut page = Page::default();
    let ledger = supervisor.ledger.lock();
    let mut rows = rows(&ledger, &policy);
    rows.retain(|row| only.is_none_or(|only| *only == row.tenant));
    if only.is_none() {
        page.gateway(supervisor, &ledger);
    }
    drop(ledger);
    page.tenants(&rows);

    let mut response = http::plain(StatusCode::OK, page.text);
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, format);
    Ok(response)
}

struct Row {
    tenant: Tenant,
    totals: Totals,
    /// In the order of [`SHARES`].
    held: [u64; SHARES.len()],
    quota: Quota,
    disconnected: u64,
}

/// The metric of each share, what it is, and its quota.
type Share = (&'static str, &'static str, fn(&Quota) -> u64);
const SHARES: [Share; 5] = [
    ("sessions", "Open sessions", |q| q.sessions),
    ("gpu_memory_bytes", "GPU memory held", |q| q.gpu_memory),
    ("host_memory_bytes", "Host memory set aside", |q| {
        q.host_memory
    }),
    ("handles", "Handles held", |q| q.handles),
    ("graph_nodes", "Graph nodes held", |q| q.graph_nodes),
];

/// Every tenant that could connect has a row, so that its series begin at zero.
fn rows(ledger: &Ledger, policy: &Policy) -> Vec<Row> {
    let mut all: BTreeMap<Tenant, Totals> = ledger.totals.clone();
    let tokens = policy.tokens.iter().flat_map(|file| &file.all);
    let tenants = tokens.filter(|token| token.scope == Scope::Sessions);
    let anonymous = policy.tokens.is_none().then(Tenant::anonymous);
    for tenant in tenants.map(|token| token.tenant.clone()).chain(anonymous) {
        all.entry(tenant).or_default();
    }
    for entry in ledger.sessions.values() {
        let totals = all.entry(entry.tenant().clone()).or_default();
        totals.add(&entry.status);
    }
    let row = |(tenant, totals): (Tenant, Totals)| {
        let sessions = || ledger.of_tenant(&tenant);
        let held = |resource| ledger.held_by(&tenant, resource);
        Row {
            held: [
                sessions().count() as u64,
                held(Resource::DeviceMemory),
                held(Resource::HostMemory),
                held(Resource::Handles),
                held(Resource::GraphNodes),
            ],
            disconnected: sessions().filter(|entry| !entry.status.connected).count() as u64,
            quota: policy.config.quota_of(&tenant),
            tenant: tenant.clone(),
            totals,
        }
    };
    all.into_iter().map(row).collect()
}

#[derive(Default)]
struct Page {
    text: String,
    family: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let name = format!("farwarp_{name}");
        let _ = writeln!(self.text, "# HELP {name} {help}.\n# TYPE {name} {kind}");
        self.family = name;
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let label = |(name, value): &(&str, &str)| {
            let value = value.replace('\\', r"\\").replace('"', r#"\""#);
            format!("{name}=\"{}\"", value.replace('\n', r"\n"))
        };
        let labels = match labels.iter().map(label).collect::<Vec<_>>().join(",") {
            none if none.is_empty() => none,
            some => format!("{{{some}}}"),
        };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
    }

    fn gateway(&mut self, supervisor: &Supervisor, ledger: &Ledger) {
        self.family("build_info", "gauge", "The gateway's version");
        self.sample("", &[("version", env!("CARGO_PKG_VERSION"))], 1);
        self.family("draining", "gauge", "1 while the gateway shuts down");
        self.sample("", &[], u8::from(ledger.is_draining));
        self.family("workers_confined", "gauge", "1 if workers are confined");
        self.sample("", &[], u8::from(supervisor.pool.is_confined()));
        self.family(
            "pending_connections",
            "gauge",
            "Connections not yet sessions",
        );
        self.sample("", &[], supervisor.pending.count());
        self.family("refusals_total", "counter", "Requests refused");
        for (reason, count) in &ledger.refusals {
            self.sample("", &[("reason", reason)], count);
        }
        self.family("device_sessions", "gauge", "Open sessions on each device");
        let kind = supervisor.devices.kind_name();
        for (ordinal, name) in supervisor.devices.names.iter().enumerate() {
            let sessions = ledger
                .counted()
                .filter(|(_, entry)| entry.device == ordinal);
            let ordinal = ordinal.to_string();
            let labels = [("device", &*ordinal), ("kind", kind), ("name", name)];
            self.sample("", &labels, sessions.count());
        }
    }

    fn each(&mut self, rows: &[Row], name: &str, help: &str, value: impl Fn(&Row) -> Option<u64>) {
        let is_counter = name.ends_with("_total");
        self.family(name, if is_counter { "counter" } else { "gauge" }, help);
        for row in rows {
            if let Some(value) = value(row) {
                self.sample("", &[("tenant", row.tenant.as_str())], value);
            }
        }
    }

    fn tenants(&mut self, rows: &[Row]) {
        for (index, (name, help, limit)) in SHARES.into_iter().enumerate() {
            self.each(rows, name, help, |row| Some(row.held[index]));
            let limit = |row: &Row| Some(limit(&row.quota)).filter(|limit| *limit != u64::MAX);
            let help = format!("The limit on farwarp_{name}, where there is one");
            self.each(rows, &format!("quota_{name}"), &help, limit);
        }
        let help = "Open sessions that wait for their client to resume";
        self.each(rows, "disconnected_sessions", help, |row| {
            Some(row.disconnected)
        });

        let mut counter = |name, help, value: fn(&Totals) -> u64| {
            self.each(rows, name, help, |row| Some(value(&row.totals)));
        };
        counter("sessions_started_total", "Sessions begun", |t| t.started);
        counter("resumes_total", "Reconnections", |t| t.resumed);
        counter(
            "launches_total",
            "Kernel launches that clients queued",
            |t| t.work.launches,
        );
        counter(
            "submissions_total",
            "Kernels and graphs handed to a device",
            |t| t.work.submissions,
        );
        counter("received_bytes_total", "Bytes from clients", |t| {
            t.work.bytes_received
        });
        counter("sent_bytes_total", "Bytes to clients", |t| {
            t.work.bytes_sent
        });
        counter("errors_total", "Commands that failed", |t| t.work.errors);

        self.family("sessions_ended_total", "counter", "Sessions that are over");
        for row in rows {
            for (reason, count) in &row.totals.ended {
                let labels = [("tenant", row.tenant.as_str()), ("reason", reason)];
                self.sample("", &labels, count);
            }
        }
        self.waits(rows);
    }

    fn waits(&mut self, rows: &[Row]) {
        let help = "How long reads and syncs waited for the device";
        self.family("wait_seconds", "histogram", help);
        for row in rows {
            let (tenant, work) = (("tenant", row.tenant.as_str()), &row.totals.work);
            let bounds = WAIT_BUCKETS.map(|bound| bound.as_secs_f64().to_string());
            let bounds = bounds.iter().map(String::as_str).chain(["+Inf"]);
            let mut count = 0u64;
            for (bound, waits) in bounds.zip(work.waits) {
                count = count.saturating_add(waits);
                self.sample("_bucket", &[tenant, ("le", bound)], count);
            }
            self.sample("_sum", &[tenant], work.waited.as_secs_f64());
            self.sample("_count", &[tenant], count);
        }
    }
}
