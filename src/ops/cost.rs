//! Keeps each launch short. A driver resets a GPU whose kernel runs for long, and the queue can bound its backlog only
//! between launches.

use crate::driver::{DeviceProfile, Work};
use std::time::Duration;

pub const LONGEST_LAUNCH: Duration = Duration::from_millis(250);

pub fn product_of(factors: impl IntoIterator<Item = u64>) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

/// Work that is bound by arithmetic.
pub fn arithmetic(operations: u64) -> Work {
    Work { operations, ..Work::default() }
}

pub fn repeated(each: Work, count: u64) -> Work {
    Work {
        operations: each.operations.saturating_mul(count),
        matrix_operations: each.matrix_operations.saturating_mul(count),
        bytes: each.bytes.saturating_mul(count),
    }
}

pub fn together(first: Work, second: Work) -> Work {
    Work {
        operations: first.operations.saturating_add(second.operations),
        matrix_operations: first.matrix_operations.saturating_add(second.matrix_operations),
        bytes: first.bytes.saturating_add(second.bytes),
    }
}

pub fn fits_a_launch(work: Work, device: &DeviceProfile) -> bool {
    work.time_on(device) <= LONGEST_LAUNCH
}

/// How many of `count` equal pieces of work one launch may take. That is at least one.
pub fn max_in_a_launch(count: u64, each: Work, device: &DeviceProfile) -> u64 {
    let share = LONGEST_LAUNCH.div_duration_f64(repeated(each, count).time_on(device));
    if share >= 1.0 { count.max(1) } else { ((count as f64 * share) as u64).max(1) }
}
