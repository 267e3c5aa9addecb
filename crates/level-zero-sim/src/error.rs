//! Why a call did not succeed.

use level_zero_sys::ze_result_t;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    /// The application broke a rule.
    Violation(ze_result_t, String),
    /// The call was legal, but could not be carried out.
    Failure(ze_result_t, String),
    /// A failure so ordinary, such as a full device, that nothing is printed.
    Refused(ze_result_t),
    /// What the call asked about has not happened yet.
    NotReady,
}

/// Makes an [`Error::Violation`] from the name of a result code and a format string.
macro_rules! violation {
    ($code:ident, $($message:tt)+) => {
        $crate::error::Error::Violation(level_zero_sys::$code, format!($($message)+))
    };
}

/// Makes an [`Error::Failure`] from the name of a result code and a format string.
macro_rules! failure {
    ($code:ident, $($message:tt)+) => {
        $crate::error::Error::Failure(level_zero_sys::$code, format!($($message)+))
    };
}

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            return Err($crate::error::violation!($($violation)+));
        }
    };
}

pub(crate) use {failure, require, violation};
