//! How FLASH_ATTN_EXT is bound, without a device.

use super::prefill::{largest_scratch, tensor};
use super::{Q4_0, calls_on, node};
use crate::driver::{Argument, DeviceProfile};
use crate::ggml::{Tensor, Type};
use crate::kernels::{Call, Kernel, MAX_SLM_OFFSET};

/// The sizes of K's and V's heads, the heads, and the KV heads.
type Heads = [u64; 4];

const LLAMA: Heads = [128, 128, 32, 8];
const BENCHMARKED: [Heads; 5] = [[64, 64, 64, 8], LLAMA, [256, 256, 16, 4], [256, 256, 16, 2], [576, 512, 20, 1]];
const CACHE_TYPES: [Type; 3] = [Type::F16, Type(8), Q4_0];

/// Without the launch that combines splits. A shorter V is the start of K's rows.
fn attention(
    device: DeviceProfile,
    kind: Type,
    [k_size, v_size, heads, kv_heads]: Heads,
    tokens: u64,
    keys: u64,
) -> Vec<Call> {
    let k = tensor(kind, [k_size, keys, kv_heads, 1], 2);
    let v = if v_size < k_size {
        Tensor { shape: [v_size, keys, kv_heads, 1], ..k }
    } else {
        tensor(kind, [v_size, keys, kv_heads, 1], 3)
    };
    let sources = [tensor(Type::F32, [k_size, tokens, heads, 1], 1), k, v];
    let mut calls =
        calls_on(device, &[node("FLASH_ATTN_EXT", tensor(Type::F32, [v_size, heads, tokens, 1], 4), &sources)]);
    calls.retain(|call| call.variant.kernel != Kernel::FlashAttnCombine);
    calls
}

#[test]
fn only_decode_with_few_keys_and_wide_floats_stay_off_the_tiles() {
    for (device, tiled) in [(DeviceProfile::XE2, Kernel::FlashAttnXmx), (DeviceProfile::XE_LPG, Kernel::FlashAttnTile)]
    {
        let kernel = |kind, tokens, keys| attention(device, kind, LLAMA, tokens, keys)[0].variant.kernel;
        assert_eq!([kernel(Type::F16, 9, 256), kernel(Type::F16, 1, 512), kernel(Q4_0, 1, 512)], [tiled; 3]);
        assert_eq!([kernel(Type::F16, 8, 256), kernel(Type::BF16, 9, 512)], [Kernel::FlashAttnVec; 2]);
    }
}

#[test]
fn a_draft_takes_at_most_one_pass_over_the_cache_for_each_32_queries_and_fills_the_device() {
    for device in [DeviceProfile::XE2, DeviceProfile::XE_HPG, DeviceProfile::NVIDIA] {
        for heads @ [.., n_heads, kv_heads] in BENCHMARKED {
            for (kind, tokens) in CACHE_TYPES.into_iter().flat_map(|kind| (1..=8).map(move |tokens| (kind, tokens))) {
                let [call] = &attention(device, kind, heads, tokens, 32768)[..] else { panic!("several launches") };
                let [passes, splits, batches] = call.groups.map(u64::from);
                let case = format!("{} on {:?} for {tokens} tokens", call.variant, call.groups);
                assert!(passes <= (tokens * n_heads / kv_heads).div_ceil(32), "{case}");
                assert!(4 * passes * splits * batches >= 3 * device.cores, "{case}");
            }
        }
    }
}

#[test]
fn every_tile_fits_its_chip() {
    let chips = [
        (DeviceProfile::XE2, 512, 128),
        (DeviceProfile::XE2.without_matrix_units(), 512, 128),
        (DeviceProfile::XE_HPG, 256, 64),
        (DeviceProfile::XE_LPG, 256, 64),
        (DeviceProfile::XE_LP, 256, 64),
        (DeviceProfile::NVIDIA, 256, 48),
    ];
    let odd = [[40, 40, 4, 4], [80, 80, 4, 1], [192, 128, 8, 8], [320, 256, 32, 1], [512, 512, 8, 2], [576, 8, 1, 1]];
    let mut tiles = 0;
    for (device, max_items, max_slm_kib) in chips {
        for heads in BENCHMARKED.into_iter().chain(odd) {
            for (tokens, keys) in [(1, 512), (8, 4096), (35, 512), (512, 512), (512, 4096)] {
                let mut call = attention(device, Type::F16, heads, tokens, keys).remove(0);
                for tile in call.choice.clone().into_iter().flat_map(|choice| choice.tiles) {
                    assert!(call.choose_tile(&tile.to_string()));
                    let bytes = |argument: &Argument| {
                        if let Argument::Local(bytes) = argument { Some(u64::from(*bytes)) } else { None }
                    };
                    let arrays: Vec<_> = call.arguments.iter().filter_map(bytes).collect();
                    assert!(arrays[0].max(arrays[1]) + 1024 < MAX_SLM_OFFSET, "{}", call.variant);
                    assert!(arrays.iter().sum::<u64>() + 1024 < max_slm_kib << 10, "{}", call.variant);
                    assert!(call.variant.group_size() <= max_items, "{}", call.variant);
                    tiles += 1;
                }
            }
        }
    }
    assert!(tiles > 500, "{tiles}");
}

#[test]
fn a_prompt_is_cut_into_launches_of_bounded_work_at_any_context_length() {
    // Operations that the slowest chip of each kind does in a quarter of a second, at a modest share of its peak.
    for (device, max_work) in [(DeviceProfile::XE2.with_cores(8), 2e12), (DeviceProfile::XE_LP, 72e9)] {
        for (kind, keys) in
            [Type::F16, Type::BF16].into_iter().flat_map(|kind| [4096, 131_072, 1 << 20].map(|keys| (kind, keys)))
        {
            let ([size, _, heads, _], tokens) = (LLAMA, 2048);
            let calls = attention(device, kind, LLAMA, tokens, keys);
            let tiles = calls.iter().map(|call| u64::from(call.groups[0] * call.groups[2]));
            let tile_queries = tokens * heads / tiles.clone().sum::<u64>();
            assert_eq!(tile_queries * tiles.clone().sum::<u64>(), tokens * heads);
            assert!((tiles.max().unwrap() * tile_queries * keys * 4 * size) as f64 <= max_work, "{keys} keys");
            assert!(calls.iter().all(|call| largest_scratch(call) < 40 << 20));
        }
    }
}
