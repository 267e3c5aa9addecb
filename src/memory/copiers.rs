//! Threads that share a large copy into pinned memory, since one core moves less than the bus carries.

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::{cell::OnceCell, thread};

/// Waking a thread costs about as much as copying a tenth of this.
const SMALLEST_SHARE: usize = 1 << 20;
const MAX_THREADS: usize = 8;

/// The threads start with the first large copy, and sleep between copies.
#[derive(Default)]
pub struct Copiers(OnceCell<Option<ThreadPool>>);

fn start() -> Option<ThreadPool> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) - 1;
    let pool = ThreadPoolBuilder::new().num_threads(workers).thread_name(|_| "ggml-sycl-copy".into());
    if workers > 0 { pool.build().ok() } else { None }
}

impl Copiers {
    pub fn copy(&self, to: &mut [u8], from: &[u8]) {
        let pool = if from.len() >= 2 * SMALLEST_SHARE { self.0.get_or_init(start).as_ref() } else { None };
        let Some(pool) = pool else { return to.copy_from_slice(from) };
        let share = from.len().div_ceil(pool.current_num_threads() + 1).max(SMALLEST_SHARE).next_multiple_of(4096);
        pool.in_place_scope(|scope| {
            let mut shares = to.chunks_mut(share).zip(from.chunks(share));
            let own = shares.next();
            for (to, from) in shares {
                scope.spawn(move |_| to.copy_from_slice(from));
            }
            if let Some((to, from)) = own {
                to.copy_from_slice(from);
            }
        });
    }
}
