//! `netsim sweep` and its files.

use std::io::Cursor;

use base64::Engine;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::experiment::{command, refusal, succeed};

#[test]
fn a_sweep_writes_one_page_and_exports_that_agree() {
    let folder = tempfile::tempdir().unwrap();
    let what = "--pattern reduced,interleaved --steps 2 --kernels 2,8 --jobs 1,2 --budget none";
    let files = "--report page --plot plot --json json --csv csv --hdr-log log";
    let flags = format!("sweep --device cpu --rtt 10ms,0 --seed 5 {what} {files}");
    let output = succeed(command(&flags).current_dir(&folder));
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();

    let json: Value = serde_json::from_str(&read("json")).unwrap();
    assert!(json["link"]["seed"] == 5 && json["device"]["kind"] == "cpu");
    let rows = json["rows"].as_array().unwrap();
    // At each round trip: both patterns under both policies, shorter steps under both, fewer jobs.
    assert_eq!(rows.len(), 2 * (4 + 2 + 1));
    let short_steps = rows
        .iter()
        .find(|row| row["kernels"] == 2 && row["rtt_ms"] == 10.0);
    let short_steps = short_steps.unwrap();
    assert!(short_steps["launches"] == 16 && short_steps["round_trips"] == 8);

    let csv = read("csv");
    let mut csv = csv::Reader::from_reader(csv.as_bytes());
    let column = csv
        .headers()
        .unwrap()
        .iter()
        .position(|name| name == "launches");
    let launches = csv
        .records()
        .map(|record| record.unwrap()[column.unwrap()].to_owned());
    assert!(launches.eq(rows.iter().map(|row| row["launches"].to_string())));

    let log = read("log");
    let intervals =
        IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => Some(interval),
            _ => None,
        });
    let intervals: Vec<_> = intervals.collect();
    assert_eq!(intervals.len(), rows.len());
    let tag = "launch/reduced/strict/10ms/2/2";
    let interval = intervals
        .iter()
        .find(|one| one.tag().unwrap().as_str() == tag);
    let encoded = base64::prelude::BASE64_STANDARD.decode(interval.unwrap().encoded_histogram());
    let waits: Histogram<u64> =
        (Deserializer::new().deserialize(&mut Cursor::new(encoded.unwrap()))).unwrap();
    assert_eq!(waits.len(), 8);

    let page = read("page");
    let headings = [
        "Slowdown",
        "busy",
        "sits idle",
        "launches between syncs",
        "jobs",
        "Waits",
    ];
    for expected in headings
        .into_iter()
        .chain(["seed 5", "CPU device", "verified"])
    {
        assert!(page.contains(expected), "no `{expected}` on the page");
    }
    assert_eq!(page.matches("<svg").count(), 2 + 2 + 2 + 2 + 1 + 2);
    for outside in ["<script", "<link", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(outside), "`{outside}` on the page");
    }
    assert!(read("plot").starts_with("<svg") && read("plot").contains("interleaved"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("keep the device 90% busy"));
}

#[test]
fn a_list_that_no_pattern_would_use_is_refused() {
    let message = refusal(&mut command("sweep --pattern naive --jobs 1,2"));
    assert!(message.contains("`interleaved` or `pool`"), "{message}");
    let message = refusal(&mut command("sweep --rtt 0,70"));
    assert!(message.contains("70ms"), "{message}");
}
