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

#[derive(Debug)]
enum Devices {
    All,
    Gpus,
    Cpus,
    Index(usize),
}

#[derive(Debug)]
struct Filter {
    api: Api,
    devices: Devices,
}

impl Filter {
    fn matches(&self, api: Api, index: usize, kind: DeviceKind) -> bool {
        self.api == api
            && match self.devices {
                Devices::All => true,
                Devices::Gpus => kind != DeviceKind::Cpu,
                Devices::Cpus => kind == DeviceKind::Cpu,
                Devices::Index(wanted) => index == wanted,
            }
    }
}

#[derive(Debug)]
pub struct Selector {
    accepted: Vec<Filter>,
    discarded: Vec<Filter>,
}

impl Default for Selector {
    fn default() -> Self {
        Self { accepted: vec![Filter { api: Api::LevelZero, devices: Devices::All }], discarded: Vec::new() }
    }
}

impl Selector {
    pub fn apis(&self) -> impl Iterator<Item = Api> {
        [Api::LevelZero, Api::OpenCl].into_iter().filter(|api| self.accepted.iter().any(|filter| filter.api == *api))
    }

    pub fn accepts(&self, api: Api, index: usize, kind: DeviceKind) -> bool {
        let any = |filters: &[Filter]| filters.iter().any(|filter| filter.matches(api, index, kind));
        any(&self.accepted) && !any(&self.discarded)
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |reason: String| Error::Invalid(format!("ONEAPI_DEVICE_SELECTOR={text}: {reason}"));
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
            for (device, &api) in devices.split(',').flat_map(|device| apis.iter().map(move |api| (device, api))) {
                let devices = match device.trim() {
                    "*" => Devices::All,
                    "gpu" => Devices::Gpus,
                    "cpu" => Devices::Cpus,
                    other => Devices::Index(other.parse().map_err(|_| {
                        invalid(format!("the device `{other}` should be a number, `gpu`, `cpu` or `*`"))
                    })?),
                };
                if discards { &mut discarded } else { &mut accepted }.push(Filter { api, devices });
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
            ("arc", Api::LevelZero, 0, DeviceKind::Discrete),
            ("iris", Api::LevelZero, 1, DeviceKind::Integrated),
            ("cl-cpu", Api::OpenCl, 0, DeviceKind::Cpu),
            ("cl-arc", Api::OpenCl, 1, DeviceKind::Discrete),
        ];
        devices.into_iter().filter(|&(_, api, index, kind)| selector.accepts(api, index, kind)).map(|d| d.0).collect()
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
        for (text, part) in [("gpu", "`gpu`"), ("vulkan:0", "`vulkan`"), ("level_zero:first", "`first`")] {
            assert!(text.parse::<Selector>().unwrap_err().to_string().contains(part), "{text}");
        }
    }
}
