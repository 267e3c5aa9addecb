//! The emulated builtins of the matrix units.

use level_zero_sys::*;

use crate::compiler::compile;
use crate::gpu::{Gpu, Kernel};
use crate::scenario::Scenario;

/// A has `row + k` at (row, k), and B has `k * column` at (k, column).
fn multiplication(width: usize, rows: &str) -> Vec<u8> {
    compile(&format!(
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable
        __attribute__((overloadable)) float8 intel_sub_group_f16_f16_matrix_mad_k16({rows} a, int8 b, float8 sums);
        int bits(int value) {{ return as_ushort((half)value); }}
        __attribute__((intel_reqd_sub_group_size({width}))) kernel void multiply(global int *out) {{
            int lane = get_local_id(0);
            {rows} a;
            int8 b;
            for (int i = 0; i < 8; i++) {{
                a[i] = {width} == 8 ? bits(i + 2 * lane) | bits(i + 2 * lane + 1) << 16 : bits(i + lane);
                b[i] = bits(2 * i * lane) | bits((2 * i + 1) * lane) << 16;
            }}
            float8 sums = intel_sub_group_f16_f16_matrix_mad_k16(a, b, (float8)7);
            if (lane < 8) for (int row = 0; row < 8; row++) out[8 * row + lane] = sums[row];
        }}"
    ))
}

/// Each lane stores the second row of its column, from a surface that starts `skipped` values in.
fn two_dimensional_read() -> Vec<u8> {
    compile(
        "__attribute__((overloadable)) void intel_sub_group_2d_block_read_16b_16r16x2c(
            global void *base, int width, int height, int pitch, int2 at, private ushort *to);
        __attribute__((intel_reqd_sub_group_size(16))) kernel void read(global int *out, global ushort *in, int skipped) {
            ushort values[32];
            intel_sub_group_2d_block_read_16b_16r16x2c((global void *)(in + skipped), 64, 2, 64, (int2)0, values);
            out[get_local_id(0)] = values[1];
        }",
    )
}

#[test]
fn both_widths_multiply_in_the_specified_layout() {
    Scenario::new(&[("ZE_SIM_CHIPS", "dg2,bmg")]).passes(|| {
        for (device, width, rows) in [(0, 8, "int8"), (1, 16, "short8")] {
            let gpu = Gpu::open(device)?;
            let out = gpu.device_memory(256)?;
            let kernel = Kernel::new(gpu.module(&multiplication(width, rows), &[], c"")?, c"multiply")?;
            gpu.run(gpu.list()?.launch(kernel.group(width as u32)?.set(0, out)?)?)?;
            let sum = |index: usize| 7 + (0..16).map(|k| (index / 8 + k) * k * (index % 8)).sum::<usize>() as i32;
            assert_eq!(gpu.download::<64>(out)?, std::array::from_fn(sum));
        }
        Ok(())
    });
}

#[test]
fn a_misaligned_2d_read_gives_nan() {
    Scenario::new(&[]).passes(|| {
        let gpu = Gpu::open(0)?;
        let (out, surface) = (gpu.device_memory(64)?, gpu.upload(&Vec::from_iter(0..64))?);
        let kernel = Kernel::new(gpu.module(&two_dimensional_read(), &[], c"")?, c"read")?.group(16)?;
        for (skipped, expected) in [(0, [16, 0, 17]), (2, [0xffff; 3])] {
            gpu.run(gpu.list()?.launch(kernel.set(0, out)?.set(1, surface)?.set(2, skipped)?)?)?;
            assert_eq!(gpu.download(out)?, expected);
        }
        Ok(())
    });
}

#[test]
fn the_wrong_width_and_a_builtin_that_the_chip_lacks_do_not_build() {
    let outcome = Scenario::new(&[("ZE_SIM_CHIPS", "dg2,bmg,mtl")]).run(|| {
        let modules = [
            (0, multiplication(16, "short8")),
            (0, multiplication(16, "int8")),
            (1, multiplication(16, "int8")),
            (2, multiplication(8, "int8")),
            (0, two_dimensional_read()),
        ];
        for (device, module) in modules {
            assert_eq!(Gpu::open(device)?.module(&module, &[], c"").err(), Some(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE));
        }
        Ok(())
    });
    assert!(outcome.status.success(), "{}", outcome.stderr);
    let lines = outcome.log().simulator_violations();
    let count = |words| lines.iter().filter(|line| line.contains(words)).count();
    assert_eq!((count("is for sub-groups of"), count(" lacks ")), (3, 2), "{lines:#?}");
}
