//! One hardware thread: its place in the code, and which of its channels are active.

use super::group::Shared;
use super::registers::Registers;
use super::rounding::Rounding;
use super::trace::ThreadTrace;
use super::{dpas, float, integer, set_bits};
use crate::error::Fault;
use crate::isa::alu::{Alu, Domain, Opcode};
use crate::isa::message::Message;
use crate::isa::operand::{ACTIVE_CHANNELS, CONTROL, FILE_BYTES, Location};
use crate::isa::{Branch, Instruction, Isa, Operation};

/// The bits of `cr0` for F16, F32 and F64.
const KEEPS_DENORMALS: u32 = 0x4c0;

pub struct Thread {
    pub registers: Registers,
    pub scratch: Vec<u8>,
    /// Within its group.
    pub index: usize,
    /// The instruction that it runs, or will run next.
    pub position: usize,
    /// The instruction with which it signalled a barrier that is not yet complete.
    pub signalled_at: Option<usize>,
    pub trace: Option<ThreadTrace>,
    active: u32,
    /// Channels that have left the others, with the instruction at which they wait.
    waiting: Vec<(usize, u32)>,
}

#[derive(PartialEq, Eq)]
pub enum Stop {
    AtBarrier,
    Ended,
}

/// Lanes are computed in vectors of 1, 8, 16 or 32.
macro_rules! for_lanes {
    ($lanes:expr, $module:ident::$function:ident::<$type:ty>$arguments:tt) => {
        match $lanes {
            1 => $module::$function::<$type, 1> $arguments,
            0xffff => $module::$function::<$type, 16> $arguments,
            u32::MAX => $module::$function::<$type, 32> $arguments,
            _ => $module::$function::<$type, 8> $arguments,
        }
    };
}

impl Thread {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            registers: Registers([0; FILE_BYTES]),
            scratch: Vec::new(),
            index: 0,
            position: 0,
            signalled_at: None,
            trace: None,
            active: 0,
            waiting: Vec::new(),
        })
    }

    pub fn restart(&mut self, channels: u32) {
        (self.position, self.signalled_at) = (0, None);
        self.waiting.clear();
        self.set_active(channels);
    }

    fn set_active(&mut self, channels: u32) {
        self.active = channels;
        self.registers.set(ACTIVE_CHANNELS, channels);
    }

    fn leave(&mut self, channels: u32, target: usize) {
        if channels != 0 {
            self.set_active(self.active & !channels);
            self.waiting.push((target, channels));
        }
    }

    fn reconverge(&mut self) {
        let position = self.position;
        let arrived = self.waiting.extract_if(.., |(target, _)| *target == position);
        let channels = arrived.fold(self.active, |all, (_, channels)| all | channels);
        self.set_active(channels);
    }

    /// It stays on the instruction at which it stops or fails.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn run(&mut self, shared: &mut Shared) -> Result<Stop, Fault> {
        let program = shared.program;
        loop {
            let Some(instruction) = program.instructions.get(self.position) else { return Err(Fault::NoEnd) };
            if instruction.reconverges && !self.waiting.is_empty() {
                self.reconverge();
            }
            if let Some(trace) = &mut self.trace {
                trace.steps.push(self.position as u32);
            }
            let active = if instruction.ignores_mask { u32::MAX } else { self.active >> instruction.first_channel };
            let enabled = active & instruction.lanes;
            let predicate = instruction.predicate.map_or(u32::MAX, |predicate| self.registers.evaluate(predicate));

            match &instruction.operation {
                Operation::Alu(alu) => self.alu(shared, alu, instruction.lanes, enabled, predicate)?,
                Operation::Nothing => {}
                Operation::Branch(branch) => {
                    self.position = self.branch(*branch, instruction, predicate).unwrap_or(self.position + 1);
                    continue;
                }
                Operation::Dpas(_) if enabled & predicate != instruction.lanes => {
                    return Err(Fault::Unknown("dpas with inactive lanes".into()));
                }
                Operation::Dpas(dpas) => match program.isa {
                    Isa::XeHpg => dpas::execute::<8>(&mut self.registers, dpas),
                    Isa::Xe2 => dpas::execute::<16>(&mut self.registers, dpas),
                },
                Operation::Send(Message::Access(access)) => self.access(shared, access, enabled & predicate)?,
                Operation::Send(Message::Block2d(block)) => self.block_2d(shared, block, enabled & predicate)?,
                Operation::Send(Message::Spill(spill)) => self.spill(spill, instruction.lanes, enabled & predicate)?,
                Operation::Send(Message::Fence) => {}
                Operation::Send(Message::SignalBarrier(at)) => self.signal(*at, shared.dispatch.threads)?,
                Operation::Send(Message::EndOfThread) => return Ok(Stop::Ended),
                Operation::WaitAtBarrier => {
                    return self.signalled_at.and(Some(Stop::AtBarrier)).ok_or(Fault::UnpairedBarrier);
                }
                Operation::Unknown(what) => return Err(Fault::Unknown(what.clone())),
            }
            self.position += 1;
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn alu(&mut self, shared: &Shared, alu: &Alu, lanes: u32, enabled: u32, predicate: u32) -> Result<(), Fault> {
        let mask = if alu.opcode == Opcode::Sel { enabled } else { enabled & predicate };
        if mask == 0 {
            return Ok(());
        }
        let registers = &mut self.registers;
        if let Location::Indirect { address, offset, region, per_row } = alu.dst.location {
            let (count, size) = (shared.dispatch.registers, alu.dst.kind.bytes());
            let mut starts =
                set_bits(mask).map(|lane| registers.indirect(address, offset, region, per_row, lane, size));
            if starts.any(|start| start + size > count * shared.program.isa.register_bytes()) {
                return Err(Fault::Registers(count));
            }
        }
        match alu.domain {
            Domain::I32 => for_lanes!(lanes, integer::execute::<i32>(registers, alu, mask, predicate)),
            Domain::I64 => for_lanes!(lanes, integer::execute::<i64>(registers, alu, mask, predicate)),
            _ if registers.get::<u32>(CONTROL) & KEEPS_DENORMALS != KEEPS_DENORMALS => {
                return Err(Fault::Unknown("flushing denormals".into()));
            }
            Domain::F32 if Rounding::of(registers) == Rounding::NearestEven => {
                for_lanes!(lanes, float::execute::<f32>(registers, alu, mask, predicate));
            }
            Domain::F32 | Domain::F64 => for_lanes!(lanes, float::execute::<f64>(registers, alu, mask, predicate)),
        }
        Ok(())
    }

    /// Where the thread goes, unless that is the next instruction.
    fn branch(&mut self, branch: Branch, instruction: &Instruction, predicate: u32) -> Option<usize> {
        // A branch of one lane decides for all channels.
        let (channels, holds) = match instruction.lanes {
            1 => (u32::MAX, (predicate & 1).wrapping_neg()),
            lanes => (lanes << instruction.first_channel, predicate << instruction.first_channel),
        };
        let (taking, staying) = (self.active & channels & holds, self.active & channels & !holds);
        match branch {
            Branch::Jump(target) => (holds != 0).then_some(target),
            Branch::Leave { target, next_join } => {
                self.leave(taking, target);
                (staying == 0).then_some(next_join)
            }
            Branch::Join(next_join) => (self.active & channels == 0).then_some(next_join),
            Branch::Repeat(_) | Branch::Call { .. } if taking == 0 => None,
            Branch::Repeat(target) => {
                self.leave(staying, self.position + 1);
                Some(target)
            }
            Branch::Call { target, link } => {
                self.leave(staying, self.position + 1);
                self.registers.set(link, [self.position as u32 + 1, taking]);
                Some(target)
            }
            Branch::Return { link } => {
                // The thread returns with the last of the channels that made the call.
                let [back, callers]: [u32; 2] = self.registers.get(link);
                self.registers.set(link + 4, callers & !taking);
                self.leave(taking, back as usize);
                (callers & !taking == 0).then_some(back as usize)
            }
        }
    }

    fn signal(&mut self, payload: usize, threads: usize) -> Result<(), Fault> {
        let [name, _, producers, consumers]: [u8; 4] = self.registers.get(payload + 8);
        if name != 0 || usize::from(producers) != threads || consumers != producers {
            return Err(Fault::Unknown("a barrier for a part of the group".into()));
        }
        self.signalled_at.replace(self.position).map_or(Ok(()), |_| Err(Fault::UnpairedBarrier))
    }
}
