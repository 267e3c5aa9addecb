//! The copy engine. The driver gives it buffers as rectangles of bytes.

use super::address_at;
use crate::bits;
use crate::error::Fault;
use crate::memory::Memory;

// By bits 22 to 28 of the first word.
const XY_BLOCK_COPY: u32 = 0x41;
const XY_FAST_COLOR: u32 = 0x44;
const MEM_COPY: u32 = 0x5a;
const MEM_SET: u32 = 0x5b;

/// An address, and the distance between rows.
struct Rows(u64, u64);

enum Source {
    Rows(Rows),
    Pattern(Vec<u8>),
}

pub fn run(words: &[u32], memory: &Memory) -> Result<(), Fault> {
    let unknown = || Fault::Unknown("this kind of copy".into());
    let rows =
        |address: usize, pitch: usize| Rows(address_at(&words[address..]), u64::from(bits(words[pitch], 0, 18)) + 1);
    let (width, height, dst, source) = match bits(words[0], 22, 7) {
        opcode @ (MEM_COPY | MEM_SET) => {
            let height = match bits(words[0], 17, 3) {
                0 => 1,
                1 => bits(words[2], 0, 18) + 1,
                _ => return Err(unknown()),
            };
            let (dst, source) = match opcode {
                MEM_COPY => (rows(7, 4), Source::Rows(rows(5, 3))),
                _ => (rows(4, 3), Source::Pattern(vec![(words[6] >> 24) as u8])),
            };
            (bits(words[1], 0, 24) as usize + 1, height, dst, source)
        }
        // These two are for images, which must be linear and start at the corner.
        opcode @ (XY_BLOCK_COPY | XY_FAST_COLOR) if words[2] == 0 && bits(words[1], 30, 2) == 0 => {
            let pixel = *[1, 2, 4, 8, 12, 16].get(bits(words[0], 19, 3) as usize).ok_or_else(unknown)?;
            let source = match opcode {
                XY_BLOCK_COPY if words[7] != 0 || bits(words[8], 30, 2) != 0 => return Err(unknown()),
                XY_BLOCK_COPY => Source::Rows(rows(9, 8)),
                _ => Source::Pattern(bytemuck::cast_slice(&words[7..11])[..pixel].to_vec()),
            };
            (bits(words[3], 0, 16) as usize * pixel, bits(words[3], 16, 16), rows(4, 1), source)
        }
        _ => return Err(unknown()),
    };

    let mut row = match &source {
        Source::Rows(_) => vec![0; width],
        Source::Pattern(pattern) => pattern.repeat(width / pattern.len()),
    };
    for y in 0..u64::from(height) {
        if let Source::Rows(Rows(start, pitch)) = source {
            memory.read_into(start + y * pitch, &mut row)?;
        }
        memory.write(dst.0 + y * dst.1, &row)?;
    }
    Ok(())
}
