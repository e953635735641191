//! When bytes arrive: the arithmetic of delay, jitter, bandwidth and loss, with no clock or I/O.

use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::config::{Direction, JitterShape, LinkConfig};

/// The payload of a full TCP segment on Ethernet.
pub(super) const SEGMENT: usize = 1448;

/// Linux waits this long beyond the round trip before it resends unprompted.
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RESENDS: u32 = 15;

/// Later segments that must arrive for their acknowledgements to reveal a gap.
const DUPLICATE_ACKS: usize = 3;

/// The bottleneck in one direction, which sends one thing at a time.
pub(super) struct Wire {
    bits_per_second: Option<u64>,
    free_at: Instant,
}

impl Wire {
    pub fn new(bits_per_second: Option<u64>, now: Instant) -> Self {
        Self {
            bits_per_second,
            free_at: now,
        }
    }

    /// How long something offered at `now` would have to queue.
    #[cfg(target_os = "linux")]
    pub fn backlog(&self, now: Instant) -> Duration {
        self.free_at - now
    }

    /// Queues `bytes` offered at `offered`, and returns when the last of them has left.
    pub fn send(&mut self, offered: Instant, bytes: usize) -> Instant {
        let Some(rate) = self.bits_per_second else {
            return offered;
        };
        let nanos = (bytes as u64 * 8_000_000_000).div_ceil(rate.max(1));
        self.free_at = self.free_at.max(offered) + Duration::from_nanos(nanos);
        self.free_at
    }
}

/// One flow's way from the bottleneck to the far end.
pub(super) struct Path {
    config: LinkConfig,
    // Separate generators, so that adding loss leaves a seed's jitter as it was.
    jitter_rng: Xoshiro256PlusPlus,
    loss_rng: Xoshiro256PlusPlus,
    last_arrival: Option<Instant>,
}

impl Path {
    pub fn new(config: &LinkConfig, flow: u64, direction: Direction) -> Self {
        let link_key: u64 = Xoshiro256PlusPlus::seed_from_u64(config.seed).random();
        let key = link_key ^ (flow << 2) ^ ((direction as u64) << 1);
        Self {
            config: config.clone(),
            jitter_rng: Xoshiro256PlusPlus::seed_from_u64(key),
            loss_rng: Xoshiro256PlusPlus::seed_from_u64(key ^ 1),
            last_arrival: None,
        }
    }

    /// When something that left at `sent` arrives, which is never before what left earlier.
    pub fn arrival(&mut self, sent: Instant) -> Instant {
        let alone = sent + (self.config.rtt + self.jitter()) / 2;
        let arrival = self.last_arrival.map_or(alone, |last| last.max(alone));
        self.last_arrival = Some(arrival);
        arrival
    }

    /// Draws whether one packet is lost.
    pub fn loses_packet(&mut self) -> bool {
        self.config.loss > 0.0 && self.loss_rng.random::<f64>() < self.config.loss
    }

    /// How much later TCP gets `bytes` through because it has to resend some. With `more_follows`,
    /// the sender has further data behind them.
    pub fn resend_stall(&mut self, bytes: usize, more_follows: bool) -> Duration {
        if self.config.loss <= 0.0 {
            return Duration::ZERO;
        }
        let mut longest = Duration::ZERO;
        for segments_behind in (0..bytes.div_ceil(SEGMENT)).rev() {
            if self.loses_packet() {
                let gap_shows = more_follows || segments_behind >= DUPLICATE_ACKS;
                longest = longest.max(self.recovery(gap_shows));
            }
        }
        longest
    }

    fn recovery(&mut self, gap_shows: bool) -> Duration {
        let mut timeout = self.config.rtt + MIN_TIMEOUT;
        let mut stall = if gap_shows { self.config.rtt } else { timeout };
        for _ in 1..MAX_RESENDS {
            if !self.loses_packet() {
                break;
            }
            timeout = (timeout * 2).min(MAX_TIMEOUT);
            stall += timeout;
        }
        stall
    }

    fn jitter(&mut self) -> Duration {
        if self.config.jitter.is_zero() {
            return Duration::ZERO;
        }
        let rng = &mut self.jitter_rng;
        let share: f64 = match self.config.jitter_shape {
            JitterShape::Uniform => rng.random(),
            JitterShape::Normal => 0.5 + rng.sample::<f64, _>(StandardNormal) / 6.0,
            JitterShape::LongTail => {
                const SIGMA: f64 = 1.25;
                0.5 * (SIGMA * rng.sample::<f64, _>(StandardNormal) - SIGMA * SIGMA / 2.0).exp()
            }
        };
        self.config.jitter.mul_f64(share.max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RTT: Duration = Duration::from_millis(70);
    const JITTER: Duration = Duration::from_millis(8);

    fn jittery(jitter_shape: JitterShape, seed: u64) -> Path {
        let config = LinkConfig {
            jitter: JITTER,
            jitter_shape,
            seed,
            ..LinkConfig::with_rtt(RTT)
        };
        Path::new(&config, 0, Direction::Up)
    }

    fn lossy(loss: f64) -> Path {
        let config = LinkConfig {
            loss,
            ..LinkConfig::with_rtt(RTT)
        };
        Path::new(&config, 0, Direction::Up)
    }

    /// Delays of messages sent `gap` apart.
    fn delays(mut path: Path, gap: Duration) -> Vec<Duration> {
        let start = Instant::now();
        let sent = (0..20_000).map(|index| start + gap * index);
        sent.map(|sent| path.arrival(sent) - sent).collect()
    }

    #[test]
    fn every_shape_adds_the_same_mean_and_only_one_has_a_tail() {
        use JitterShape::*;
        for (shape, has_tail) in [(Uniform, false), (Normal, false), (LongTail, true)] {
            let delays = delays(jittery(shape, 1), Duration::from_secs(10));
            assert!(delays.iter().all(|&delay| delay >= RTT / 2));
            let mean = delays.iter().sum::<Duration>() / delays.len() as u32;
            assert!(mean.abs_diff(RTT / 2 + JITTER / 4) < JITTER / 100);
            let far_out = delays.iter().any(|&delay| delay > RTT / 2 + JITTER * 2);
            assert_eq!(far_out, has_tail, "{shape:?}");
        }
    }

    #[test]
    fn jitter_neither_reorders_nor_piles_up() {
        let gap = Duration::from_micros(10);
        let delays = delays(jittery(JitterShape::Uniform, 1), gap);
        assert!(delays.windows(2).all(|pair| pair[1] + gap >= pair[0]));
        assert!(delays.iter().all(|&delay| delay <= (RTT + JITTER) / 2));
    }

    #[test]
    fn the_seed_decides_the_delays() {
        let run = |seed| delays(jittery(JitterShape::Normal, seed), RTT);
        assert_eq!(run(7), run(7));
        assert_ne!(run(7), run(8));
    }

    #[test]
    fn bandwidth_is_exact_and_idle_time_earns_no_burst() {
        let start = Instant::now();
        let mut wire = Wire::new(Some(8_000_000), start);
        let last = (0..1000).map(|_| wire.send(start, 1000)).max();
        assert_eq!(last, Some(start + Duration::from_secs(1)));
        let later = start + Duration::from_secs(5);
        assert_eq!(wire.send(later, 1000), later + Duration::from_millis(1));
    }

    #[test]
    fn loss_costs_a_round_trip_in_a_stream_and_a_timeout_at_its_end() {
        for (more_follows, usual) in [(true, RTT), (false, RTT + MIN_TIMEOUT)] {
            let mut path = lossy(0.02);
            let stalls = (0..50_000).map(|_| path.resend_stall(100, more_follows));
            let stalls: Vec<_> = stalls.filter(|stall| !stall.is_zero()).collect();
            assert!((900..1100).contains(&stalls.len()), "{}", stalls.len());
            assert_eq!(stalls.iter().min(), Some(&usual));
            assert!(stalls.iter().any(|&stall| stall > usual * 2));
        }
        assert!(lossy(1.0).resend_stall(1, false) > Duration::from_secs(600));
    }
}
