//! `ONEAPI_DEVICE_SELECTOR`: terms such as `level_zero:0,1` or `!level_zero:2`, joined by `;`.

use super::DeviceKind;
use crate::error::Error;
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    LevelZero,
    OpenCl,
}

impl fmt::Display for Api {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::LevelZero => "Level Zero",
            Self::OpenCl => "OpenCL",
        })
    }
}

/// Far more than any machine needs.
const MAX_BYTES: usize = 4096;
/// A device, a sub-device and a sub-sub-device.
const MAX_DEPTH: usize = 3;

/// One part of `0.*`.
#[derive(Clone, Copy, Debug)]
enum Step {
    Any,
    Gpu,
    Cpu,
    Fpga,
    Index(usize),
}

#[derive(Debug)]
struct Filter {
    api: Api,
    steps: Vec<Step>,
}

impl Filter {
    /// Whether this names the device at `path`, or one that it is part of.
    fn covers(&self, api: Api, path: &[usize], kind: DeviceKind) -> bool {
        let matches = |(step, index): (&Step, &usize)| match step {
            Step::Any => true,
            Step::Gpu => kind != DeviceKind::Cpu,
            Step::Cpu => kind == DeviceKind::Cpu,
            Step::Fpga => false,
            Step::Index(wanted) => index == wanted,
        };
        self.api == api && self.steps.len() <= path.len() && self.steps.iter().zip(path).all(matches)
    }
}

fn steps(device: &str) -> Option<Vec<Step>> {
    let step = |(depth, part): (usize, &str)| match (depth, part.trim()) {
        (MAX_DEPTH.., _) => None,
        (_, "*") => Some(Step::Any),
        (0, "gpu") => Some(Step::Gpu),
        (0, "cpu") => Some(Step::Cpu),
        (0, "fpga" | "acc") => Some(Step::Fpga),
        (_, number) => number.parse().ok().map(Step::Index),
    };
    device.split('.').enumerate().map(step).collect()
}

#[derive(Debug)]
pub struct Selector {
    accepted: Vec<Filter>,
    discarded: Vec<Filter>,
}

impl Default for Selector {
    fn default() -> Self {
        Self { accepted: vec![Filter { api: Api::LevelZero, steps: vec![Step::Any] }], discarded: Vec::new() }
    }
}

impl Selector {
    pub fn apis(&self) -> impl Iterator<Item = Api> {
        [Api::LevelZero, Api::OpenCl].into_iter().filter(|api| self.accepted.iter().any(|filter| filter.api == *api))
    }

    /// 1, or more if sub-devices are asked for.
    pub fn depth(&self) -> usize {
        self.accepted.iter().map(|filter| filter.steps.len()).fold(1, usize::max)
    }

    /// `path` is the device's number, followed by that of its sub-device if it is one.
    pub fn accepts(&self, api: Api, path: &[usize], kind: DeviceKind) -> bool {
        self.accepted.iter().any(|filter| filter.steps.len() == path.len() && filter.covers(api, path, kind))
            && !self.discarded.iter().any(|filter| filter.covers(api, path, kind))
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_BYTES {
            return Err(Error::Invalid(format!("ONEAPI_DEVICE_SELECTOR is longer than {MAX_BYTES} bytes")));
        }
        let invalid = |reason: String| {
            Error::Invalid(format!("ONEAPI_DEVICE_SELECTOR={text}: {reason}").escape_debug().to_string())
        };
        let (mut accepted, mut discarded, mut only_discards) = (Vec::new(), Vec::new(), true);
        for term in text.to_ascii_lowercase().split(';').map(str::trim).filter(|term| !term.is_empty()) {
            let (discards, term) = term.strip_prefix('!').map_or((false, term), |rest| (true, rest));
            only_discards &= discards;
            let (backend, devices) =
                term.split_once(':').ok_or_else(|| invalid(format!("`{term}` should look like `level_zero:0`")))?;
            let apis: &[Api] = match backend.trim() {
                "*" if discards => &[Api::LevelZero, Api::OpenCl],
                // OpenCL lists the same GPUs again, so it must be asked for by name.
                "*" | "level_zero" | "ext_oneapi_level_zero" => &[Api::LevelZero],
                "opencl" => &[Api::OpenCl],
                "cuda" | "hip" | "native_cpu" => &[],
                other => return Err(invalid(format!("the backend `{other}` should be `level_zero` or `opencl`"))),
            };
            for device in devices.split(',').map(str::trim) {
                let steps = steps(device).ok_or_else(|| {
                    invalid(format!("the device `{device}` should be a number, `gpu`, `cpu`, `*` or a tile like `0.1`"))
                })?;
                let filters = apis.iter().map(|&api| Filter { api, steps: steps.clone() });
                if discards {
                    discarded.extend(filters);
                } else {
                    accepted.extend(filters);
                }
            }
        }
        Ok(Self { accepted: if only_discards { Self::default().accepted } else { accepted }, discarded })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(text: &str) -> Vec<&'static str> {
        let selector: Selector = text.parse().unwrap();
        let devices = [
            ("arc", Api::LevelZero, &[0][..], DeviceKind::Discrete),
            ("tile-0", Api::LevelZero, &[0, 0], DeviceKind::Discrete),
            ("tile-1", Api::LevelZero, &[0, 1], DeviceKind::Discrete),
            ("slice", Api::LevelZero, &[0, 1, 0], DeviceKind::Discrete),
            ("iris", Api::LevelZero, &[1], DeviceKind::Integrated),
            ("cl-cpu", Api::OpenCl, &[0], DeviceKind::Cpu),
            ("cl-arc", Api::OpenCl, &[1], DeviceKind::Discrete),
        ];
        devices.into_iter().filter(|&(_, api, path, kind)| selector.accepts(api, path, kind)).map(|d| d.0).collect()
    }

    #[test]
    fn dots_lead_to_sub_devices() {
        assert_eq!(chosen("level_zero:0.1"), ["tile-1"]);
        assert_eq!(chosen("level_zero:gpu.*,1"), ["tile-0", "tile-1", "iris"]);
        assert_eq!(chosen("*:*.*;!level_zero:0.0"), ["tile-1"]);
        assert_eq!(chosen("level_zero:*.*.*"), ["slice"]);
        assert!(chosen("level_zero:*.*;!level_zero:0").is_empty() && chosen("*:fpga").is_empty());
    }

    #[test]
    fn any_text_is_understood_or_refused_on_one_line() {
        let mut random = fastrand::Rng::with_seed(20_261_225);
        let pieces = ["level_zero:", "*", ":", ";", ",", ".", "!", "0", "gpu", " ", "\n", "é", "99999999999999999999"];
        let refusals = (0..5000).filter_map(|_| {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            text.parse::<Selector>().err()
        });
        let count = refusals.inspect(|error| assert!(!error.to_string().contains('\n'), "{error}")).count();
        assert!((1000..4900).contains(&count), "{count}");
        assert!("*:0;".repeat(2000).parse::<Selector>().unwrap_err().to_string().contains("longer than 4096"));
    }

    #[test]
    fn terms_pick_and_discard_devices() {
        assert_eq!(chosen("level_zero:1"), ["iris"]);
        assert_eq!(chosen("Level_Zero:0, 1; OpenCL:CPU;"), ["arc", "iris", "cl-cpu"]);
        assert_eq!(chosen("opencl:gpu"), ["cl-arc"]);
        assert_eq!(chosen("!level_zero:0"), ["iris"]);
        assert_eq!(chosen("opencl:*;!*:cpu"), ["cl-arc"]);
        assert!(chosen("cuda:*").is_empty());
    }

    #[test]
    fn opencl_is_never_chosen_unasked() {
        assert_eq!(chosen("*:*"), ["arc", "iris"]);
        assert_eq!(Selector::default().apis().collect::<Vec<_>>(), [Api::LevelZero]);
    }

    #[test]
    fn errors_name_the_wrong_part() {
        for (text, part) in [
            ("gpu", "`gpu`"),
            ("vulkan:0", "`vulkan`"),
            ("level_zero:first", "`first`"),
            ("*:0.gpu", "`0.gpu`"),
            ("*:0.0.0.0", "`0.0.0.0`"),
        ] {
            assert!(text.parse::<Selector>().unwrap_err().to_string().contains(part), "{text}");
        }
    }
}
