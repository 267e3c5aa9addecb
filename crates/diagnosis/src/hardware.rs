//! What the kernel shows: the PCI bus, the kernel's drivers and their device nodes.

use crate::chips::{self, Chip};
use crate::finding::Fault;
use std::fmt;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const INTEL: u64 = 0x8086;
const DISPLAY_CLASS: u64 = 0x03;
/// All that the processor sees of a card's memory without Resizable BAR.
const SMALL_BAR: u64 = 256 << 20;
/// The library keeps a few seconds of work queued, by its own estimate. i915's default is twice this.
const SHORTEST_REQUEST_TIMEOUT_MS: u32 = 10_000;

pub struct Gpu {
    pub address: String,
    id: u16,
    pub chip: Option<&'static Chip>,
    /// Its folder in sysfs.
    folder: PathBuf,
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// Empty if the file cannot be read.
pub fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn kernel_release() -> String {
    read("/proc/sys/kernel/osrelease").trim().to_owned()
}

pub fn is_wsl() -> bool {
    kernel_release().to_ascii_lowercase().contains("microsoft")
}

fn is_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists())
}

pub fn gpus() -> Result<Vec<Gpu>, Fault> {
    let bus = Path::new("/sys/bus/pci/devices");
    let gpu = |address: String| {
        let folder = bus.join(&address);
        let number = |name| hexadecimal(&fs::read_to_string(folder.join(name)).ok()?);
        let id = number("device")? as u16;
        let is_gpu = number("vendor")? == INTEL && number("class")? >> 16 == DISPLAY_CLASS;
        is_gpu.then_some(Gpu { address, id, chip: chips::by_id(id), folder })
    };
    let gpus: Vec<_> = names_in(bus).into_iter().filter_map(gpu).collect();
    if gpus.is_empty() {
        let cure = "enable the GPU in the firmware's setup, or pass it through to this virtual machine";
        return Err(Fault::new("the PCI bus has no Intel GPU", cure));
    }
    Ok(gpus)
}

pub fn check_kernel_driver(gpu: &Gpu) -> Result<String, Fault> {
    let release = kernel_release();
    let version: Vec<u32> = release.split(['.', '-']).take(2).map_while(|part| part.parse().ok()).collect();
    let wanted = gpu.chip.map(|chip| chip.kernel_driver);
    match (gpu.kernel_driver().as_deref(), gpu.chip) {
        (Some(driver @ ("i915" | "xe")), _) => Ok(format!("{driver}, Linux {release}")),
        (Some(other), _) => Err(Fault::new(
            format!("{gpu} is held by the kernel driver {other}"),
            match wanted {
                Some(wanted) => format!("sudo driverctl set-override {} {wanted}", gpu.address),
                None => format!("sudo driverctl set-override {} xe, or i915 for an older chip", gpu.address),
            },
        )),
        (None, Some(Chip { kernel: Some(kernel @ [major, minor]), .. }))
            if !version.is_empty() && *version < kernel[..] =>
        {
            Err(Fault::new(
                format!("Linux {release} is too old for {gpu}"),
                format!("install Linux {major}.{minor} or later: Ubuntu's HWE kernel, or Debian's backport"),
            ))
        }
        (None, _) => Err(Fault::new(
            format!("no kernel driver has taken {gpu}"),
            format!(
                "sudo modprobe {}; if that fails, `sudo dmesg | grep {}` names what is missing",
                wanted.unwrap_or("-a i915 xe"),
                gpu.address
            ),
        )),
    }
}

/// i915 cancels work that is unfinished this long after it was queued, and nothing reports that. Zero means never.
/// Only root may read the limit.
pub fn short_request_timeout(gpus: &[Gpu]) -> Option<Fault> {
    let limit: u32 = read("/sys/module/i915/parameters/request_timeout_ms").trim().parse().ok()?;
    let is_on_i915 = gpus.iter().any(|gpu| gpu.kernel_driver().as_deref() == Some("i915"));
    (is_on_i915 && (1..SHORTEST_REQUEST_TIMEOUT_MS).contains(&limit)).then(|| {
        Fault::new(
            format!("i915 cancels work {limit} ms after it was queued, which a long prompt may not survive"),
            "set i915.request_timeout_ms=20000 on the kernel's command line or in /etc/modprobe.d, and reboot",
        )
    })
}

pub fn render_node(gpu: &Gpu) -> Result<String, Fault> {
    let name = names_in(&gpu.folder.join("drm")).into_iter().find(|name| name.starts_with("renderD"));
    let name = name.ok_or_else(|| {
        Fault::new(format!("the kernel made no render node for {gpu}"), "`sudo dmesg | grep -i drm` says why")
    })?;
    open_node(&format!("/dev/dri/{name}"), "/dev/dri", "sudo udevadm trigger --subsystem-match=drm")
}

pub fn wsl_device() -> Result<String, Fault> {
    let cure = "install Intel's graphics driver in Windows, then run `wsl --update` and `wsl --shutdown` there";
    open_node("/dev/dxg", "/dev/dxg -v /usr/lib/wsl:/usr/lib/wsl", cure)
}

fn open_node(node: &str, docker_device: &str, cure_if_absent: &str) -> Result<String, Fault> {
    let path = Path::new(node);
    let Err(error) = File::options().read(true).write(true).open(path) else { return Ok(node.to_owned()) };
    let pass_it_in = format!("start the container with `--device {docker_device}`");
    let cure = match (error.kind(), path.metadata().map(|node| node.gid())) {
        (ErrorKind::PermissionDenied, Ok(group)) if error.raw_os_error() == Some(libc::EACCES) => {
            if is_container() {
                format!("start the container with `--group-add {group}`")
            } else {
                format!("sudo usermod -aG {} $USER, then log in again", group_name(group))
            }
        }
        _ if is_container() => pass_it_in,
        _ => cure_if_absent.to_owned(),
    };
    Err(Fault::new(format!("{node} cannot be opened: {error}"), cure))
}

fn group_name(id: u32) -> String {
    let (groups, id) = (read("/etc/group"), id.to_string());
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
    line.and_then(|line| line.split(':').next()).map_or(id.clone(), str::to_owned)
}

impl Gpu {
    /// A virtual function is only a share of a GPU. For an unknown chip the address decides, although integrated
    /// graphics may get any address in a virtual machine.
    pub fn is_card(&self) -> bool {
        let is_virtual_function = self.folder.join("physfn").is_symlink();
        !is_virtual_function && self.chip.map_or(!self.address.ends_with(":00:02.0"), |chip| chip.is_card)
    }

    fn kernel_driver(&self) -> Option<String> {
        Some(fs::read_link(self.folder.join("driver")).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    pub fn resizable_bar(&self) -> Result<String, Fault> {
        if !self.is_card() {
            return Ok("only a card needs it".into());
        }
        let size = |line: &str| {
            let mut bounds = line.split(' ').map(hexadecimal);
            let (start, end) = (bounds.next()??, bounds.next()??);
            Some(end.checked_sub(start)? + 1)
        };
        // The lines after the sixth are the ROM and the virtual functions.
        let resources = fs::read_to_string(self.folder.join("resource")).unwrap_or_default();
        match resources.lines().take(6).filter_map(size).max() {
            None => Ok("the kernel does not say".into()),
            Some(largest) if largest > SMALL_BAR => Ok(format!("{} MiB", largest >> 20)),
            Some(largest) => Err(Fault {
                cause: format!("Resizable BAR is off for {self}: only {} MiB of it are visible", largest >> 20),
                cure: "in the firmware's setup, turn on Above 4G Decoding and Resizable BAR, and turn off CSM".into(),
                // Intel's driver drops such a card under xe, and is only slower under i915.
                is_fatal: self.kernel_driver().as_deref() == Some("xe"),
            }),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = self.chip.map_or("an Intel GPU", |chip| chip.name);
        write!(out, "{name} (8086:{:04x} at {})", self.id, self.address)
    }
}
