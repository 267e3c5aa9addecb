//! What whole models and ops seldom reach. Those are the test of everything else.

use crate::assembly::{Kernel, SIGNAL, WAIT};
use crate::error::Fault;

/// Runs the text on a buffer whose word `i` is `i`, and gives the words of `r10` and `r11`.
fn result_of(text: &str) -> [u32; 32] {
    let mut buffer: Vec<u32> = (0..1024).collect();
    let store = "(W) send.ugm (1|M0) null r2 r10:2 0x0 0x0200E584";
    Kernel::new(&format!("{text}\n{store}"), 1).run(&mut buffer).unwrap();
    buffer[..32].try_into().unwrap()
}

fn scalar(instruction: &str) -> u32 {
    result_of(instruction)[0]
}

fn fault_of(text: &str, threads: usize) -> Option<Fault> {
    Kernel::new(text, threads).run(&mut [0; 16]).err()
}

#[test]
fn registers_start_poisoned() {
    assert_eq!(result_of("nop"), [0x7fff_7fff; 32]);
    assert_eq!(scalar("mov (16|M0) r10.0<1>:ud acc0.0<1;1,0>:ud"), 0x7fff_7fff);
}

#[test]
fn what_is_unknown_is_named_if_it_is_reached() {
    for (text, name) in [
        ("lrp (16|M0) r3.0<1>:f r4.0<1;0>:f r5.0<1;0>:f r6.0<1>:f", "lrp"),
        ("mov (16|M0) r3.0<1>:bf8 r4.0<1;1,0>:hf", "r3.0<1>:bf8"),
        ("mov (16|M0) r3.0<1>:f r4.0<1;1,0>:f {Fwd}", "Fwd"),
        ("and (16|M0) r3.0<1>:f r4.0<1;1,0>:f r5.0<1;1,0>:f", "and"),
        ("cmp (16|M0) r3.0<1>:f r4.0<1;1,0>:f r5.0<1;1,0>:f", "cmp"),
        ("mov (16|M0) (eq)f0.0 r3.0<1>:f r4.0<1;1,0>:d", "mov"),
        ("dpas.8x8 (16|M0) r10:f null:f r20:b r30.0:hf", "dpas.8x8"),
        ("send.ugm (16|M0) r3 r4 null:0 0x0 0x04201B80", "0x04201B80"),
        ("send.smpl (16|M0) r3 r4 null:0 0x0 0x02420001", "0x02420001"),
        ("send.ugm (16|M0) r3 r4 null:0 0x0 0x04100581", "0x04100581"),
    ] {
        assert_eq!(fault_of(text, 1), Some(Fault::Unknown(name.into())));
        assert_eq!(fault_of(&format!("(W) jmpi 32\n{text}"), 1), None);
    }
}

#[test]
fn integers_are_computed_with_more_bits_than_their_types() {
    for (instruction, expected) in [
        ("add (1|M0) (sat)r10.0<1>:ud 0xFFFFFFFF:ud 1:w", u32::MAX),
        ("mov (1|M0) (sat)r10.0<1>:ud -5:w", 0),
        ("sel (1|M0) (lt)f0.0 r10.0<1>:d 0x80000000:ud -1:w", u32::MAX),
        ("sel (1|M0) (lt)f0.0 r10.0<1>:ud 0x80000000:ud 0x1:uw", 1),
        ("mach (1|M0) r10.0<1>:d 0xFFFFFFFF:ud 0xFFFFFFFF:ud", 0xffff_fffe),
        ("mach (1|M0) r10.0<1>:d -1:d 0x2:ud", u32::MAX),
        ("asr (1|M0) r10.0<1>:d 0x80000000:ud 4:w", 0x0800_0000),
        ("shr (1|M0) r10.0<1>:ud -16:d 36:w", 0x0fff_ffff),
        ("rol (1|M0) r10.0<1>:ud 0x80000001:ud 0x1:uw", 3),
        ("ror (1|M0) r10.0<1>:ud 0x3:ud 0x1:uw", 0x8000_0001),
        ("fbl (1|M0) r10.0<1>:ud 0x0:ud", u32::MAX),
        ("cbit (1|M0) r10.0<1>:ud 0xF0F0:uw", 8),
        ("bfrev (1|M0) r10.0<1>:ud 0x1:ud", 0x8000_0000),
        ("dp4a (1|M0) r10.0<1>:d 1:w 0xFF02:ud 0xFF03:d", (1 + 2 * 3 - 255) as u32),
        ("subb (1|M0) r3.0<1>:ud 0x1:ud 0x2:ud\nmov (1|M0) r10.0<1>:ud acc0.0<0;1,0>:ud", 1),
    ] {
        assert_eq!(scalar(instruction), expected, "{instruction}");
    }
}

#[test]
fn floats_follow_the_rounding_mode() {
    // To the nearest, up, down, and toward zero.
    let in_each_mode = |instruction: &str| {
        [0x00, 0x10, 0x20, 0x30]
            .map(|mode| scalar(&format!("(W) or (1|M0) cr0.0<1>:ud cr0.0<0;1,0>:ud {mode}:ud\n{instruction}")))
    };
    let (one, large) = (1_f32.to_bits(), 4_294_967_296_f32.to_bits());
    assert_eq!(in_each_mode("mov (1|M0) r10.0<1>:f 0xFFFFFFFF:ud"), [large, large, large - 1, large - 1]);
    assert_eq!(in_each_mode("add (1|M0) r10.0<1>:f 0x3F800000:f 0x80800000:f"), [one, one, one - 1, one - 1]);
    let halves = in_each_mode("mov (1|M0) r10.0<1>:hf 0xC9742400:f").map(|word| word as u16);
    assert_eq!(halves, [0xfc00, 0xfbff, 0xfc00, 0xfbff], "-10^6 is beyond F16");
}

#[test]
fn nans_keep_their_bits_when_moved_and_lose_to_numbers() {
    assert_eq!(scalar("mov (1|M0) r10.0<1>:hf 0x7C01:hf") as u16, 0x7c01);
    assert_eq!(scalar("sel (1|M0) (ge)f0.0 r10.0<1>:f 0xBF800000:f 0x7FC00000:f"), 0xbf80_0000);
    assert_eq!(scalar("mov (1|M0) r10.0<1>:d 0x7FC00000:f"), 0);
}

#[test]
fn channels_leave_a_loop_one_by_one_and_meet_behind_it() {
    let counts = result_of(
        "mov (16|M0) r10.0<1>:d 0:w
        add (16|M0) r10.0<1>:d r10.0<1;1,0>:d 1:w
        cmp (16|M0) (lt)f1.1 null<1>:d r10.0<1;1,0>:d r1.0<1;1,0>:uw
        (f1.1) goto.b (16|M0) 16 -32
        add (16|M0) r10.0<1>:d r10.0<1;1,0>:d 100:w",
    );
    assert!((0..16).all(|lane| counts[lane] == 100 + lane.max(1) as u32), "{counts:?}");
}

#[test]
fn a_shuffle_has_an_address_for_each_lane() {
    let reversed = result_of(
        "mad (16|M0) a0.0<1>:uw 94:w r1.0<1;0>:uw -2:w
        mov (16|M0) r10.0<1>:ud r[a0.0]<1,0>:uw",
    );
    assert!((0..16).all(|lane| reversed[lane] == 15 - lane as u32), "{reversed:?}");
}

/// Loads a block of the buffer, seen as 4 rows of 64 bytes. `shape` has the width and the height, each less one.
fn block_2d(descriptor: u32, [x, y]: [i32; 2], shape: u32) -> [u32; 32] {
    let words = [63, 3, 63, x as u32, y as u32, shape].into_iter().zip(2..);
    let setup: String = words.map(|(word, index)| format!("(W) mov (1|M0) r2.{index}<1>:ud {word}:ud\n")).collect();
    result_of(&format!("{setup}send.ugm (1|M0) r10 r2 null:0 0x0 {descriptor}"))
}

#[test]
fn blocks_are_clipped_transposed_and_interleaved() {
    assert_eq!(block_2d(0x0210_0403, [14, 2], 0x0203)[..12], [46, 47, 0, 0, 62, 63, 0, 0, 0, 0, 0, 0]);
    assert_eq!(block_2d(0x0210_8403, [1, 0], 0x0301)[..8], [1, 17, 33, 49, 2, 18, 34, 50]);
    // As halves, a row is 0, 0, 1, 0, 2...
    assert_eq!(block_2d(0x0210_0283, [2, 0], 0x0103)[..4], [17 << 16 | 1, 0, 18 << 16 | 2, 0]);
}

#[test]
fn integer_dpas_takes_each_factor_with_its_own_sign() {
    let sums = result_of(
        "(W) mov (32|M0) r20.0<1>:ud 0x0:ud
        (W) mov (32|M0) r22.0<1>:ud 0x0:ud
        (W) mov (32|M0) r24.0<1>:ud 0x0:ud
        (W) mov (32|M0) r26.0<1>:ud 0x0:ud
        mov (16|M0) r27.0<1>:ud r1.0<1;1,0>:uw
        mov (16|M0) r30.0<1>:ud 0xFE:ud
        dpas.8x1 (16|M0) r10:d null:d r20:ub r30.0:b",
    );
    assert!((0..16).all(|lane| sums[lane] as i32 == -2 * lane as i32), "{sums:?}");
}

#[test]
fn an_indirect_write_must_stay_inside_the_registers() {
    let write = |at| fault_of(&format!("(W) mov (1|M0) a0.0<1>:uw {at}:uw\n(W) mov (2|M0) r[a0.0]<1>:ud 0x0:ud"), 1);
    assert_eq!([write(8184), write(8188)], [None, Some(Fault::Registers(128))]);
}

#[test]
fn a_split_barrier_orders_only_what_came_before_the_signal() {
    // Each thread writes its own word, and reads the other's.
    let addresses = "(W) shl (1|M0) r3.0<1>:ud r0.8<0;1,0>:ub 2:w\n(W) xor (1|M0) r4.0<1>:ud r3.0<0;1,0>:ud 4:w";
    let write = "(W) send.slm (1|M0) null r3 r5:1 0x0 0x02008504";
    let read = "(W) send.slm (1|M0) r6 r4 null:0 0x0 0x02108500";
    assert_eq!(fault_of(&[addresses, write, SIGNAL, WAIT, read].join("\n"), 2), None);
    for order in [[addresses, SIGNAL, write, WAIT, read], [addresses, write, SIGNAL, read, WAIT]] {
        assert!(matches!(fault_of(&order.join("\n"), 2), Some(Fault::Race { .. })), "{order:?}");
    }
}

#[test]
fn threads_must_meet_at_the_same_barrier() {
    let choose = "(W) cmp (1|M0) (eq)f0.0 null<1>:w r0.8<0;1,0>:ub 1:w\n(W&f0.0) jmpi 96";
    let two = [choose, SIGNAL, WAIT, "(W) jmpi 80", SIGNAL, WAIT].join("\n");
    assert_eq!([fault_of(&two, 1), fault_of(&two, 2)], [None, Some(Fault::OtherBarrier(1))]);
    assert_eq!(fault_of(WAIT, 1), Some(Fault::UnpairedBarrier));
}
