//! A sweep's rows, sorted into the series that its plots and statements need.

use std::time::Duration;

use farwarp_benches::Size;

use crate::experiment::args::ascending;
use crate::experiment::row::{Policy, Results, Row};

/// A size that is swept besides the round trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    Kernels,
    Jobs,
}

impl Knob {
    pub fn patterns(self) -> [&'static str; 2] {
        match self {
            Self::Kernels => ["reduced", "graph"],
            Self::Jobs => ["interleaved", "pool"],
        }
    }

    pub fn flag(self) -> &'static str {
        match self {
            Self::Kernels => "--kernels",
            Self::Jobs => "--jobs",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Kernels => "launches between syncs",
            Self::Jobs => "jobs",
        }
    }

    pub fn value(self, size: &Size) -> u64 {
        match self {
            Self::Kernels => size.kernels,
            Self::Jobs => size.jobs,
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Kernels => Self::Jobs,
            Self::Jobs => Self::Kernels,
        }
    }
}

/// One pattern under one policy, as a knob is turned.
pub struct Curve<'a> {
    pub knob: Knob,
    pub pattern: &'static str,
    pub policy: Policy,
    /// By the knob's value.
    rows: Vec<&'a Row>,
}

impl<'a> Curve<'a> {
    pub fn at(&self, rtt: Duration) -> impl Iterator<Item = (u64, &'a Row)> {
        let rows = self.rows.iter().filter(move |row| row.case.rtt == rtt);
        rows.map(|&row| (self.knob.value(&row.case.size), row))
    }

    pub fn title(&self) -> String {
        match self.knob {
            Knob::Kernels => format!("{}, {}", self.pattern, self.policy.name()),
            Knob::Jobs => self.pattern.into(),
        }
    }
}

pub struct View<'a> {
    pub results: &'a Results,
    /// The rows at the size that every pattern ran. A sweep begins with one of them.
    pub main: Vec<&'a Row>,
    pub rtts: Vec<Duration>,
    pub policies: Vec<Policy>,
    pub patterns: Vec<&'static str>,
}

impl<'a> View<'a> {
    pub fn new(results: &'a Results) -> Self {
        let rows = &results.rows;
        let is_main = |row: &&Row| row.case.size == rows[0].case.size;
        let main: Vec<_> = rows.iter().filter(is_main).collect();
        let mut patterns = Vec::new();
        for row in &main {
            if !patterns.contains(&row.case.pattern.name) {
                patterns.push(row.case.pattern.name);
            }
        }
        Self {
            results,
            rtts: ascending(&main.iter().map(|row| row.case.rtt).collect::<Vec<_>>()),
            policies: ascending(&main.iter().map(|row| row.case.policy).collect::<Vec<_>>()),
            patterns,
            main,
        }
    }

    pub fn rows(&self, pattern: &str, policy: Policy) -> impl Iterator<Item = &'a Row> {
        let rows = self.main.iter().copied();
        rows.filter(move |row| row.case.pattern.name == pattern && row.case.policy == policy)
    }

    pub fn curves(&self, knob: Knob) -> Vec<Curve<'a>> {
        let policies = match knob {
            Knob::Kernels => self.policies.len(),
            Knob::Jobs => 1,
        };
        let other = |row: &Row| knob.other().value(&row.case.size);
        let mut curves = Vec::new();
        for pattern in knob.patterns() {
            for &policy in self.policies.iter().take(policies) {
                let mut rows: Vec<_> = (self.results.rows.iter())
                    .filter(|row| row.case.pattern.name == pattern && row.case.policy == policy)
                    .filter(|row| other(row) == other(self.main[0]))
                    .collect();
                rows.sort_by_key(|row| knob.value(&row.case.size));
                if !rows.is_empty() {
                    curves.push(Curve {
                        knob,
                        pattern,
                        policy,
                        rows,
                    });
                }
            }
        }
        curves
    }
}
