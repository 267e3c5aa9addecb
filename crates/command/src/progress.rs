//! Shows how far a long command has come, and the time left: as a bar on a terminal, and otherwise in lines.

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use std::cell::Cell;
use std::time::{Duration, Instant};

const BAR_STEPS: u64 = 1000;
const BETWEEN_LINES: Duration = Duration::from_secs(30);
/// Until about this many seconds have passed, the time left follows the plan more than the pace so far.
const TRUST_IN_PLAN: f64 = 20.0;

/// Work is counted in the seconds that it is expected to take on a GPU.
pub struct Progress {
    bar: ProgressBar,
    planned: Cell<f64>,
    /// Of the stages before this one.
    finished: Cell<f64>,
    stage: Cell<f64>,
    share_of_stage: Cell<f64>,
    last_line: Cell<Instant>,
}

impl Progress {
    /// The bar is redrawn only by [`Self::tick`]. A thread for that would forbid the forks of `isolate` and `watch`.
    pub fn new(planned: f64) -> Self {
        let style = ProgressStyle::with_template("{spinner} [{bar:30}] {percent:>3}%, {msg}");
        let bar = ProgressBar::new(BAR_STEPS).with_style(style.expect("the template is valid").progress_chars("=> "));
        let (finished, stage, share_of_stage) = Default::default();
        Self { bar, planned: planned.into(), finished, stage, share_of_stage, last_line: Instant::now().into() }
    }

    /// For when it turns out that there is more to do, or less.
    pub fn plan_remaining(&self, seconds: f64) {
        self.planned.set(self.finished.get() + self.stage.get() + seconds);
    }

    pub fn begin(&self, title: &str, seconds: f64) {
        self.finished.set(self.finished.get() + self.stage.replace(seconds));
        self.share_of_stage.set(0.0);
        if self.bar.is_hidden() {
            self.print(&format!("==> {title} ({})", self.time_left()));
        } else {
            self.print(&format!("==> {title}"));
        }
    }

    /// So much of the present stage is done.
    pub fn reach(&self, done: usize, of: usize) {
        self.share_of_stage.set((done as f64 / of.max(1) as f64).min(1.0));
        self.tick();
    }

    pub fn tick(&self) {
        let share = self.done() / self.planned.get();
        self.bar.set_position((share * BAR_STEPS as f64) as u64);
        self.bar.set_message(self.time_left());
        self.bar.tick();
        if self.bar.is_hidden() && self.last_line.get().elapsed() > BETWEEN_LINES {
            self.print(&format!("    {:.0}%, {}", 100.0 * share, self.time_left()));
        }
    }

    pub fn print(&self, line: &str) {
        self.last_line.set(Instant::now());
        self.bar.suspend(|| eprintln!("{line}"));
    }

    fn done(&self) -> f64 {
        self.finished.get() + self.stage.get() * self.share_of_stage.get()
    }

    fn time_left(&self) -> String {
        let pace = (self.bar.elapsed().as_secs_f64() + TRUST_IN_PLAN) / (self.done() + TRUST_IN_PLAN);
        let left = pace * (self.planned.get() - self.done());
        format!("about {} left", HumanDuration(Duration::from_secs_f64(left.max(1.0))))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
