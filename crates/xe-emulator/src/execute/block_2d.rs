//! Xe2's loads, stores and prefetches of rectangles. The rules are those of `SPV_INTEL_2d_block_io`.

use super::group::Shared;
use super::thread::Thread;
use crate::error::Fault;
use crate::isa::message::{Block2d, Direction};
use crate::memory::ADDRESS_MASK;
use std::ops::Range;

const REGISTER_BYTES: usize = 64;
const MOST_ROW_BYTES: usize = 64;

/// A message's matrix, and its blocks, which lie side by side there.
struct Shape {
    base: u64,
    matrix_row_bytes: i64,
    matrix_rows: i64,
    pitch: i64,
    first_byte: i64,
    first_row: i64,
    /// In elements.
    width: usize,
    height: usize,
    blocks: usize,
}

impl Shape {
    fn new(words: [u32; 8], message: &Block2d) -> Self {
        let [width, height, blocks, _] = words[7].to_le_bytes().map(|less_one| usize::from(less_one) + 1);
        let [x, y] = [0, 1].map(|axis| i64::from(words[5 + axis] as i32) + i64::from(message.offset[axis]));
        Self {
            base: u64::from(words[0]) | u64::from(words[1]) << 32,
            matrix_row_bytes: i64::from(words[2]) + 1,
            matrix_rows: i64::from(words[3]) + 1,
            pitch: i64::from(words[4]) + 1,
            first_byte: x * message.element_bytes as i64,
            first_row: y,
            width,
            height,
            blocks,
        }
    }

    fn check(&self, message: &Block2d) -> Result<(), Fault> {
        let (size, row_bytes) = (message.element_bytes, self.matrix_row_bytes);
        let is_store = message.direction == Direction::Store;
        let rules = [
            (self.base.is_multiple_of(64), "the base is aligned to 64 bytes"),
            ((64..=1 << 24).contains(&row_bytes), "the matrix is 64 bytes to 16 MiB wide"),
            (row_bytes % size.max(4) as i64 == 0, "the matrix's width is a multiple of 4 bytes and of an element"),
            (self.matrix_rows <= 1 << 24, "the matrix has at most 2^24 rows"),
            ((row_bytes..=1 << 24).contains(&self.pitch), "the pitch is at least the width, and at most 16 MiB"),
            (self.pitch % 16 == 0, "the pitch is a multiple of 16 bytes"),
            (self.first_byte % 4 == 0, "the first column is at a multiple of 4 bytes"),
            ((self.width * size).is_multiple_of(4), "a block's width is a multiple of 4 bytes"),
            (self.blocks * self.width * size <= MOST_ROW_BYTES, "the blocks are at most 64 bytes wide in all"),
            (self.height <= if is_store { 8 } else { 32 }, "a load has at most 32 rows, and a store 8"),
            (
                self.blocks.is_power_of_two() && self.blocks * size.max(2) <= 8,
                "there are 1, 2 or 4 blocks, as the type allows",
            ),
            (!(is_store && (message.transposed || message.vnni)), "a store is neither transposed nor VNNI"),
            (self.blocks == 1 || !(is_store || message.transposed), "a store or a transposed load has one block"),
            (
                !message.transposed || (size >= 4 && self.width * size <= 32),
                "a transposed block has up to 8 words a row",
            ),
            (!message.vnni || (size < 4 && (self.height * size).is_multiple_of(4)), "VNNI rows fill whole words"),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Fault::Block2d(rule)))
    }

    /// Each row that is inside the matrix, with the part of it that is, and that part's address.
    fn rows(&self, element_bytes: usize) -> impl Iterator<Item = (usize, Range<usize>, u64)> {
        let bytes = (self.blocks * self.width * element_bytes) as i64;
        let part = (-self.first_byte).clamp(0, bytes)..(self.matrix_row_bytes - self.first_byte).clamp(0, bytes);
        (0..self.height).filter_map(move |row| {
            let y = self.first_row + row as i64;
            let address = self.base.wrapping_add_signed(y * self.pitch + self.first_byte + part.start) & ADDRESS_MASK;
            let is_inside = (0..self.matrix_rows).contains(&y) && !part.is_empty();
            is_inside.then_some((row, part.start as usize..part.end as usize, address))
        })
    }
}

impl Thread {
    /// Outside the matrix a load gives zeros, and a store does nothing.
    pub fn block_2d(&mut self, shared: &mut Shared, message: &Block2d, mask: u32) -> Result<(), Fault> {
        if mask == 0 {
            self.trace.iter_mut().for_each(|trace| trace.record_global(std::iter::empty()));
            return Ok(());
        }
        let shape = Shape::new(self.registers.get(message.payload.addresses), message);
        shape.check(message)?;

        // In the registers a row is padded to a power of two, and a block to whole registers.
        let size = message.element_bytes;
        let (across, down) = if message.transposed { (shape.height, shape.width) } else { (shape.width, shape.height) };
        let pitch = across.next_power_of_two() * size;
        let block_bytes = (pitch * down).next_multiple_of(REGISTER_BYTES);
        let rows_per_word = if message.vnni { 4 / size } else { 1 };
        if let Some(result) = message.payload.result {
            self.registers.0[result..result + shape.blocks * block_bytes].fill(0);
        }

        for (row, part, address) in shape.rows(size) {
            if message.direction == Direction::Store {
                shared.memory.write(address, &self.registers.0[message.payload.data + row * pitch..][part])?;
                continue;
            }
            let mut bytes = [0; MOST_ROW_BYTES];
            shared.memory.read_into(address, &mut bytes[part])?;
            let Some(result) = message.payload.result else { continue };
            for (block, bytes) in bytes.chunks(shape.width * size).take(shape.blocks).enumerate() {
                let registers = &mut self.registers.0[result + block * block_bytes..];
                let (first, step) = match message.transposed {
                    true => (row * size, pitch),
                    false if message.vnni => ((row - row % rows_per_word) * pitch + row % rows_per_word * size, 4),
                    false => {
                        registers[row * pitch..][..bytes.len()].copy_from_slice(bytes);
                        continue;
                    }
                };
                for (column, element) in bytes.chunks(size).enumerate() {
                    registers[first + column * step..][..size].copy_from_slice(element);
                }
            }
        }
        if let Some(trace) = &mut self.trace {
            trace.record_global(shape.rows(size).map(|(_, part, address)| (address, part.len())));
        }
        Ok(())
    }
}
