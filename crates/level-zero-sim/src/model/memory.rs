//! Allocations, and the translation of the application's pointers.

use std::fmt;

use level_zero_sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;

use super::{Device, Driver, Id, Owner};
use crate::command::{Location, MemoryKind};
use crate::error::{Error, Result, failure, require, violation};
use crate::faults::Quirk;
use crate::pages;

pub struct Allocation {
    pub context: Id,
    /// `None` for host memory.
    pub device: Option<Id>,
    pub address: usize,
    pub size: usize,
    pub backing: Backing,
    /// A block counts against the device's memory only once it is resident.
    pub is_resident: bool,
    pub was_read_by_peer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Block,
    Mapping {
        physical: Id,
    },
    /// The application's own memory.
    Imported,
}

impl Allocation {
    pub fn new(context: Id, device: Option<Id>, address: usize, size: usize, backing: Backing) -> Self {
        let is_resident = backing == Backing::Block && !Quirk::DeferredBacking.is_on();
        Self { context, device, address, size, backing, is_resident, was_read_by_peer: false }
    }

    pub fn physical(&self) -> Option<Id> {
        if let Backing::Mapping { physical } = self.backing { Some(physical) } else { None }
    }

    pub fn overlaps(&self, address: usize, size: usize) -> bool {
        address < self.address + self.size && self.address < address + size
    }

    fn kind(&self) -> MemoryKind {
        if self.device.is_some() { MemoryKind::Device } else { MemoryKind::Host }
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let side = if self.device.is_some() { "device" } else { "host" };
        write!(formatter, "the {side} allocation of {} bytes at {:#x}", self.size, self.address)
    }
}

pub struct Request {
    pub size: usize,
    pub alignment: usize,
    /// Whether the descriptor lifts `maxMemAllocSize`.
    pub relaxed: bool,
}

impl Request {
    fn check(&self, max_size: u64) -> Result {
        let Self { size, alignment, relaxed } = *self;
        require!(size != 0, ZE_RESULT_ERROR_UNSUPPORTED_SIZE, "the size is zero");
        require!(
            alignment == 0 || u32::try_from(alignment).is_ok_and(u32::is_power_of_two),
            ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT,
            "the alignment {alignment} is not a power of two below 4 GiB"
        );
        require!(
            relaxed || size as u64 <= max_size,
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
            "{size} bytes exceed the limit of {max_size}, and the descriptor does not relax it"
        );
        Ok(())
    }
}

impl Driver {
    pub fn allocate_device(&mut self, owner: Owner, request: &Request) -> Result<usize> {
        request.check(owner.device.chip.max_allocation)?;
        if Quirk::SmallAllocations.is_on() && request.size as u64 > owner.device.memory / 2 {
            return Err(Error::Refused(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
        }
        if !Quirk::DeferredBacking.is_on() {
            self.check_room(owner.device, request.size)?;
        }
        self.allocate(owner.context, Some(owner.device.id), request)
    }

    pub fn allocate_host(&mut self, context: Id, request: &Request) -> Result<usize> {
        let devices = &self.contexts.get(context)?.devices;
        request.check(devices.iter().map(|device| device.chip.max_allocation).fold(u64::MAX, u64::min))?;
        if request.size > pages::physical_memory() {
            return Err(failure!(
                ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
                "{} bytes exceed the host's memory",
                request.size
            ));
        }
        self.allocate(context, None, request)
    }

    pub fn import(&mut self, context: Id, address: usize, size: usize) -> Result<usize> {
        self.contexts.get(context)?;
        require!(
            size > 0 && (address | size).is_multiple_of(pages::PAGE) && pages::is_mapped(address, size),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the {size} bytes at {address:#x} are not whole, mapped pages"
        );
        require!(
            !self.allocations.values().any(|other| other.overlaps(address, size)),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the {size} bytes at {address:#x} overlap memory that the driver knows"
        );
        self.allocations.insert(Allocation::new(context, None, address, size, Backing::Imported));
        Ok(address)
    }

    /// Allowed only on the memory's own device: Intel's driver pays for residency on a peer with as much host memory.
    pub fn make_resident(&mut self, owner: Owner, address: usize, size: usize) -> Result {
        let (id, _) = self.translate(owner, address, size)?;
        self.commit_deferred(id)?;
        self.allocations.get_mut(id)?.is_resident = true;
        Ok(())
    }

    /// Finds the memory for a block whose backing was deferred. Anything else is left as it is.
    pub(super) fn commit_deferred(&mut self, id: Id) -> Result {
        if let Ok(&Allocation { device: Some(device), size, backing: Backing::Block, is_resident: false, .. }) =
            self.allocations.get(id)
        {
            self.check_room(self.device(device)?, size)?;
            self.allocations.get_mut(id)?.is_resident = true;
        }
        Ok(())
    }

    fn allocate(&mut self, context: Id, device: Option<Id>, request: &Request) -> Result<usize> {
        let allocation = Allocation::new(context, device, 0, request.size, Backing::Block);
        self.pool.take(allocation.kind(), request.size, request.alignment, |address| {
            self.allocations.insert(Allocation { address, ..allocation })
        })
    }

    fn used_memory(&self, device: Device) -> usize {
        let is_here = |block: &&Allocation| {
            block.device == Some(device.id) && block.backing == Backing::Block && block.is_resident
        };
        let physical = self.physical.values().filter(|physical| physical.owner.device.id == device.id);
        let sizes = self.allocations.values().filter(is_here).map(|block| block.size).chain(physical.map(|p| p.size));
        sizes.sum()
    }

    fn free_memory(&self, device: Device) -> u64 {
        device.memory.saturating_sub(device.taken_memory + self.used_memory(device) as u64)
    }

    /// The bytes allocated on all devices, and pinned on the host.
    pub fn held_memory(&self) -> [usize; 2] {
        let on_devices = self.devices.iter().map(|device| self.used_memory(*device));
        let on_host = self.allocations.values().filter(|allocation| allocation.device.is_none());
        [on_devices.sum(), on_host.map(|allocation| allocation.size).sum()]
    }

    pub fn reported_free_memory(&self, device: Device) -> u64 {
        if Quirk::AllFree.is_on() { device.memory } else { self.free_memory(device) }
    }

    pub(super) fn check_room(&self, device: Device, size: usize) -> Result {
        let fits = size as u64 <= self.free_memory(device) || Quirk::Spills.is_on();
        if fits { Ok(()) } else { Err(Error::Refused(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)) }
    }

    pub fn free(&mut self, context: Id, address: usize) -> Result {
        self.contexts.get(context)?;
        let (id, location) = self.locate(context, address)?;
        let allocation = self.allocations.get(id)?;
        require!(
            address == allocation.address,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{address:#x} is inside {allocation}"
        );
        require!(allocation.physical().is_none(), ZE_RESULT_ERROR_INVALID_ARGUMENT, "{allocation} is a mapping");
        self.require_idle(id, allocation)?;
        if allocation.backing == Backing::Imported {
            let allocation = self.allocations.remove(id)?;
            let is_there = pages::is_mapped(address, allocation.size);
            require!(is_there, ZE_RESULT_ERROR_UNKNOWN, "{allocation} was unmapped while it was imported");
            return Ok(());
        }

        let is_intact =
            self.pool.block_at(address).is_some_and(|block| block.bytes().is_untouched_from(allocation.size));
        let allocation = self.allocations.remove(id)?;
        self.pool.give_back(location.kind, address, allocation.size)?;
        require!(is_intact, ZE_RESULT_ERROR_UNKNOWN, "something wrote past the end of {allocation}");
        Ok(())
    }

    /// Translates a range that must lie within one allocation that `owner` may use.
    pub(super) fn translate(&self, owner: Owner, address: usize, bytes: usize) -> Result<(Id, Location)> {
        let (id, location) = self.locate(owner.context, address)?;
        let allocation = self.allocations.get(id)?;
        require!(
            allocation.device.is_none_or(|device| device == owner.device.id),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{allocation} belongs to another device"
        );
        let offset = address - allocation.address;
        require!(
            offset.saturating_add(bytes) <= self.mappings_from(allocation).map(|part| part.size).sum(),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "{bytes} bytes at offset {offset} overrun {allocation}"
        );
        Ok((id, location))
    }

    /// Like [`Self::translate`], but also takes plain host memory, as only a copy does.
    pub(super) fn translate_for_copy(
        &self,
        owner: Owner,
        address: usize,
        bytes: usize,
    ) -> Result<(Option<Id>, Location)> {
        if address == 0 || self.pool.block_at(address).is_some() || self.find_outside_blocks(address).is_some() {
            return self.translate(owner, address, bytes).map(|(id, location)| (Some(id), location));
        }
        require!(
            pages::is_mapped(address, bytes),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the {bytes} bytes at {address:#x} are not mapped"
        );
        Ok((None, Location { address, kind: MemoryKind::Plain }))
    }

    /// The device that holds the memory at an address of this context, if one does.
    pub(super) fn device_at(&self, context: Id, address: usize) -> Result<Option<Device>> {
        let (id, _) = self.locate(context, address)?;
        let Some(device) = self.allocations.get(id)?.device else { return Ok(None) };
        Ok(Some(self.device(device)?))
    }

    fn find_outside_blocks(&self, address: usize) -> Option<Id> {
        self.allocations.find(|allocation| allocation.backing != Backing::Block && allocation.overlaps(address, 1))
    }

    fn locate(&self, context: Id, address: usize) -> Result<(Id, Location)> {
        require!(address != 0, ZE_RESULT_ERROR_INVALID_NULL_POINTER, "the address is null");
        let block = self.pool.block_at(address);
        let id = block.and_then(|block| block.allocation).or_else(|| self.find_outside_blocks(address));
        let fate = if block.is_some() { "was freed" } else { "was not allocated by this driver" };
        let id = id.ok_or_else(|| violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "{address:#x} {fate}"))?;
        let allocation = self.allocations.get(id)?;
        require!(
            allocation.context == context,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{allocation} belongs to another context"
        );
        Ok((id, Location { address: block.map_or(address, |block| block.translate(address)), kind: allocation.kind() }))
    }
}
