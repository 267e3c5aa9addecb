//! Command lists.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::schedule::Step;
use super::{Driver, Id, Owner};
use crate::command::{Command, Damage};
use crate::error::{Result, require, violation};
use crate::faults::Quirk;

pub const MAX_FILL_PATTERN: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Open,
    Closed,
    /// Submitted, and not yet waited for.
    Running,
}

pub struct List {
    pub owner: Owner,
    pub state: State,
    pub steps: Vec<Step>,
    /// The allocations and kernels that the commands use.
    pub resources: BTreeSet<Id>,
    in_order: bool,
}

impl List {
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    fn push(&mut self, command: Command, resources: impl IntoIterator<Item = Id>) {
        self.resources.extend(resources);
        match self.steps.last_mut() {
            Some(Step::Chain(commands)) if self.in_order => {
                Arc::get_mut(commands).expect("an open list was never submitted").push(command);
            }
            _ => self.steps.push(Step::Chain(Arc::new(vec![command]))),
        }
    }
}

impl Driver {
    pub fn create_list(&mut self, owner: Owner, in_order: bool) -> Id {
        self.lists.insert(List { owner, state: State::Open, steps: Vec::new(), resources: BTreeSet::new(), in_order })
    }

    pub fn close_list(&mut self, id: Id) -> Result {
        self.open_list(id)?.state = State::Closed;
        Ok(())
    }

    pub fn reset_list(&mut self, id: Id) -> Result {
        let list = self.idle_list(id)?;
        list.state = State::Open;
        list.steps.clear();
        list.resources.clear();
        Ok(())
    }

    pub fn destroy_list(&mut self, id: Id) -> Result {
        self.idle_list(id)?;
        self.lists.remove(id).map(drop)
    }

    pub fn append_barrier(&mut self, id: Id) -> Result {
        self.open_list(id)?.steps.push(Step::Barrier);
        Ok(())
    }

    pub fn append_copy(&mut self, id: Id, to: usize, from: usize, bytes: usize) -> Result {
        let owner = self.open_list(id)?.owner;
        let (written, destination) = self.translate_for_copy(owner, to, bytes)?;
        let (read, source) = self.translate_for_copy(owner, from, bytes)?;
        require!(
            to.abs_diff(from) >= bytes,
            ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
            "the {bytes} bytes at {from:#x} overlap their destination {to:#x}"
        );
        self.open_list(id)?.push(Command::Copy { destination, source, bytes }, written.into_iter().chain(read));
        Ok(())
    }

    pub fn append_copy_from(&mut self, id: Id, to: usize, context: Id, from: usize, bytes: usize) -> Result {
        let owner = self.open_list(id)?.owner;
        require!(
            self.contexts.get(context)?.driver == owner.device.driver,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "context {context} belongs to another driver"
        );
        let device = self.device_at(context, from)?.filter(|peer| owner.device.can_access(peer));
        let device = device.ok_or_else(|| violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "{from:#x} is on no peer"))?;
        let (written, destination) = self.translate(owner, to, bytes)?;
        let (read, source) = self.translate(Owner { context, device }, from, bytes)?;
        let is_known_to_peer = mem::replace(&mut self.allocations.get_mut(read)?.was_read_by_peer, true);
        let damage = if Quirk::CorruptPeerCopies.is_on() {
            Some(Damage::SecondHalf)
        } else {
            (Quirk::CompressedPeerCopies.is_on() && is_known_to_peer).then_some(Damage::Compressible)
        };
        self.open_list(id)?.push(Command::CopyFromPeer { destination, source, bytes, damage }, [written, read]);
        Ok(())
    }

    pub fn append_timestamp(&mut self, id: Id, address: usize) -> Result {
        let owner = self.open_list(id)?.owner;
        require!(address.is_multiple_of(8), ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, "{address:#x} is not aligned");
        let (written, destination) = self.translate(owner, address, 8)?;
        self.open_list(id)?.push(Command::Timestamp { destination }, [written]);
        Ok(())
    }

    pub fn append_fill(&mut self, id: Id, address: usize, pattern: &[u8], bytes: usize) -> Result {
        assert!(!Quirk::NoCompiler.is_on(), "without its compiler, Intel's driver aborts at a fill");
        let owner = self.open_list(id)?.owner;
        let period = pattern.len();
        require!(
            period.is_power_of_two() && period <= MAX_FILL_PATTERN,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "the pattern's size, {period}, is not a power of two up to {MAX_FILL_PATTERN}"
        );
        require!(
            bytes.is_multiple_of(period),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "{bytes} bytes are not a multiple of the pattern's {period}"
        );
        require!(
            address.is_multiple_of(period),
            ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT,
            "{address:#x} is not aligned to the pattern's {period} bytes"
        );
        let (written, destination) = self.translate(owner, address, bytes)?;
        self.open_list(id)?.push(Command::Fill { destination, pattern: pattern.into(), bytes }, [written]);
        Ok(())
    }

    pub fn append_launch(&mut self, id: Id, kernel: Id, group_count: [u32; 3]) -> Result {
        let owner = self.open_list(id)?.owner;
        let (launch, allocations) = self.capture_launch(owner, kernel, group_count)?;
        self.open_list(id)?.push(Command::Launch(launch), allocations.into_iter().chain([kernel]));
        Ok(())
    }

    fn open_list(&mut self, id: Id) -> Result<&mut List> {
        let list = self.lists.get_mut(id)?;
        require!(list.state == State::Open, ZE_RESULT_ERROR_INVALID_ARGUMENT, "command list {id} is closed");
        Ok(list)
    }

    fn idle_list(&mut self, id: Id) -> Result<&mut List> {
        let list = self.lists.get_mut(id)?;
        require!(!list.is_running(), ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "command list {id} is still running");
        Ok(list)
    }
}
