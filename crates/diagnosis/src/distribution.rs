//! How to get each library on the user's system.

use crate::chips::{LEGACY_RELEASE, Release};
use crate::hardware;

const INTELS_RELEASES: &str = "github.com/intel/compute-runtime/releases";
const CONTAINER: &str = "a container (docs/docker.md)";

#[derive(Clone, Copy, PartialEq)]
pub enum Distribution {
    /// Its driver, 22.43, cannot build our kernels. Intel's later packages need a newer C library than it has.
    Debian12,
    /// It has the loader, and neither the driver nor the compiler.
    Debian13,
    Ubuntu,
    Fedora,
    Arch,
    /// Taken to have the packages of Debian sid.
    Other,
}

/// A library's package in each family.
pub struct Package {
    pub apt: &'static str,
    pub dnf: &'static str,
    pub pacman: &'static str,
}

impl Distribution {
    pub fn detect() -> Self {
        let release = hardware::read("/etc/os-release");
        // Derivatives name their base in `ID_LIKE` and `DEBIAN_CODENAME`.
        let says = |key: &str, word: &str| {
            let mut settings = release.lines().filter_map(|line| line.split_once('='));
            settings.any(|(name, value)| name.split('_').any(|part| part == key) && value.contains(word))
        };
        if says("ID", "ubuntu") {
            Self::Ubuntu
        } else if says("ID", "fedora") {
            Self::Fedora
        } else if says("ID", "arch") {
            Self::Arch
        } else if says("CODENAME", "bookworm") {
            Self::Debian12
        } else if says("CODENAME", "trixie") {
            Self::Debian13
        } else {
            Self::Other
        }
    }

    pub fn install(self, package: Package) -> String {
        match self {
            Self::Fedora => format!("sudo dnf install {}", package.dnf),
            Self::Arch => format!("sudo pacman -S {}", package.pacman),
            _ => format!("sudo apt install {}", package.apt),
        }
    }

    /// For the driver or its compiler, where `wanted` is the oldest release that will do.
    pub fn install_from_intel(self, package: Package, wanted: Release) -> String {
        match self {
            Self::Debian12 | Self::Debian13 => self.upgrade(wanted),
            _ => self.install(package),
        }
    }

    pub fn upgrade(self, wanted: Release) -> String {
        let start = format!("install release {} or later", wanted.name);
        match self {
            Self::Debian12 if wanted.build <= LEGACY_RELEASE.build => format!(
                "{start}, which Debian 12 lacks: use {CONTAINER}, or replace its intel-opencl-icd and libigc1 with \
                 the .deb files of release {} from {INTELS_RELEASES}",
                LEGACY_RELEASE.name
            ),
            Self::Debian12 => format!("{start}, which Debian 12 lacks: use {CONTAINER}"),
            Self::Debian13 => format!(
                "{start}, which Debian 13 lacks: take the .deb files of the driver and its compiler from \
                 {INTELS_RELEASES}, or use {CONTAINER}"
            ),
            Self::Ubuntu => format!(
                "{start}: sudo add-apt-repository ppa:kobuk-team/intel-graphics && sudo apt install libze1 \
                 libze-intel-gpu1 intel-opencl-icd"
            ),
            Self::Fedora | Self::Arch | Self::Other => format!("{start}: upgrade the system, or use {CONTAINER}"),
        }
    }
}

pub fn install_legacy_driver() -> String {
    format!("install the legacy1 packages of release {} from {INTELS_RELEASES}", LEGACY_RELEASE.name)
}
