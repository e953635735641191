//! What a link is like.

use std::fmt;
use std::time::Duration;

use crate::units::{format_duration, format_rate, format_size};

/// The largest send buffer that Linux gives a TCP socket unless told otherwise.
pub const DEFAULT_WINDOW: u64 = 4 << 20;

/// The largest window that TCP can announce, and so the most that a link holds in one direction.
pub const LIFTED_WINDOW: u64 = 1 << 30;

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the upstream.
    Up,
    /// From the upstream to the client.
    Down,
}

/// How jitter is spread. Every shape adds half of the jitter to a round trip on average.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum JitterShape {
    /// Anything from none to all of the jitter
    #[default]
    Uniform,
    /// A bell curve over the same range
    Normal,
    /// Mostly little, now and then several times the jitter
    #[value(alias = "long-tailed")]
    LongTail,
}

/// A link's properties. The default one delays nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkConfig {
    /// The shortest round trip; each direction takes half.
    pub rtt: Duration,
    /// Random delay on top of `rtt`; each direction takes half.
    pub jitter: Duration,
    pub jitter_shape: JitterShape,
    /// Bits per second, shared by all connections.
    pub bandwidth_up: Option<u64>,
    /// Bits per second, shared by all connections.
    pub bandwidth_down: Option<u64>,
    /// The chance, from 0 to 1, that a packet is lost.
    pub loss: f64,
    /// Unacknowledged bytes that a connection may have in each direction.
    pub window: u64,
    /// Each connection is reset when it is this old.
    pub cut_every: Option<Duration>,
    pub seed: u64,
    /// Carry IP packets under real TCP, instead of modelling TCP.
    pub packets: bool,
}

impl Default for LinkConfig {
    fn default() -> Self {
        Self {
            rtt: Duration::ZERO,
            jitter: Duration::ZERO,
            jitter_shape: JitterShape::default(),
            bandwidth_up: None,
            bandwidth_down: None,
            loss: 0.0,
            window: DEFAULT_WINDOW,
            cut_every: None,
            seed: 0,
            packets: false,
        }
    }
}

impl LinkConfig {
    /// A link with this round trip and no other flaw.
    pub fn with_rtt(rtt: Duration) -> Self {
        Self {
            rtt,
            ..Self::default()
        }
    }

    /// Whether the link would change nothing, so that an experiment can do without it.
    pub fn is_direct(&self) -> bool {
        let plain = Self {
            seed: self.seed,
            jitter_shape: self.jitter_shape,
            ..Self::default()
        };
        *self == plain
    }

    pub(super) fn bandwidth(&self, direction: Direction) -> Option<u64> {
        match direction {
            Direction::Up => self.bandwidth_up,
            Direction::Down => self.bandwidth_down,
        }
    }
}

impl fmt::Display for LinkConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} round trip", format_duration(self.rtt))?;
        if !self.jitter.is_zero() {
            let shape = match self.jitter_shape {
                JitterShape::Uniform => "uniform",
                JitterShape::Normal => "normal",
                JitterShape::LongTail => "long-tailed",
            };
            write!(f, ", {} {shape} jitter", format_duration(self.jitter))?;
        }
        match (self.bandwidth_up, self.bandwidth_down) {
            (Some(up), Some(down)) if up == down => write!(f, ", {}", format_rate(up))?,
            (up, down) => {
                for (rate, way) in [(up, "up"), (down, "down")] {
                    if let Some(rate) = rate {
                        write!(f, ", {} {way}", format_rate(rate))?;
                    }
                }
            }
        }
        if self.loss > 0.0 {
            write!(f, ", {}% loss", (self.loss * 100.0) as f32)?;
        }
        match self.window {
            LIFTED_WINDOW.. => write!(f, ", window lifted")?,
            window => write!(f, ", {} window", format_size(window))?,
        }
        if let Some(period) = self.cut_every {
            write!(f, ", cut every {}", format_duration(period))?;
        }
        if self.packets {
            write!(f, ", packet mode")?;
        }
        write!(f, ", seed {}", self.seed)
    }
}
