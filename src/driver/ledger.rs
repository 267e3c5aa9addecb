//! How much memory an open device holds, and `GGML_SYCL_MEMTRACE`.

use crate::config;
use parking_lot::Mutex;
use tracing::info;

#[derive(Clone, Copy, Debug)]
pub enum Account {
    /// Device memory that the application asked for.
    Buffers,
    /// All other device memory.
    Scratch,
    Pinned,
}

/// Bytes, by [`Account`].
type Balances = [u64; 3];

#[derive(Default)]
struct Usage {
    held: Balances,
    peaks: Balances,
    /// The total at the last line that was logged, or the least since then. The next line comes once it has grown.
    logged: u64,
}

pub struct Ledger {
    pub device: usize,
    usage: Mutex<Usage>,
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn describe(balances: Balances) -> String {
    let [buffers, scratch, pinned] = balances.map(mebibytes);
    format!("buffers {buffers}, scratch {scratch}, pinned {pinned}")
}

impl Ledger {
    pub fn new(device: usize) -> Self {
        Self { device, usage: Mutex::default() }
    }

    pub fn on_device(&self) -> u64 {
        let held = self.usage.lock().held;
        held[Account::Buffers as usize] + held[Account::Scratch as usize]
    }

    pub fn hold(&self, account: Account, size: u64) {
        self.change(account, "allocated", size, u64::saturating_add);
    }

    pub fn release(&self, account: Account, size: u64) {
        self.change(account, "released", size, u64::saturating_sub);
    }

    fn change(&self, account: Account, verb: &str, size: u64, apply: fn(u64, u64) -> u64) {
        let (config, index) = (config::get(), account as usize);
        let Usage { held, peaks, logged } = &mut *self.usage.lock();
        held[index] = apply(held[index], size);
        peaks[index] = peaks[index].max(held[index]);
        let sum: u64 = held.iter().sum();
        let has_grown = sum > *logged && (sum - *logged) >> 20 >= config.memory_trace_step;
        *logged = if has_grown { sum } else { sum.min(*logged) };
        match config.memory_trace.0 {
            1 if has_grown => info!("SYCL{} memory: {}", self.device, describe(*held)),
            2 => info!("SYCL{} memory: {} ({verb} {size} bytes of {account:?})", self.device, describe(*held)),
            _ => {}
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if config::get().memory_trace.0 > 0 {
            info!("SYCL{} memory at its peak: {}", self.device, describe(self.usage.get_mut().peaks));
        }
    }
}
