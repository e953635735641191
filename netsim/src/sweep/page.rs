//! The report: one HTML file with no script, and no reference to anything outside it.

use anyhow::Result;
use farwarp_netsim::units::format_duration;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

use super::chart::{GRID, Lines, colour, svg};
use super::view::{Knob, View};
use super::{enough, plots};
use crate::experiment::row::{Results, Row};
use crate::experiment::table;

pub fn render(results: &Results) -> Result<Vec<u8>> {
    let view = View::new(results);
    let patterns = legend(view.patterns.iter().zip((0..).map(colour)));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "netsim sweep: " (results.device.name) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "What distance costs" }
                (setting(&view))

                @if plots::has_native(&view) {
                    h2 { "Slowdown" }
                    p { "Remote time over native time for the same work. Both axes are logarithmic, \
                        with 0 ms drawn at the left edge. Below the dashed line, remote is faster." }
                } @else {
                    h2 { "Time" }
                    p { "There were no native runs to compare with. Both axes are logarithmic, \
                        with 0 ms drawn at the left edge." }
                }
                (patterns) (panels(&plots::slowdown(&view))?)
                (glossary(&view))

                h2 { "How busy the device is" }
                p { "The share of the run in which the device has unfinished work, \
                    by the gateway's clock. The dashed line is 90%." }
                (patterns) (panels(&plots::busy(&view))?)

                (timelines(&view)?)
                @for knob in [Knob::Kernels, Knob::Jobs] { (knob_section(&view, knob)?) }

                h2 { "Waits" }
                p { "How long the program blocks each time that it needs an answer. \
                    A pattern that only polls has no line." }
                (patterns) (panels(&plots::waits(&view))?)

                (measurements(&view))
            }
        }
    };
    Ok(page.into_string().into_bytes())
}

fn setting(view: &View) -> Markup {
    let results = view.results;
    let same_workload = |a: &&Row, b: &&Row| a.case.workload.name == b.case.workload.name;
    let first_link = view.main.iter().filter(|row| row.case.rtt == view.rtts[0]);
    let first_link: Vec<_> = first_link.copied().collect();
    html! {
        dl {
            dt { "device" } dd { (table::describe_device(&results.device)) }
            dt { "link" } dd { (table::describe_link(&results.link, &view.rtts)) }
            @for rows in first_link.chunk_by(same_workload) {
                @let case = rows[0].case;
                dt { (case.workload.name) } dd { ((case.workload.describe)(&case.size)) }
            }
        }
        @if cfg!(debug_assertions) { p.warning { "netsim was built without optimization." } }
        @if !results.complete { p.warning { "The sweep ended early, and some rows are missing." } }
        @for row in &results.rows {
            @if let Some(flaw) = &row.flaw {
                p.warning { (row.case.pattern.name) " gave a wrong result: " (flaw) }
            }
        }
    }
}

fn glossary(view: &View) -> Markup {
    let about = |name| view.rows(name, view.policies[0]).next();
    html! {
        dl {
            @for row in view.patterns.iter().filter_map(|name| about(name)) {
                dt { (row.case.pattern.name) } dd { (row.case.pattern.about) }
            }
            @for &policy in &view.policies {
                dt { (policy.name()) } dd { (table::explain(policy)) }
            }
        }
    }
}

fn timelines(view: &View) -> Result<Markup> {
    let traced = || view.main.iter().filter(|row| row.case.timeline.is_some());
    let Some((rtt, window)) = traced().find_map(|row| Some((row.case.rtt, row.case.timeline?)))
    else {
        return Ok(html! {});
    };
    let keys = [
        ("device busy", plots::BUSY),
        ("device idle", GRID),
        ("program blocked", plots::WAITING),
    ];
    Ok(html! {
        h2 { "Where the device sits idle" }
        p { "The first " (format_duration(window)) " of each run, at a round trip of "
            (format_duration(rtt)) ". Work too short to see is drawn as a hairline." }
        (legend(keys.into_iter()))
        .panels {
            @for &policy in &view.policies {
                @let rows: Vec<_> = traced().filter(|row| row.case.policy == policy).copied().collect();
                @if !rows.is_empty() {
                    (PreEscaped(plots::timeline(&format!("{} sync", policy.name()), &rows, window)?))
                }
            }
        }
    })
}

fn knob_section(view: &View, knob: Knob) -> Result<Markup> {
    let lines = enough::table(view, knob);
    let Some((headings, lines)) = lines.split_first() else {
        return Ok(html! {});
    };
    let curves = view.curves(knob);
    let swept = curves
        .iter()
        .filter(|curve| curve.at(view.rtts[0]).count() > 1);
    let charts: Vec<_> = swept.map(|curve| plots::knob(view, curve)).collect();
    Ok(html! {
        h2 { "How many " (knob.label()) " keep the device 90% busy" }
        p { (enough::NOTE) }
        (grid(headings, lines))
        @if !charts.is_empty() {
            (legend(view.rtts.iter().copied().map(format_duration).zip((0..).map(colour))))
            (panels(&charts)?)
        }
    })
}

fn measurements(view: &View) -> Markup {
    let is_main = |row: &&Row| row.case.size == view.main[0].case.size;
    let others: Vec<_> = view
        .results
        .rows
        .iter()
        .filter(|row| !is_main(row))
        .collect();
    html! {
        h2 { "Measurements" }
        p { "Native, remote, slowdown and busy are for the full size; the other columns are as run. "
            (table::PROJECTION_NOTE) }
        (sections(&view.main))
        @if !others.is_empty() {
            details { summary { "Other step lengths and numbers of jobs" } (sections(&others)) }
        }
    }
}

fn sections(rows: &[&Row]) -> Markup {
    let line = |row: &&Row| {
        let mut cells = table::cells(row).to_vec();
        cells.insert(5, format!("{:.1}%", row.busy_share() * 100.0));
        cells
    };
    html! {
        @for rows in rows.chunk_by(|a, b| table::section(&a.case) == table::section(&b.case)) {
            @let headings = {
                let mut headings = table::headings(rows[0]).map(String::from).to_vec();
                headings.insert(5, "busy".into());
                headings
            };
            h3 { (table::section(&rows[0].case)) }
            .rows { (grid(&headings, &rows.iter().map(line).collect::<Vec<_>>())) }
        }
    }
}

fn grid(headings: &[String], lines: &[Vec<String>]) -> Markup {
    html! {
        .scroll tabindex="0" {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for line in lines { tr { @for cell in line { td { (cell) } } } } }
            }
        }
    }
}

fn legend(entries: impl Iterator<Item = (impl AsRef<str>, RGBColor)>) -> Markup {
    html! {
        ul.legend {
            @for (name, RGBColor(red, green, blue)) in entries {
                li { i style=(format!("background: rgb({red} {green} {blue})")) {} (name.as_ref()) }
            }
        }
    }
}

fn panels(charts: &[Lines]) -> Result<Markup> {
    Ok(html! {
        .panels {
            @for chart in charts { (PreEscaped(svg(plots::PANEL, |canvas| chart.draw(canvas))?)) }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::row::Policy;
    use crate::experiment::row::samples::{results, row};

    #[test]
    fn names_from_a_gateway_stay_text() {
        let mut wrong = row("graph", Policy::Strict, 10, 720, 20);
        wrong.flaw = Some("<img src=x>".into());
        let results = results("</title><script>alert(1)</script>", vec![wrong]);
        for output in [render(&results), plots::standalone(&results)] {
            let text = String::from_utf8(output.unwrap()).unwrap();
            assert!(text.contains("&lt;script&gt;alert(1)"));
            assert!(!text.contains("<script") && !text.contains("<img"));
        }
    }
}
