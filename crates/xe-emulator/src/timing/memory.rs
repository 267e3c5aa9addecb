//! The way from a core to DRAM. The first three latencies are those that Intel's compiler schedules by.

use super::Resource;
use super::cache::{Cache, Line};
use crate::chip::Chip;
use crate::execute::{LINE_BYTES, Traffic};
use crate::isa::message::{Direction, Space};
use crate::isa::schedule::Route;

const SLM_LATENCY: f64 = 28.0;
const L1_LATENCY: f64 = 45.0;
const L2_LATENCY: f64 = 200.0;
/// Beyond L2's.
const DRAM_NANOSECONDS: f64 = 200.0;
pub const ATTAINABLE_BANDWIDTH: f64 = 0.88;

// For each core.
const L1_LINES_PER_CYCLE: f64 = 4.0;
const SLM_WORDS_PER_BANK_AND_CYCLE: f64 = 2.0;
const L2_BYTES_PER_CYCLE: f64 = 32.0;

pub struct L2 {
    cache: Cache,
    pub dram: Resource,
    dram_latency: f64,
    cycles_per_dram_line: f64,
    pub requests: u64,
    pub dram_lines: u64,
}

impl L2 {
    pub fn new(chip: &Chip) -> Self {
        let bytes_per_cycle = chip.gigabytes_per_second * ATTAINABLE_BANDWIDTH / chip.gigahertz;
        Self {
            cache: Cache::new(chip.l2_bytes),
            dram: Resource::default(),
            dram_latency: DRAM_NANOSECONDS * chip.gigahertz,
            cycles_per_dram_line: LINE_BYTES as f64 / bytes_per_cycle,
            requests: 0,
            dram_lines: 0,
        }
    }

    fn use_dram(&mut self, now: f64) -> f64 {
        self.dram_lines += 1;
        self.dram.take_shared(now, self.cycles_per_dram_line)
    }

    /// Gives the time from which the line is in L2. A write fetches nothing, and reaches DRAM only if it is evicted.
    fn request(&mut self, number: u64, writes: bool, now: f64) -> f64 {
        self.requests += 1;
        if let Some(line) = self.cache.find(number) {
            line.is_dirty |= writes;
            return line.arrives_at;
        }
        let arrives_at = if writes { now } else { self.use_dram(now) + self.dram_latency };
        if self.cache.insert(Line { number, arrives_at, is_dirty: writes }).is_dirty {
            self.use_dram(now);
        }
        arrives_at
    }
}

/// A core's L1 and SLM, which share a port.
pub struct L1 {
    cache: Cache,
    pub port: Resource,
    pub link_to_l2: Resource,
}

impl L1 {
    pub fn new(bytes: usize) -> Self {
        Self { cache: Cache::new(bytes), port: Resource::default(), link_to_l2: Resource::default() }
    }

    /// Gives the time at which a message is answered. Stores go through to L2.
    pub fn serve(
        &mut self,
        l2: &mut L2,
        route: Route,
        traffic: Traffic,
        lines: impl Iterator<Item = u64>,
        now: f64,
    ) -> f64 {
        if route.space == Space::Slm {
            let cycles = (f64::from(traffic.lines) / SLM_WORDS_PER_BANK_AND_CYCLE).max(1.0);
            return self.port.take_shared(now, cycles) + cycles + SLM_LATENCY;
        }
        let cycles = (f64::from(traffic.lines) / L1_LINES_PER_CYCLE).max(1.0);
        let looked_up = self.port.take_shared(now, cycles) + cycles;
        let writes = matches!(route.direction, Direction::Store | Direction::Atomic(_));
        let mut answered = looked_up + L1_LATENCY;
        for number in lines {
            let uses_l1 = !writes && !route.bypasses_l1;
            if uses_l1 && let Some(line) = self.cache.find(number) {
                answered = answered.max(line.arrives_at);
                continue;
            }
            let sent = self.link_to_l2.take_shared(now, LINE_BYTES as f64 / L2_BYTES_PER_CYCLE).max(looked_up);
            let arrives_at = sent.max(l2.request(number, writes, now)) + L2_LATENCY;
            if uses_l1 {
                self.cache.insert(Line { number, arrives_at, is_dirty: false });
            }
            // A store waits only for room on the link.
            answered = answered.max(if route.direction == Direction::Store { sent } else { arrives_at });
        }
        answered
    }
}
