//! Times each tile of each matmul and attention of a graph that has just run. It reads the graph's weights and whatever
//! inputs were left behind, and writes only to memory of its own.

use super::tuning::Tuning;
use crate::driver::{Allocation, DeviceSpan, Gpu, Launch, Recording};
use crate::error::Result;
use crate::kernels::{Call, Library, Tile};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tracing::{debug, warn};

/// Each timing runs this many calls, with different weights where the graph has them, so that no cache holds them.
const CALLS_IN_A_TIMING: usize = 32;
const ROUNDS: usize = 15;
/// Slow calls get fewer rounds.
const PATIENCE: Duration = Duration::from_secs(2);
/// The default stays unless another tile takes less than this share of its time.
const WORTHWHILE: f64 = 0.99;
/// Tiles add in different orders. This is the normalized mean squared error that is put down to that.
const TOLERANCE: f64 = 1e-8;

pub fn tune(calls: &[Call], gpu: &Gpu, library: &mut Library, tuning: &mut Tuning) -> Result<()> {
    let mut by_key = BTreeMap::<&str, Vec<&Call>>::new();
    for call in calls {
        if let Some(choice) = call.choice.as_ref().filter(|choice| !tuning.was_tried(&choice.key)) {
            by_key.entry(&choice.key).or_default().push(call);
        }
    }
    for (key, calls) in by_key {
        match Trial::new(gpu, &calls).and_then(|trial| trial.fastest(key, library)) {
            Ok(winner) => tuning.remember(key, winner),
            Err(error) if error.spares_device() => {
                warn!("{key} is not tuned: {error}");
                tuning.remember(key, None);
            }
            Err(error) => return Err(error),
        }
    }
    tuning.save();
    Ok(())
}

/// Calls with one key, which write to `outputs` in place of the graph's memory.
struct Trial<'a> {
    gpu: &'a Gpu,
    calls: Vec<Call>,
    /// The first output of the first call, which stands for all in the check.
    checked: DeviceSpan,
    _outputs: Allocation,
}

/// A tile that gives the right result.
struct Contender {
    tile: String,
    recording: Recording,
    /// The least so far, for one call.
    seconds: f64,
}

impl<'a> Trial<'a> {
    fn new(gpu: &'a Gpu, calls: &[&Call]) -> Result<Self> {
        let mut calls: Vec<Call> = calls.iter().cycle().take(CALLS_IN_A_TIMING).map(|call| (*call).clone()).collect();
        let room = |span: DeviceSpan| span.size().next_multiple_of(128);
        let size = calls.iter().map(|call| call.written_spans().map(room).sum()).max();
        let outputs = gpu.allocate(size.unwrap_or(0))?;
        for call in &mut calls {
            let mut free = outputs.span();
            call.redirect_writes(|span| {
                let own = free.part(0, span.size());
                free = free.after(room(span));
                own
            });
        }
        let checked = calls[0].written_spans().next().unwrap_or(outputs.span());
        Ok(Self { gpu, calls, checked, _outputs: outputs })
    }

    /// The first call's tiles, with the default first. A call that lacks one of them keeps its own default.
    fn tiles(&self) -> Vec<String> {
        self.calls[0].choice.iter().flat_map(|choice| &choice.tiles).map(Tile::to_string).collect()
    }

    /// Nothing if the inputs that were left give no result by which to check the tiles.
    fn fastest(&self, key: &str, library: &mut Library) -> Result<Option<String>> {
        let (tiles, mut tiled_calls) = (self.tiles(), Vec::new());
        for tile in &tiles {
            for mut call in self.calls.clone() {
                call.choose_tile(tile);
                tiled_calls.push(call);
            }
        }
        let launches = library.launches(tiled_calls)?;
        let reference = self.result_of(&launches[0])?;
        if !reference.iter().any(|value| value.is_normal()) {
            return Ok(None);
        }

        let mut contenders = Vec::new();
        for (tile, launches) in tiles.iter().zip(launches.chunks(self.calls.len())) {
            if agree(&self.result_of(&launches[0])?, &reference) {
                let recording = self.gpu.record(launches)?;
                contenders.push(Contender { tile: tile.clone(), recording, seconds: f64::INFINITY });
            } else {
                warn!("{key} gives another result with {tile}, which is therefore not used");
            }
        }
        self.time(&mut contenders)?;
        for contender in &mut contenders {
            debug!("{key} takes {:.1} µs with {}", contender.seconds * 1e6, contender.tile);
            if contender.tile == tiles[0] {
                contender.seconds *= WORTHWHILE;
            }
        }
        Ok(contenders.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).map(|winner| winner.tile))
    }

    /// The tiles take turns, so that a clock that ramps up or a busy CPU favours none.
    fn time(&self, contenders: &mut [Contender]) -> Result<()> {
        let begun = Instant::now();
        for round in 0..ROUNDS {
            if round >= 2 && begun.elapsed() >= PATIENCE {
                break;
            }
            for contender in contenders.iter_mut() {
                let start = Instant::now();
                contender.recording.replay()?;
                self.gpu.finish()?;
                contender.seconds = contender.seconds.min(start.elapsed().as_secs_f64() / self.calls.len() as f64);
            }
        }
        Ok(())
    }

    fn result_of(&self, launch: &Launch) -> Result<Vec<f32>> {
        // NaN, so that a tile which skips some of the result cannot pass with what another left.
        self.gpu.fill(self.checked, 0xff)?;
        self.gpu.launch(launch)?;
        self.gpu.read(self.checked)
    }
}

/// Compares wherever the reference is finite.
fn agree(values: &[f32], reference: &[f32]) -> bool {
    let pairs = values.iter().zip(reference).filter(|(_, expected)| expected.is_finite());
    let (error, size) = pairs
        .map(|(&value, &expected)| (f64::from(value), f64::from(expected)))
        .fold((0.0, 0.0), |(error, size), (value, expected)| {
            (error + (value - expected).powi(2), size + expected.powi(2))
        });
    error <= TOLERANCE * size
}

#[cfg(test)]
mod tests {
    use super::agree;

    #[test]
    fn rounding_passes_the_check_while_wrong_and_missing_values_do_not() {
        let reference = [1.0, -2.0, f32::NAN];
        assert!(agree(&[1.000_001, -2.0, 7.0], &reference));
        assert!(!agree(&[1.01, -2.0, f32::NAN], &reference));
        assert!(!agree(&[1.0, f32::NAN, f32::NAN], &reference));
    }
}
