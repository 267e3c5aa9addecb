//! Sends `tracing` events to ggml's log.

use super::library::{self, Log};
use crate::{config, process};
use std::ffi::{CString, c_int};
use std::fmt::{Debug, Write};
use std::{io, io::Write as _, sync::LazyLock};
use tracing::{Dispatch, Event, Level, Subscriber, dispatcher, field::Field};
use tracing_subscriber::{Layer, filter::LevelFilter, layer::Context, layer::SubscriberExt};

/// The target of lines that go without our prefix.
pub const VERBATIM: &str = "verbatim";

struct GgmlLog(Option<Log>);

impl<S: Subscriber> Layer<S> for GgmlLog {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut line = String::from(if event.metadata().target() == VERBATIM { "" } else { "ggml-sycl: " });
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, "{value:?}").unwrap_or_default());
        line.push('\n');

        let level: c_int = match *event.metadata().level() {
            Level::ERROR => 4,
            Level::WARN => 3,
            // Debug lines exist only if they were asked for, and whisper.cpp would drop them at ggml's debug level.
            _ => 2,
        };
        // In a forked child, the thread behind the application's log is gone.
        match (self.0.filter(|_| !process::is_forked()), CString::new(line.as_str())) {
            // SAFETY: the format asks for one string, which is given.
            (Some(log), Ok(line)) => unsafe { log(level, c"%s".as_ptr(), line.as_ptr()) },
            _ => io::stderr().write_all(line.as_bytes()).unwrap_or_default(),
        }
    }
}

/// Runs `work` with its events going to ggml's log. No global subscriber is set, since an application in Rust
/// may have its own.
pub fn scoped<T>(work: impl FnOnce() -> T) -> T {
    static DISPATCH: LazyLock<Dispatch> = LazyLock::new(|| {
        // SAFETY: `Log` is the type of this function.
        let log = unsafe { library::symbol::<Log>("ggml_log_internal") }.ok();
        let filter = if config::get().debug { LevelFilter::DEBUG } else { LevelFilter::INFO };
        Dispatch::new(tracing_subscriber::registry().with(GgmlLog(log)).with(filter))
    });
    dispatcher::with_default(&DISPATCH, work)
}
