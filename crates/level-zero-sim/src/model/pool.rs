//! The address space behind allocations.
//!
//! A freed block keeps its addresses, so a stale pointer is recognized. Like a real driver, the pool gives them to the
//! next allocation of a similar size, which exposes an application that takes an equal address for the same memory.

use std::collections::BTreeMap;
use std::io;

use super::Id;
use crate::command::MemoryKind;
use crate::error::{Error, Result, failure};
use crate::pages::{PAGE, Poison, Reservation};

pub struct Block {
    /// The addresses that the application sees.
    visible: Reservation,
    /// Where device memory keeps its bytes, out of the host's reach.
    hidden: Option<Reservation>,
    /// `None` once freed.
    pub allocation: Option<Id>,
}

impl Block {
    pub fn bytes(&self) -> &Reservation {
        self.hidden.as_ref().unwrap_or(&self.visible)
    }

    /// Where the bytes behind a visible address are.
    pub fn translate(&self, address: usize) -> usize {
        self.bytes().start() + (address - self.visible.start())
    }

    fn bytes_mut(&mut self) -> &mut Reservation {
        self.hidden.as_mut().unwrap_or(&mut self.visible)
    }
}

pub struct Pool {
    poison: Poison,
    /// By visible address.
    blocks: BTreeMap<usize, Block>,
    /// The addresses of freed blocks, by kind and length.
    free: BTreeMap<(MemoryKind, usize), Vec<usize>>,
}

impl Pool {
    pub fn new() -> Result<Self> {
        Ok(Self { poison: Poison::new().map_err(mapping_error)?, blocks: BTreeMap::new(), free: BTreeMap::new() })
    }

    /// Finds room for `size` poisoned bytes, and returns its visible address. `register` names the allocation there.
    pub fn take(
        &mut self,
        kind: MemoryKind,
        size: usize,
        alignment: usize,
        register: impl FnOnce(usize) -> Id,
    ) -> Result<usize> {
        let length = size.max(alignment).max(PAGE).next_power_of_two();
        let address = match self.free.get_mut(&(kind, length)).and_then(Vec::pop) {
            Some(address) => address,
            None => self.reserve(kind, length).map_err(mapping_error)?,
        };
        let block = self.blocks.get_mut(&address).expect("blocks are never removed");
        block.bytes_mut().reset(size, &self.poison).map_err(mapping_error)?;
        block.allocation = Some(register(address));
        Ok(address)
    }

    pub fn give_back(&mut self, kind: MemoryKind, address: usize, size: usize) -> Result {
        let block = self.blocks.get_mut(&address).expect("blocks are never removed");
        block.allocation = None;
        self.free.entry((kind, block.visible.length())).or_default().push(address);
        let still_readable = if kind == MemoryKind::Host { size } else { 0 };
        block.bytes_mut().reset(still_readable, &self.poison).map_err(mapping_error)
    }

    /// Reserves device addresses with no pages behind them. [`Self::give_back`] releases them.
    pub fn take_addresses(&mut self, size: usize) -> Result<usize> {
        let address = self.take(MemoryKind::Device, 0, size, |_| Id::fresh())?;
        self.blocks.get_mut(&address).expect("blocks are never removed").allocation = None;
        Ok(address)
    }

    /// Puts poisoned pages behind some of those addresses, or takes them away.
    pub fn set_mapped(&mut self, address: usize, size: usize, is_mapped: bool) -> Result {
        let (start, block) = self.blocks.range_mut(..=address).next_back().expect("the range was reserved");
        let (offsets, bytes) = (address - start..address - start + size, block.bytes_mut());
        if is_mapped { bytes.open(offsets, &self.poison) } else { bytes.close(offsets) }.map_err(mapping_error)
    }

    pub fn block_at(&self, address: usize) -> Option<&Block> {
        self.blocks.range(..=address).next_back().map(|(_, block)| block).filter(|block| block.visible.covers(address))
    }

    fn reserve(&mut self, kind: MemoryKind, length: usize) -> io::Result<usize> {
        let visible = Reservation::new(length)?;
        let hidden = if kind == MemoryKind::Device { Some(Reservation::new(length)?) } else { None };
        let address = visible.start();
        self.blocks.insert(address, Block { visible, hidden, allocation: None });
        Ok(address)
    }
}

fn mapping_error(error: io::Error) -> Error {
    failure!(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, "cannot map memory: {error}")
}
