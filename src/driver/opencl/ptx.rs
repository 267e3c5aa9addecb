//! Gives a kernel for NVIDIA's driver one parameter, which holds all its pointers and values.
//!
//! That driver spends time on each parameter of each launch, and most on those that the PTX marks as pointers. With 30
//! or so, the CPU would set the pace of a small model. Arrays in SLM stay parameters of their own, after the first.
//! The same rewriting passes on a kernel's wish for two groups a core.

use crate::driver::Argument;

/// The widest load from a parameter.
const MAX_ALIGNMENT: usize = 16;

/// What `keep_room_for_two_groups` in `spirv/common/nvidia/device.h` leaves in a kernel's body.
const TWO_GROUPS_COMMENT: &str = "// two groups a core";

/// Where a value of this size goes in a block that has `length` bytes so far.
fn offset_after(length: usize, size: usize) -> usize {
    length.next_multiple_of(size.next_power_of_two().min(MAX_ALIGNMENT))
}

/// The arguments of a kernel that went through [`pack_parameters`].
pub fn pack_arguments(arguments: &[Argument]) -> Vec<Argument> {
    let (mut block, mut slm_arrays) = (Vec::new(), Vec::new());
    let mut append = |bytes: &[u8]| {
        block.resize(offset_after(block.len(), bytes.len()), 0);
        block.extend(bytes);
    };
    for argument in arguments {
        match argument {
            Argument::Value(bytes) => append(bytes),
            Argument::Pointer(span) => append(&span.map_or(0, |span| span.address).to_ne_bytes()),
            Argument::Local(_) => slm_arrays.push(argument.clone()),
        }
    }
    [Argument::Value(block.into())].into_iter().chain(slm_arrays).collect()
}

/// The bytes of a parameter that is declared like `.param .u32 k_param_0` or `.param .align 16 .b8 k_param_1[32]`.
fn size_of_parameter(declaration: &str) -> Option<usize> {
    match declaration.split_once('[') {
        Some((_, length)) => length.strip_suffix(']')?.parse().ok(),
        None => Some(declaration.split_whitespace().nth(1)?.get(2..)?.parse::<usize>().ok()? / 8),
    }
}

/// A kernel from the cache is packed already. Nothing if the PTX does not declare the kernel as NVIDIA's compiler does.
pub fn pack_parameters(ptx: &str, kernel: &str) -> Option<String> {
    if ptx.contains(&format!("{kernel}_block[")) {
        return Some(ptx.to_owned());
    }
    let (entry, prefix) = (format!(".entry {kernel}("), format!("{kernel}_param_"));
    let (head, rest) = ptx.split_once(&entry)?;
    let (declarations, body) = rest.split_once(')')?;

    let (mut length, mut slm_arrays, mut new_names) = (0, String::new(), Vec::new());
    for (index, declaration) in declarations.split(',').map(str::trim).enumerate() {
        if declaration.contains(".shared") {
            slm_arrays += &format!(",\n{declaration}");
            new_names.push(format!("{prefix}{index}"));
        } else {
            let size = size_of_parameter(declaration)?;
            let offset = offset_after(length, size);
            new_names.push(format!("{kernel}_block+{offset}"));
            length = offset + size;
        }
    }

    let mut pieces = body.split(&prefix);
    let block = format!(".param .align {MAX_ALIGNMENT} .b8 {kernel}_block[{length}]");
    let occupancy = if body.contains(TWO_GROUPS_COMMENT) { " .minnctapersm 2" } else { "" };
    let mut packed = format!("{head}{entry}\n{block}{slm_arrays}\n){occupancy}{}", pieces.next()?);
    for piece in pieces {
        let (index, rest) = piece.split_at(piece.find(|character: char| !character.is_ascii_digit())?);
        packed += new_names.get(index.parse::<usize>().ok()?)?;
        packed += rest;
    }
    Some(packed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".version 8.0
.entry k(
\t.param .u32 k_param_0,
\t.param .u64 .ptr .global .align 16 k_param_1,
\t.param .u64 .ptr .shared .align 16 k_param_2,
\t.param .f32 k_param_3,
\t.param .align 32 .b8 k_param_4[32],
\t.param .u8 k_param_5
)
{ ld [k_param_0]; ld [k_param_1]; ld [k_param_2]; ld [k_param_3]; ld [k_param_4+16]; mov k_param_5; }";

    #[test]
    fn parameters_and_arguments_agree_on_the_block() {
        let packed = pack_parameters(PTX, "k").unwrap();
        let expected = ".version 8.0
.entry k(
.param .align 16 .b8 k_block[65],
.param .u64 .ptr .shared .align 16 k_param_2
)
{ ld [k_block+0]; ld [k_block+8]; ld [k_param_2]; ld [k_block+16]; ld [k_block+32+16]; mov k_block+64; }";
        assert_eq!(packed, expected);
        assert_eq!(pack_parameters(&packed, "k").unwrap(), packed);

        let value = |byte, size| Argument::Value(vec![byte; size].into());
        let arguments =
            [value(1, 4), Argument::Pointer(None), Argument::Local(48), value(3, 4), value(4, 32), value(5, 1)];
        let block = [&[1; 4][..], &[0; 12], &[3; 4], &[0; 12], &[4; 32], &[5]].concat();
        assert_eq!(pack_arguments(&arguments), [Argument::Value(block.into()), Argument::Local(48)]);
    }

    #[test]
    fn a_wish_for_two_groups_becomes_one_directive() {
        let packed = pack_parameters(&PTX.replace('{', "{ // two groups a core\n"), "k").unwrap();
        assert!(packed.contains(") .minnctapersm 2\n{"), "{packed}");
        assert_eq!(pack_parameters(&packed, "k").unwrap(), packed);
    }

    #[test]
    fn another_form_of_ptx_is_refused() {
        assert_eq!(pack_parameters(PTX, "other"), None);
        assert_eq!(pack_parameters(&PTX.replace(".f32", ".texref"), "k"), None);
        assert_eq!(pack_parameters(&PTX.replace("[k_param_3]", "[k_param_6]"), "k"), None);
    }
}
