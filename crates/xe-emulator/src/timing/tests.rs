//! Kernels whose time can be worked out by hand.

use super::{Estimate, Gpu};
use crate::assembly::{Kernel, SIGNAL, WAIT};
use crate::chip::CHIPS;

/// On a B580.
fn estimate(text: &str, threads: usize, groups: usize) -> Estimate {
    let (kernel, mut buffer) = (Kernel::new(text, threads), vec![0; 1024]);
    let mut gpu = Gpu::new(&CHIPS[0], &kernel.program, &kernel.dispatch);
    gpu.start((0..groups).map(|_| kernel.run(&mut buffer).unwrap()).collect());
    gpu.finish(0.0)
}

/// What each repetition of some instructions adds, in one group.
fn cycles_each(text: &str, threads: usize) -> f64 {
    let time = |count| estimate(&vec![text; count].join("\n"), threads, 1).microseconds;
    ((time(200) - time(100)) * 1000.0 * CHIPS[0].gigahertz / 100.0).round()
}

#[test]
fn a_thread_waits_for_what_its_marks_name_and_for_nothing_else() {
    let add = |mark| format!("add (16|M0) r3.0<1>:f r3.0<1;1,0>:f r4.0<1;1,0>:f {mark}");
    assert_eq!(["", "{I@1}", "{F@2}", "{F@1}"].map(|mark| cycles_each(&add(mark), 1)), [1.0, 1.0, 5.0, 10.0]);
}

#[test]
fn threads_hide_each_others_latency_until_the_pipe_is_full() {
    let add = "add (32|M0) r3.0<1>:f r3.0<1;1,0>:f r5.0<1;1,0>:f {F@1}";
    assert_eq!([8, 32, 64].map(|threads| cycles_each(add, threads)), [11.0, 11.0, 16.0]);
    assert_eq!(cycles_each("dpas.8x8 (16|M0) r10:f r10:f r20:hf r30.0:hf", 16), 32.0);
}

#[test]
fn a_load_costs_its_latency_only_if_something_waits_for_it() {
    let load = |mark| format!("(W) send.slm (1|M0) r6 r3 null:0 0x0 0x02108500 {mark}");
    let in_slm = |mark| cycles_each(&format!("(W) mov (1|M0) r3.0<1>:ud 0x0:ud\n{}", load(mark)), 1);
    assert_eq!(["", "{$1}"].map(in_slm), [2.0, 31.0]);
}

#[test]
fn a_barrier_holds_the_group_until_its_last_thread_comes() {
    let slow_in_thread_1 = "(W) cmp (1|M0) (ne)f0.0 null<1>:w r0.8<0;1,0>:ub 1:w\n(W&f0.0) jmpi 1616\n".to_owned()
        + &["math.inv (16|M0) r3.0<1>:f r4.0<1;1,0>:f"; 100].join("\n");
    let slow_in_thread_0 = slow_in_thread_1.replace("(ne)", "(eq)");
    let time = |between: &str| estimate(&[&slow_in_thread_1, between, &slow_in_thread_0].join("\n"), 2, 1).microseconds;
    assert!(time(&[SIGNAL, WAIT].join("\n")) > 1.8 * time(SIGNAL));
}

#[test]
fn each_core_asks_l2_for_a_line_and_only_the_first_asks_dram() {
    let four_lines = "(W) send.ugm (1|M0) r10 r2 null:0 0x0 0x0240F580 {$0}\nsync.nop null {$0.dst}";
    let estimate = estimate(four_lines, 4, 100);
    assert_eq!([estimate.l2_lines, estimate.dram_lines], [4 * CHIPS[0].cores as u64, 4]);
    assert!((0.27..0.3).contains(&estimate.microseconds), "the latencies of DRAM and L2: {}", estimate.microseconds);
}

#[test]
fn groups_beyond_the_resident_ones_take_another_wave() {
    let busy = ["math.inv (16|M0) r3.0<1>:f r4.0<1;1,0>:f"; 500].join("\n");
    let [one, two] = [20, 21].map(|groups| estimate(&busy, 64, groups));
    assert!(one.busy["math pipe"] > 0.99 && (1.95..2.05).contains(&(two.microseconds / one.microseconds)));
}
