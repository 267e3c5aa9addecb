//! The devices, and the driver handles that list them.

use super::Id;
use crate::chip::{CHIPS, Chip};
use crate::faults::Quirk;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub struct Device {
    pub id: Id,
    /// What sysman calls it, and also its one memory module.
    pub sysman_id: Id,
    pub driver: Id,
    /// The card of a tile.
    pub parent: Option<Id>,
    /// Its position in `ZE_SIM_CHIPS`. Tiles and the NPU follow.
    pub index: usize,
    pub bus: u32,
    pub chip: &'static Chip,
    pub memory: u64,
    /// What other processes hold of it.
    pub taken_memory: u64,
    pub is_npu: bool,
}

impl Device {
    pub fn engines(&self) -> u32 {
        let fused_off = if Quirk::FusedCores.is_on() { 2 } else { 0 };
        (self.chip.slices * self.chip.cores_per_slice - fused_off) * self.chip.engines_per_core
    }

    pub fn can_access(&self, peer: &Self) -> bool {
        let are_discrete = !self.chip.integrated && !peer.chip.integrated;
        self.id == peer.id || self.driver == peer.driver && are_discrete && !Quirk::NoPeerAccess.is_on()
    }
}

pub fn list(settings: &Settings) -> (Vec<Id>, Vec<Device>) {
    let new = |index: usize, driver, chip: &'static Chip| Device {
        id: Id::fresh(),
        sysman_id: Id::fresh(),
        driver,
        parent: None,
        index,
        bus: index as u32 + 1,
        chip,
        memory: settings.memory.unwrap_or(chip.memory),
        taken_memory: settings.taken_memory,
        is_npu: false,
    };
    let (mut handles, mut devices) = (Vec::new(), Vec::new());
    for chips in &settings.chips {
        let driver = Id::fresh();
        handles.push(driver);
        for chip in chips {
            devices.push(new(devices.len(), driver, chip));
        }
    }
    if Quirk::Tiles.is_on() {
        for card in devices.clone().into_iter().flat_map(|card| [card; 2]) {
            let (parent, bus, memory) = (Some(card.id), card.bus, card.memory / 2);
            devices.push(Device { parent, bus, memory, ..new(devices.len(), card.driver, card.chip) });
        }
    }
    if Quirk::NpuFirst.is_on() {
        handles.insert(0, Id::fresh());
        devices.push(Device { is_npu: true, ..new(devices.len(), handles[0], &CHIPS[1]) });
    }
    (handles, devices)
}
