//! Launches that can be queued again and again.

use super::live_memory::{Access, LiveMemory};
use super::{DeviceSpan, Gpu, Launch, Replayable, backlog};
use crate::error::Result;
use std::{ops::Range, time::Duration};

pub struct Recording {
    parts: Vec<Part>,
    gpu: Gpu,
}

struct Part {
    launches: Box<dyn Replayable>,
    time: Duration,
    spans: CheckedSpans,
}

/// The spans that recorded launches use. A replay checks them again only if some memory has been freed meanwhile.
struct CheckedSpans {
    spans: Vec<DeviceSpan>,
    /// [`LiveMemory::removals`] at the last check.
    checked_at: Option<u64>,
}

impl CheckedSpans {
    fn check(&mut self, live: &LiveMemory) {
        if self.checked_at != Some(live.removals()) {
            for &span in &self.spans {
                live.check(span, Access::Read);
            }
            self.checked_at = Some(live.removals());
        }
    }
}

/// Divides launches, given their times, into submissions. A graph that fits in the backlog stays whole, so that decode
/// is one submission a token even for a large model on a small chip.
fn split_into_submissions(times: &[Duration]) -> Vec<Range<usize>> {
    let longest = if times.iter().sum::<Duration>() <= backlog::LIMIT { backlog::LIMIT } else { backlog::BATCH };
    let (mut parts, mut filled) = (Vec::<Range<usize>>::new(), Duration::ZERO);
    for (index, &time) in times.iter().enumerate() {
        match parts.last_mut() {
            Some(part) if filled + time <= longest => {
                part.end += 1;
                filled += time;
            }
            _ => {
                parts.push(index..index + 1);
                filled = time;
            }
        }
    }
    parts
}

impl Gpu {
    pub fn record(&self, launches: &[Launch]) -> Result<Recording> {
        let times: Vec<_> = launches.iter().map(|launch| self.estimate(launch.work)).collect();
        let live = self.live_memory().read();
        let mut parts = Vec::new();
        for range in split_into_submissions(&times) {
            let time = times[range.clone()].iter().sum();
            let launches = &launches[range];
            let mut spans = CheckedSpans { spans: launches.iter().flat_map(Launch::spans).collect(), checked_at: None };
            spans.check(&live);
            parts.push(Part { launches: self.driver().record(launches)?, time, spans });
        }
        Ok(Recording { parts, gpu: self.clone() })
    }
}

impl Recording {
    pub fn replay(&mut self) -> Result<()> {
        for Part { launches, time, spans } in &mut self.parts {
            self.gpu.wait(launches.last_run())?;
            self.gpu.paced(*time, |live| {
                spans.check(live);
                launches.replay()
            })?;
        }
        Ok(())
    }
}
