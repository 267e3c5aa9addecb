//! Compiles, while the device is idle, the variants that a model's other batch sizes and depths will need.
//!
//! [`Previews`] collects the graphs that the scheduler shows before it allocates them, among them the largest that
//! llama.cpp reserves for. Once one of them has run, [`formula`] finds how its shapes follow the batch's [`sizes`], and
//! that graph is planned at other sizes. Only the disk cache changes, so a wrong guess costs time and nothing else.

mod family;
mod formula;
mod previews;
mod sizes;
mod sweep;

pub use family::Family;
pub use previews::Previews;
pub use sweep::Sweep;

use crate::error::{Error, catching};
use crate::kernels::{Builder, Variant};
use crate::process::background;
use crate::{config, process};
use parking_lot::{Condvar, Mutex};
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tracing::debug;

/// Work goes on only this long after the last graph, so that it slows no answer and no benchmark.
const IDLE_AFTER: Duration = Duration::from_secs(1);

struct State {
    /// They take turns, so that a draft model need not wait for all the rare sizes of its target.
    sweeps: VecDeque<Sweep>,
    pauses: usize,
    /// Once there is no pause.
    idle_from: Instant,
    /// The thread ends when it runs out of work.
    is_running: bool,
    is_closing: bool,
}

struct Shared {
    state: Mutex<State>,
    closing: Condvar,
}

pub struct Precompiler {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Precompiler {
    pub fn new() -> Self {
        background::watch_main_thread();
        let state = State {
            sweeps: VecDeque::new(),
            pauses: 0,
            idle_from: Instant::now(),
            is_running: false,
            is_closing: false,
        };
        Self { shared: Arc::new(Shared { state: Mutex::new(state), closing: Condvar::new() }), thread: None }
    }

    pub fn pauser(&self) -> Pauser {
        Pauser(self.shared.clone())
    }

    pub fn add(&mut self, sweep: Sweep, builder: &Arc<Builder>) {
        if builder.is_marked(&sweep.identity) {
            return debug!("an earlier start has precompiled for this model");
        }
        let mut state = self.shared.state.lock();
        // With experts on the CPU, each layer is a graph of its own, and most are alike.
        if state.sweeps.iter().all(|queued| queued.identity != sweep.identity) {
            state.sweeps.push_back(sweep);
        }
        if !state.is_running {
            let mut worker = Worker { shared: self.shared.clone(), builder: builder.clone(), seen: HashSet::new() };
            self.thread = background::spawn(move || worker.run()).ok();
            state.is_running = self.thread.is_some();
        }
    }
}

pub struct Pauser(Arc<Shared>);

impl Pauser {
    /// To be held while a graph is planned, queued or waited for.
    pub fn pause(&self) -> impl Drop {
        struct Pause<'a>(&'a Shared);
        impl Drop for Pause<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                (state.pauses, state.idle_from) = (state.pauses - 1, Instant::now() + IDLE_AFTER);
            }
        }
        self.0.state.lock().pauses += 1;
        Pause(&self.0)
    }
}

/// The thread would keep the device open.
impl Drop for Precompiler {
    fn drop(&mut self) {
        self.shared.state.lock().is_closing = true;
        self.shared.closing.notify_all();
        self.thread.take().map(JoinHandle::join);
    }
}

/// The application's log may not be ready for a thread that it does not know, as Python's is not during exit.
fn say(line: impl FnOnce() -> String) {
    if config::get().debug {
        process::print(&format!("ggml-sycl: {}\n", line()));
    }
}

struct Worker {
    shared: Arc<Shared>,
    builder: Arc<Builder>,
    seen: HashSet<Variant>,
}

impl Worker {
    fn run(&mut self) {
        let mut graphs = 0;
        while let Some(mut sweep) = self.next_sweep() {
            let variants = match catching(|| sweep.next_variants()) {
                Ok(None) => {
                    self.builder.mark(&sweep.identity);
                    continue;
                }
                Ok(Some(variants)) => variants,
                Err(error) => {
                    say(|| format!("a guessed graph cannot be planned: {error}"));
                    Vec::new()
                }
            };
            graphs += 1;
            // `is_running` then stays set, so that no other thread is started.
            if !variants.into_iter().all(|variant| self.store(variant)) {
                return;
            }
            self.shared.state.lock().sweeps.push_back(sweep);
        }
        if !self.shared.state.lock().is_closing {
            say(|| format!("finished precompiling: {graphs} graphs need {} variants", self.seen.len()));
        }
    }

    fn next_sweep(&self) -> Option<Sweep> {
        self.wait_until_idle().then_some(())?;
        let mut state = self.shared.state.lock();
        state.is_running = !state.sweeps.is_empty();
        state.sweeps.pop_front()
    }

    /// False if the device closes instead.
    fn wait_until_idle(&self) -> bool {
        let mut state = self.shared.state.lock();
        while !state.is_closing && (state.pauses > 0 || Instant::now() < state.idle_from) {
            let idle = if state.pauses > 0 { Instant::now() + IDLE_AFTER } else { state.idle_from };
            self.shared.closing.wait_until(&mut state, idle);
        }
        !state.is_closing
    }

    /// Says whether to go on, which is of no use with a failing device or a cache that keeps nothing.
    fn store(&mut self, variant: Variant) -> bool {
        if !self.seen.insert(variant.clone()) || self.builder.has_stored(&variant) {
            return true;
        }
        let compile = || {
            say(|| format!("precompiling {variant}"));
            match catching(|| self.builder.store(&variant)) {
                Ok(is_stored) => is_stored,
                // A variant that the compiler refuses is reported if a graph needs it.
                Err(error) => matches!(error, Error::Build { .. }),
            }
        };
        self.wait_until_idle() && background::unless_exiting(compile) == Some(true)
    }
}
