//! Reserved addresses, physical memory, and the mappings between them. Each mapping counts as an allocation.

use super::memory::{Allocation, Backing};
use super::{Driver, Id, Owner};
use crate::command::MemoryKind;
use crate::error::{Result, require, violation};

pub struct Reservation {
    pub context: Id,
    address: usize,
    size: usize,
}

pub struct Physical {
    pub owner: Owner,
    pub size: usize,
}

/// As in Intel's driver, larger sizes need larger pages.
pub fn page_size(size: usize) -> usize {
    if size >= 2 << 20 { 2 << 20 } else { 64 << 10 }
}

fn check_pages(address: usize, size: usize) -> Result {
    let page = page_size(size);
    require!(
        size > 0 && size.is_multiple_of(page),
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
        "{size} bytes are no whole pages"
    );
    require!(address.is_multiple_of(page), ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, "{address:#x} starts no page");
    Ok(())
}

impl Driver {
    pub fn reserve(&mut self, context: Id, size: usize) -> Result<usize> {
        self.contexts.get(context)?;
        check_pages(0, size)?;
        let address = self.pool.take_addresses(size)?;
        self.reservations.insert(Reservation { context, address, size });
        Ok(address)
    }

    pub fn free_reservation(&mut self, context: Id, address: usize, size: usize) -> Result {
        let found =
            self.reservations.find(|range| (range.context, range.address, range.size) == (context, address, size));
        let id = found.ok_or_else(|| violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "that range was not reserved"))?;
        require!(
            !self.allocations.values().any(|mapping| mapping.overlaps(address, size)),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "the range at {address:#x} still has mappings"
        );
        self.reservations.remove(id)?;
        self.pool.give_back(MemoryKind::Device, address, size)
    }

    pub fn create_physical(&mut self, owner: Owner, size: usize) -> Result<Id> {
        check_pages(0, size)?;
        self.check_room(owner.device, size)?;
        Ok(self.physical.insert(Physical { owner, size }))
    }

    pub fn destroy_physical(&mut self, context: Id, id: Id) -> Result {
        self.unmapped_physical(context, id)?;
        self.physical.remove(id).map(drop)
    }

    pub fn map(&mut self, context: Id, address: usize, size: usize, id: Id, offset: usize) -> Result {
        check_pages(address, size)?;
        let physical = self.unmapped_physical(context, id)?;
        require!(offset + size <= physical.size, ZE_RESULT_ERROR_INVALID_SIZE, "physical memory {id} is too small");
        let holds = |range: &Reservation| {
            range.context == context && range.address <= address && address + size <= range.address + range.size
        };
        require!(
            self.reservations.values().any(holds)
                && !self.allocations.values().any(|mapping| mapping.overlaps(address, size)),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the {size} bytes at {address:#x} are not reserved, or are mapped already"
        );
        let (device, backing) = (Some(physical.owner.device.id), Backing::Mapping { physical: id });
        self.pool.set_mapped(address, size, true)?;
        self.allocations.insert(Allocation::new(context, device, address, size, backing));
        Ok(())
    }

    /// Old drivers unmap only exactly what one call mapped.
    pub fn unmap(&mut self, context: Id, address: usize, size: usize) -> Result {
        let found = self.allocations.find(|mapping| {
            mapping.physical().is_some() && (mapping.context, mapping.address, mapping.size) == (context, address, size)
        });
        let id = found.ok_or_else(|| violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "that range is not one mapping"))?;
        self.require_idle(id, self.allocations.get(id)?)?;
        self.allocations.remove(id)?;
        self.pool.set_mapped(address, size, false)
    }

    /// `mapping`, and those that follow it without a gap.
    pub(super) fn mappings_from<'a>(&'a self, mapping: &'a Allocation) -> impl Iterator<Item = &'a Allocation> {
        std::iter::successors(Some(mapping), |last| {
            last.physical()?;
            self.allocations.values().find(|next| next.physical().is_some() && next.address == last.address + last.size)
        })
    }

    fn unmapped_physical(&self, context: Id, id: Id) -> Result<&Physical> {
        let physical = self.physical.get(id)?;
        require!(
            physical.owner.context == context,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "physical memory {id} belongs to another context"
        );
        require!(
            self.allocations.values().all(|mapping| mapping.physical() != Some(id)),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "physical memory {id} is mapped"
        );
        Ok(physical)
    }
}
