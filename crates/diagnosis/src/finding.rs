//! What a check says.

use serde::{Deserialize, Serialize};
use std::fmt;

/// In the order of checking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Gpu,
    ResizableBar,
    KernelDriver,
    Access,
    Loader,
    Driver,
    Compiler,
    /// The program that is to load the library. Users know it as the host.
    #[serde(rename = "host")]
    App,
    Flags,
    SelfCheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Ok,
    Warning,
    Broken,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: String,
    pub cure: String,
    /// Whether the GPU cannot be used at all, rather than only being slower.
    pub(crate) is_fatal: bool,
}

impl Fault {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into(), is_fatal: true }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub link: Link,
    pub verdict: Verdict,
    /// What was found, which for a fault is its cause.
    pub detail: String,
    pub cure: Option<String>,
}

impl Finding {
    pub fn new(link: Link, outcome: Result<String, Fault>, is_broken: bool) -> Self {
        match outcome {
            Ok(detail) => Self { link, verdict: Verdict::Ok, detail, cure: None },
            Err(Fault { cause, cure, .. }) => {
                let verdict = if is_broken { Verdict::Broken } else { Verdict::Warning };
                Self { link, verdict, detail: cause, cure: Some(cure) }
            }
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.detail)?;
        if let Some(cure) = &self.cure {
            write!(out, ". Cure: {cure}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Gpu => "GPU",
            Self::ResizableBar => "Resizable BAR",
            Self::KernelDriver => "Kernel driver",
            Self::Access => "Access",
            Self::Loader => "Loader",
            Self::Driver => "Driver",
            Self::Compiler => "Compiler",
            Self::App => "Host",
            Self::Flags => "Flags",
            Self::SelfCheck => "Self-check",
        })
    }
}
