//! Allocations, and the translation of the application's pointers.

use std::fmt;

use super::{Device, Driver, Id, Owner};
use crate::command::{MemoryKind, Place};
use crate::error::{Result, failure, require, violation};
use crate::pages;

pub struct Allocation {
    pub context: Id,
    /// `None` for host memory.
    device: Option<Id>,
    address: usize,
    pub size: usize,
}

impl Allocation {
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
        let free = self.free_memory(owner.device);
        require!(
            request.size as u64 <= free,
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            "{} bytes exceed the {free} that are free on device {}",
            request.size,
            owner.device.index
        );
        self.allocate(owner.context, Some(owner.device.id), request)
    }

    pub fn allocate_host(&mut self, context: Id, request: &Request) -> Result<usize> {
        self.contexts.get(context)?;
        // A context spans every device, so the tightest limit applies.
        request.check(self.devices.iter().map(|device| device.chip.max_allocation).fold(u64::MAX, u64::min))?;
        if request.size > pages::physical_memory() {
            return Err(failure!(
                ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
                "{} bytes exceed the host's memory",
                request.size
            ));
        }
        self.allocate(context, None, request)
    }

    fn allocate(&mut self, context: Id, device: Option<Id>, request: &Request) -> Result<usize> {
        let allocation = Allocation { context, device, address: 0, size: request.size };
        self.pool.take(allocation.kind(), request.size, request.alignment, |address| {
            self.allocations.insert(Allocation { address, ..allocation })
        })
    }

    pub fn free_memory(&self, device: Device) -> u64 {
        let on_device = self.allocations.values().filter(|allocation| allocation.device == Some(device.id));
        device.chip.memory - on_device.map(|allocation| allocation.size as u64).sum::<u64>()
    }

    pub fn free(&mut self, context: Id, address: usize) -> Result {
        self.contexts.get(context)?;
        let (id, place) = self.locate(context, address)?;
        let allocation = self.allocations.get(id)?;
        require!(
            address == allocation.address,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{address:#x} is inside {allocation}"
        );
        self.require_idle(id, allocation)?;

        let is_intact =
            self.pool.block_at(address).is_some_and(|block| block.bytes().is_untouched_from(allocation.size));
        let allocation = self.allocations.remove(id)?;
        self.pool.give_back(place.kind, address, allocation.size)?;
        require!(is_intact, ZE_RESULT_ERROR_UNKNOWN, "something wrote past the end of {allocation}");
        Ok(())
    }

    /// Translates a range that must lie within one allocation that `owner` may use.
    pub(super) fn translate(&self, owner: Owner, address: usize, bytes: usize) -> Result<(Id, Place)> {
        let (id, place) = self.locate(owner.context, address)?;
        let allocation = self.allocations.get(id)?;
        require!(
            allocation.device.is_none_or(|device| device == owner.device.id),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{allocation} belongs to another device"
        );
        let offset = address - allocation.address;
        require!(
            offset.saturating_add(bytes) <= allocation.size,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "{bytes} bytes at offset {offset} overrun {allocation}"
        );
        Ok((id, place))
    }

    /// Like [`Self::translate`], but also takes plain host memory, as only a copy does.
    pub(super) fn translate_for_copy(&self, owner: Owner, address: usize, bytes: usize) -> Result<(Option<Id>, Place)> {
        if address == 0 || self.pool.block_at(address).is_some() {
            return self.translate(owner, address, bytes).map(|(id, place)| (Some(id), place));
        }
        require!(
            pages::is_mapped(address, bytes),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the {bytes} bytes at {address:#x} are not mapped"
        );
        Ok((None, Place { address, kind: MemoryKind::Plain }))
    }

    fn locate(&self, context: Id, address: usize) -> Result<(Id, Place)> {
        require!(address != 0, ZE_RESULT_ERROR_INVALID_NULL_POINTER, "the address is null");
        let block = self.pool.block_at(address).ok_or_else(|| {
            violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "{address:#x} was not allocated by this driver")
        })?;
        let id =
            block.allocation.ok_or_else(|| violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "{address:#x} was freed"))?;
        let allocation = self.allocations.get(id)?;
        require!(
            allocation.context == context,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{allocation} belongs to another context"
        );
        Ok((id, Place { address: block.bytes().start() + (address - allocation.address), kind: allocation.kind() }))
    }
}
