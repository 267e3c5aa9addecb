//! Building modules, and running their kernels.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::ptr::null_mut;

use level_zero_sys::*;

use crate::compiler::{compile, kernels};
use crate::gpu::{Gpu, Kernel, Status, module_desc, ze};
use crate::scenario::{Scenario, passes};

fn stored_constant(gpu: &Gpu, module: ze_module_handle_t) -> Status<i32> {
    let data = gpu.device_memory(64)?;
    gpu.run(gpu.list()?.launch(Kernel::new(module, c"store_constant")?.group(16)?.set(0, data)?)?)?;
    Ok(gpu.download::<1>(data)?[0])
}

#[test]
fn every_kind_of_argument_arrives() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let sum = gpu.device_memory(4)?;
        let kernel = gpu.kernel(c"sum_arguments")?.group(16)?.set(0, sum)?;
        kernel.set(2, 1_i64 << 32)?.set(3, [0, 0, 20, 0])?.set(4, [300; 16])?;
        let run = |kernel| gpu.run(gpu.list()?.launch(kernel)?).and_then(|()| gpu.download(sum));
        assert_eq!(run(kernel.set(1, gpu.upload(&[4000])?)?)?, [4321]);
        assert_eq!(run(kernel.set(1, 0_usize)?)?, [321]);
        assert_eq!(run(kernel.set(1, gpu.host_memory(4, 0)?)?)?, [320]);
        assert_eq!(run(kernel.set_null(1, 8)?)?, [321]);
        Ok(())
    });
}

#[test]
fn grids_have_three_dimensions() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let data = gpu.device_memory(48)?;
        gpu.run(gpu.list()?.launch_grid(gpu.kernel(c"store_position")?.group(2)?.set(0, data)?, [1, 3, 2])?)?;
        assert_eq!(gpu.download(data)?, [0, 0, 10, 10, 20, 20, 100, 100, 110, 110, 120, 120]);
        Ok(())
    });
}

#[test]
fn a_kernel_may_use_all_local_memory_whatever_its_neighbours_use() {
    Scenario::new(&[("ZE_SIM_CHIPS", "dg2")]).passes(|| {
        let gpu = Gpu::open(0)?;
        for kernel in [gpu.kernel(c"reverse_in_64_kib")?, gpu.kernel(c"reverse_in_argument")?.set_null(1, 65536)?] {
            let data = gpu.upload(&Vec::from_iter(0..16))?;
            gpu.run(gpu.list()?.launch(kernel.group(16)?.set(0, data)?)?)?;
            assert_eq!(gpu.download(data)?, [15, 14, 13]);
        }
        Ok(())
    });
}

#[test]
fn the_integer_dot_product_is_linked_in_beside_constants() {
    const SOURCE: &str = "
        __attribute__((overloadable)) int __spirv_SpecConstant(int id, int fallback);
        __attribute__((overloadable)) int dot_4x8packed_ss_int(uint a, uint b);
        kernel void dot_product(global int *sum, uint a, uint b) {
            *sum = dot_4x8packed_ss_int(a, b) + __spirv_SpecConstant(0, 0);
        }";
    let body = || {
        let gpu = Gpu::open(0)?;
        let sum = gpu.device_memory(4)?;
        let kernel = Kernel::new(gpu.module(&compile(SOURCE), &[(0, 100_000)], c"")?, c"dot_product")?.group(1)?;
        gpu.run(gpu.list()?.launch(kernel.set(0, sum)?.set(1, [-128_i8, 127, -3, 4])?.set(2, [-128_i8, -2, 5, -7])?)?)?;
        assert_eq!(gpu.download(sum)?, [100_000 + 16384 - 254 - 15 - 28]);
        Ok(())
    };
    // The second run loads the linked program from the cache.
    let scenario = Scenario::new(&[]);
    scenario.passes(body);
    scenario.passes(body);
}

#[test]
fn the_cache_is_keyed_on_constants_and_survives_damage() {
    let body = || {
        let gpu = Gpu::open(0)?;
        assert_eq!(stored_constant(&gpu, gpu.module(&kernels(), &[], c"")?)?, 1);
        assert_eq!(stored_constant(&gpu, gpu.module(&kernels(), &[(7, 2)], c"")?)?, 2);
        Ok(())
    };
    let scenario = Scenario::new(&[]);
    // A rebuilt entry is a new file, with a new inode.
    let entries_after_run = || {
        scenario.passes(body);
        let entries = fs::read_dir(scenario.cache()).unwrap().map(Result::unwrap);
        let mut entries: Vec<_> = entries.map(|entry| (entry.path(), entry.metadata().unwrap().ino())).collect();
        entries.sort();
        entries
    };
    let cold = entries_after_run();
    assert_eq!(cold.len(), 2);
    assert_eq!(entries_after_run(), cold);

    fs::write(&cold[0].0, "not a program").unwrap();
    let repaired = entries_after_run();
    assert!(repaired[0] != cold[0] && repaired[1] == cold[1]);
}

#[test]
fn a_native_binary_loads_only_intact_and_on_its_own_chip() {
    Scenario::new(&[("ZE_SIM_CHIPS", "bmg,dg2")]).passes(|| {
        let (bmg, dg2) = (Gpu::open(0)?, Gpu::open(1)?);
        let module = bmg.module(&kernels(), &[(7, 9)], c"")?;
        let mut size = 0;
        ze!(zeModuleGetNativeBinary(module, &mut size, null_mut()))?;
        let mut binary = vec![0; size];
        ze!(zeModuleGetNativeBinary(module, &mut size, binary.as_mut_ptr()))?;

        let load = |gpu: &Gpu, binary: &[u8]| {
            gpu.module_from(&ze_module_desc_t { format: ZE_MODULE_FORMAT_NATIVE, ..module_desc(binary) }, null_mut())
        };
        assert_eq!(stored_constant(&bmg, load(&bmg, &binary)?)?, 9);
        assert_eq!(load(&dg2, &binary), Err(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY));
        binary[size / 2] ^= 1;
        assert_eq!(load(&bmg, &binary), Err(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY));
        Ok(())
    });
}

#[test]
fn the_build_log_names_an_unresolved_import() {
    passes(|| {
        let spirv = compile("int missing(void); kernel void call(global int *out) { *out = missing(); }");
        let mut log = null_mut();
        assert_eq!(
            Gpu::open(0)?.module_from(&module_desc(&spirv), &mut log),
            Err(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE)
        );
        let mut size = 0;
        ze!(zeModuleBuildLogGetString(log, &mut size, null_mut()))?;
        let mut text = vec![1_u8; size];
        ze!(zeModuleBuildLogGetString(log, &mut size, text.as_mut_ptr().cast()))?;
        let text = String::from_utf8_lossy(&text);
        assert!(text.contains("missing") && text.ends_with('\0'), "{text}");
        ze!(zeModuleBuildLogDestroy(log))
    });
}
