//! What a `send` asks for, from its two descriptors.

use super::Isa;
use crate::bits;
use std::ops::Range;

pub enum Message {
    Access(Access),
    Block2d(Block2d),
    Spill(Spill),
    /// Threads run in turn and there are no caches, so it has nothing to do.
    Fence,
    /// The offset of the register that describes the barrier.
    SignalBarrier(usize),
    EndOfThread,
}

/// What an address is an offset into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// All of memory.
    Flat,
    Slm,
    /// The heap in which a kernel finds its arguments.
    GeneralState,
    /// The surface with this index in the binding table.
    Bound(u8),
    /// The surface that the address register at this offset names in the bindless heap.
    Bindless(usize),
    /// The thread's own memory, for spills and private arrays.
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Load,
    Prefetch,
    Store,
    Atomic(Atomic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Increment,
    Decrement,
    Load,
    Store,
    Add,
    Subtract,
    SignedMin,
    SignedMax,
    UnsignedMin,
    UnsignedMax,
    CompareExchange,
    FloatAdd,
    And,
    Or,
    Xor,
}

/// The offsets of a `send`'s registers.
#[derive(Clone, Copy)]
pub struct Payload {
    pub result: Option<usize>,
    pub addresses: usize,
    pub data: usize,
}

/// Each lane has an address, and accesses `elements` there.
pub struct Access {
    pub direction: Direction,
    pub space: Space,
    pub payload: Payload,
    pub address_bytes: usize,
    pub offset: i64,
    pub element_bytes: usize,
    pub elements: usize,
    /// In the registers: the bytes of an element, which are more than in memory for `d8u32` and `d16u32`, and the
    /// distance to the same lane's next element.
    pub register_element_bytes: usize,
    pub register_pitch: usize,
    /// Only lane 0 has an address, and its elements lie side by side in the registers.
    pub transposed: bool,
    pub bypasses_l1: bool,
}

/// A rectangle of a matrix. The rest of its description is in the address register.
pub struct Block2d {
    pub direction: Direction,
    pub payload: Payload,
    pub element_bytes: usize,
    pub transposed: bool,
    /// Neighbouring rows are interleaved into words of 32 bits, as `dpas` wants its second factor.
    pub vnni: bool,
    pub offset: [i32; 2],
    pub bypasses_l1: bool,
}

/// Xe-HPG's older message for moving whole registers to or from scratch.
pub struct Spill {
    pub direction: Direction,
    pub register: usize,
    pub scratch: Range<usize>,
}

/// A `send`, as the disassembler gives it.
pub struct Send<'a> {
    pub unit: &'a str,
    pub lanes: usize,
    pub payload: Payload,
    pub descriptor: u32,
    /// Its bits that are known when the kernel is compiled.
    pub extended: u32,
    /// The offset of the address register that has the others.
    pub extended_register: Option<usize>,
}

fn signed(value: u32, count: u32) -> i32 {
    (value << (32 - count)) as i32 >> (32 - count)
}

impl Send<'_> {
    pub fn decode(&self, isa: Isa) -> Option<Message> {
        match (self.unit, bits(self.descriptor, 0, 6)) {
            ("gtwy", 0x04) => Some(Message::SignalBarrier(self.payload.addresses)),
            ("gtwy", 0x10) => Some(Message::EndOfThread),
            ("ugm" | "slm" | "tgm", 0x1f) => Some(Message::Fence),
            ("ugm", 0x03 | 0x07) if isa == Isa::Xe2 => self.block_2d().map(Message::Block2d),
            ("ugm" | "slm", _) => self.access(isa).map(Message::Access),
            ("dc0", _) if bits(self.descriptor, 18, 1) == 1 => self.spill().map(Message::Spill),
            ("dc0", _) => self.argument_block().map(Message::Access),
            _ => None,
        }
    }

    fn direction(&self) -> Option<Direction> {
        use Atomic::*;
        Some(match bits(self.descriptor, 0, 6) {
            0x00 | 0x02 | 0x03 if self.payload.result.is_none() => Direction::Prefetch,
            0x00 | 0x02 | 0x03 => Direction::Load,
            0x04 | 0x06 | 0x07 => Direction::Store,
            0x08 => Direction::Atomic(Increment),
            0x09 => Direction::Atomic(Decrement),
            0x0a => Direction::Atomic(Load),
            0x0b => Direction::Atomic(Store),
            0x0c => Direction::Atomic(Add),
            0x0d => Direction::Atomic(Subtract),
            0x0e => Direction::Atomic(SignedMin),
            0x0f => Direction::Atomic(SignedMax),
            0x10 => Direction::Atomic(UnsignedMin),
            0x11 => Direction::Atomic(UnsignedMax),
            0x12 => Direction::Atomic(CompareExchange),
            0x13 => Direction::Atomic(FloatAdd),
            0x18 => Direction::Atomic(And),
            0x19 => Direction::Atomic(Or),
            0x1a => Direction::Atomic(Xor),
            _ => return None,
        })
    }

    fn bypasses_l1(&self) -> bool {
        matches!(bits(self.descriptor, 17, 3), 1 | 2)
    }

    /// With the offset that Xe2 can add to every address.
    fn space(&self, isa: Isa) -> Option<(Space, i32)> {
        let extended = self.extended;
        let split_offset = signed(bits(extended, 19, 13) << 4 | bits(extended, 12, 4), 17);
        let (space, offset) = match (bits(self.descriptor, 29, 2), self.extended_register) {
            (0, None) => (if self.unit == "slm" { Space::Slm } else { Space::Flat }, extended as i32 >> 12),
            (1, Some(register)) => (Space::Bindless(register), split_offset),
            // The compiler names a surface in this way only for scratch.
            (2, Some(_)) => (Space::Scratch, split_offset),
            (3, None) if extended >> 24 == 255 => (Space::GeneralState, signed(extended >> 12, 12)),
            (3, None) => (Space::Bound((extended >> 24) as u8), signed(extended >> 12, 12)),
            _ => return None,
        };
        Some((space, if isa == Isa::Xe2 { offset } else { 0 }))
    }

    fn access(&self, isa: Isa) -> Option<Access> {
        let (descriptor, direction, (space, offset)) = (self.descriptor, self.direction()?, self.space(isa)?);
        let (element_bytes, register_element_bytes) = match bits(descriptor, 9, 3) {
            2 => (4, 4),
            3 => (8, 8),
            4 => (1, 4),
            5 => (2, 4),
            _ => return None,
        };
        let has_channel_mask = matches!(bits(descriptor, 0, 6), 0x02 | 0x06);
        let (elements, transposed) = match bits(descriptor, 12, 4) {
            mask @ (1 | 3 | 7 | 15) if has_channel_mask => (mask.count_ones() as usize, false),
            _ if has_channel_mask => return None,
            shape => ([1, 2, 3, 4, 8, 16, 32, 64][shape as usize % 8], shape >= 8),
        };
        let is_atomic = matches!(direction, Direction::Atomic(_));
        if (is_atomic && element_bytes != 4) || ((is_atomic || element_bytes < 4) && (elements != 1 || transposed)) {
            return None;
        }
        let all_lanes = (self.lanes * register_element_bytes).next_multiple_of(isa.register_bytes());
        Some(Access {
            direction,
            space,
            payload: self.payload,
            address_bytes: [None, None, Some(4), Some(8)][bits(descriptor, 7, 2) as usize]?,
            offset: offset.into(),
            element_bytes,
            elements,
            register_element_bytes,
            register_pitch: if transposed { register_element_bytes } else { all_lanes },
            transposed,
            bypasses_l1: self.bypasses_l1(),
        })
    }

    fn block_2d(&self) -> Option<Block2d> {
        self.space(Isa::Xe2).filter(|(space, _)| *space == Space::Flat)?;
        Some(Block2d {
            direction: self.direction()?,
            payload: self.payload,
            element_bytes: *[1, 2, 4, 8].get(bits(self.descriptor, 9, 3) as usize)?,
            transposed: bits(self.descriptor, 15, 1) == 1,
            vnni: bits(self.descriptor, 7, 1) == 1,
            offset: [signed(self.extended >> 12, 10), signed(self.extended >> 22, 10)],
            bypasses_l1: self.bypasses_l1(),
        })
    }

    fn spill(&self) -> Option<Spill> {
        let (start, bytes) = (32 * bits(self.descriptor, 0, 12) as usize, 32 << bits(self.descriptor, 12, 2));
        let (direction, register) = match bits(self.descriptor, 17, 1) {
            0 => (Direction::Load, self.payload.result?),
            _ => (Direction::Store, self.payload.data),
        };
        Some(Spill { direction, register, scratch: start..start + bytes })
    }

    /// Xe-HPG's kernels fetch their arguments with an older message, whose address is the third word of a header.
    fn argument_block(&self) -> Option<Access> {
        const ALIGNED_BLOCK_READ: u32 = 1;
        const STATELESS: u32 = 253;
        if bits(self.descriptor, 14, 5) != ALIGNED_BLOCK_READ || bits(self.descriptor, 0, 8) != STATELESS {
            return None;
        }
        Some(Access {
            direction: Direction::Load,
            space: Space::GeneralState,
            payload: Payload { addresses: self.payload.addresses + 8, result: Some(self.payload.result?), data: 0 },
            address_bytes: 4,
            offset: 0,
            element_bytes: 4,
            elements: [Some(4), None, Some(8), Some(16), Some(32), None, None, None]
                [bits(self.descriptor, 8, 3) as usize]?,
            register_element_bytes: 4,
            register_pitch: 4,
            transposed: true,
            bypasses_l1: false,
        })
    }
}
