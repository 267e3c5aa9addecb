// Kernels that are right if `wrong` is 0, and otherwise have one fault that the emulator must find. Each runs as one
// group of 64 items, on a buffer of 1,000 words whose page goes on beyond them.
#define KERNEL(name) __attribute__((intel_reqd_sub_group_size(16))) kernel void name(global uint *data, uint wrong)
#define ITEM ((uint)get_local_id(0))
#define LAST_64 (data + 936)

void __builtin_IB_lsc_prefetch_global_uint(const global uint *base, int offset, int cache_control);
ulong __builtin_IB_read_cycle_counter(void);

KERNEL(load_beyond) { data[ITEM] = LAST_64[ITEM + wrong]; }

KERNEL(store_beyond) { LAST_64[ITEM + wrong] = ITEM; }

KERNEL(store_before) { data[(int)(ITEM - wrong)] = ITEM; }

// Unless allocations are kept apart, another buffer starts there.
KERNEL(store_a_page_beyond) { data[ITEM + 16384 * wrong] = ITEM; }

KERNEL(prefetch_beyond) { __builtin_IB_lsc_prefetch_global_uint(LAST_64 + ITEM + wrong, 0, 0); }

KERNEL(slm_beyond) {
    local uint words[256];
    words[192 + ITEM + wrong] = ITEM;
    barrier(CLK_LOCAL_MEM_FENCE);
    data[ITEM] = words[255 - ITEM];
}

KERNEL(misaligned_vector) { ((global uint4 *)((global char *)data + 2 * wrong))[ITEM] = ITEM; }

KERNEL(misaligned_block) {
    data[512 + ITEM] = intel_sub_group_block_read((global uint *)((global char *)data + 2 * wrong));
}

KERNEL(read_races_with_write) {
    local uint words[64];
    words[ITEM] = ITEM;
    if (!wrong) barrier(CLK_LOCAL_MEM_FENCE);
    data[ITEM] = words[63 - ITEM];
}

KERNEL(writes_race) {
    local uint words[64];
    words[ITEM % 16] = wrong ? ITEM : 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    data[ITEM] = words[ITEM % 16];
}

KERNEL(atomic_races_with_read) {
    local uint count;
    if (ITEM == 0) count = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&count);
    if (!wrong) barrier(CLK_LOCAL_MEM_FENCE);
    data[ITEM] = count;
}

KERNEL(ends_before_barrier) {
    local uint words[64];
    words[ITEM] = ITEM;
    if (wrong && ITEM >= 48) return;
    barrier(CLK_LOCAL_MEM_FENCE);
    data[ITEM] = words[63 - ITEM];
}

KERNEL(unknown_register) {
    if (wrong) data[ITEM] = __builtin_IB_read_cycle_counter();
}

// These two have no fault to report. They show what memory holds before it is written.
KERNEL(new_memory) { data[0] = data[999]; }

KERNEL(new_slm) {
    local uint words[64];
    if (wrong) words[ITEM] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    data[ITEM] = words[63 - ITEM];
}

#ifdef cl_intel_subgroup_2d_block_io
// Reads 8 rows of 16 words from a matrix whose rows are 64 bytes apart.
void read_block(global uint *data, global void *base, int width, int rows, int first_row) {
    uint block[8];
    intel_sub_group_2d_block_read_32b_8r16x1c(base, width, rows, 64, (int2)(0, first_row), block);
    data[ITEM] = block[0] + block[7];
}

KERNEL(block_2d_misaligned) { read_block(data, data + 64 + 4 * wrong, 64, 8, 0); }

KERNEL(block_2d_too_narrow) { read_block(data, data + 64, 64 >> wrong, 8, 0); }

// The hardware leaves out rows that are beyond the matrix, but this one claims a row too many.
KERNEL(block_2d_beyond) { read_block(data, data, 64, 62 + wrong, 60); }
#endif
