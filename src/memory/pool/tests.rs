use super::*;
use crate::driver;
use crate::error::catching;
use harness::{Counters, DEBIAN, Outcome, Run, on};
use std::env;

const STEPS: usize = 400;

/// Starts this test again on the simulated driver, whose fences then take a while.
fn rerun_on_the_simulator(settings: &[&str]) -> Outcome {
    on("sim:bmg", DEBIAN)
        .with(["ZE_SIM_LATENCY_MS=1"])
        .with(settings)
        .with([env::current_exe().unwrap()])
        .with(["--exact", std::thread::current().name().unwrap()])
        .succeeds()
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Each block gets a mark, and a copy of its two ends is still queued when it is dropped.
fn take_and_drop_in_random_order(source: Source) {
    let gpu = driver::adapters(None).unwrap()[0].open(0).unwrap();
    let (mut pool, mut random) = (Pool::new(gpu.clone(), source), fastrand::Rng::with_seed(20_261_225));
    let witness = gpu.allocate_pinned(2 * STEPS as u64).unwrap();
    let (mut live, mut dropped, mut marks) = (Vec::<(Block, u8)>::new(), Vec::new(), Vec::new());
    let mut reuses = 0;
    for step in 0..STEPS {
        if random.usize(..12) < live.len() {
            let (block, mark) = live.swap_remove(random.usize(..live.len()));
            let span = block.span().unwrap();
            for end in [0, span.size() - 1] {
                gpu.download(&witness, marks.len() as u64, span.part(end, 1)).unwrap();
                marks.push(mark);
            }
            // Without a flush there is no ticket to ask about, and only the marks can tell.
            dropped.extend(random.bool().then(|| (span.range(), gpu.flush().unwrap())));
        } else if random.usize(..20) == 0 {
            pool.trim().unwrap();
        } else {
            let largest = 1 << random.u32(4..24);
            let size = random.u64(1..largest);
            let (block, mark) = (pool.take(size).unwrap(), step as u8);
            let span = block.span().unwrap();
            assert!(span.size() >= size && span.range().start.is_multiple_of(ALIGNMENT));
            assert!(!live.iter().any(|(other, _)| overlap(&other.span().unwrap().range(), &span.range())));
            for (_, ticket) in dropped.iter().filter(|(range, _)| overlap(range, &span.range())) {
                assert!(gpu.is_done(*ticket).unwrap(), "step {step} reuses bytes in flight");
                reuses += 1;
            }
            match source {
                Source::Pinned => {
                    // The CPU writes at once, without waiting for its turn in the queue.
                    let (memory, start) = block.pinned();
                    // SAFETY: there is only this thread.
                    unsafe { memory.fill(start, span.size(), mark) }
                }
                _ => gpu.fill(span, mark).unwrap(),
            }
            live.push((block, mark));
        }
    }
    gpu.finish().unwrap();
    // SAFETY: the queue has finished.
    unsafe { witness.inspect(0, marks.len() as u64, |seen| assert_eq!(seen, marks)) };
    assert!(reuses > STEPS / 8, "{reuses}");

    let stale = pool.take(1).unwrap().span().unwrap();
    live.clear();
    pool.trim().unwrap();
    let refusal = catching(|| gpu.fill(stale, 0)).unwrap_err();
    assert!(refusal.to_string().contains("was freed"), "{refusal}");
    assert_eq!(gpu.allocated(), 0);
    assert!(pool.slabs.iter().all(|slab| matches!(*slab.backing, Backing::Virtual(_)) && slab.ranges.is_empty()));
}

/// `has_called_rightly` shows that the pool took its memory from where it should.
fn holds_for(source: Source, settings: &[&str], has_called_rightly: impl Fn(&Counters) -> bool) {
    if env::var_os("ZE_SIM_CHIPS").is_some() {
        return take_and_drop_in_random_order(source);
    }
    let outcome = rerun_on_the_simulator(settings);
    assert!(has_called_rightly(outcome.sim()), "{:?}", outcome.sim().all_calls().collect::<Vec<_>>());
}

#[test]
fn virtual_blocks_never_overlap_leak_or_return_in_flight() {
    holds_for(Source::Virtual, &[], |sim| sim.calls("zeVirtualMemUnmap") > 0 && sim.calls("zeMemAllocDevice") == 0);
}

#[test]
fn plain_blocks_never_overlap_leak_or_return_in_flight() {
    holds_for(Source::Plain, &[], |sim| sim.calls("zeMemAllocDevice") > 0 && sim.calls("zeVirtualMemReserve") == 0);
}

#[test]
fn pinned_blocks_never_overlap_leak_or_return_in_flight() {
    holds_for(Source::Pinned, &[], |sim| sim.calls("zeMemAllocHost") > 0 && sim.calls("zeMemAllocDevice") == 0);
}

#[test]
fn a_failed_mapping_turns_a_pool_plain_around_its_live_blocks() {
    holds_for(Source::Virtual, &["ZE_SIM_FAIL=zeVirtualMemMap:5:memory"], |sim| {
        sim.calls("zeMemAllocDevice") > 0 && sim.calls("zeVirtualMemMap") == 5
    });
}
