#define KERNEL kernel __attribute__((reqd_work_group_size(16, 1, 1), intel_reqd_sub_group_size(16)))

__attribute__((overloadable)) int __spirv_SpecConstant(int id, int fallback);

KERNEL void add(global int *data, int amount) {
    data[get_global_id(0)] += amount;
}

KERNEL void store_constant(global int *data) {
    data[get_global_id(0)] = __spirv_SpecConstant(7, 1);
}

KERNEL void sum_arguments(global int *sum, global int *optional, long wide, int3 three, int16 sixteen) {
    *sum = (optional ? *optional : 0) + (int)(wide >> 32) + three.z + sixteen.sf;
}

kernel void store_position(global int *data) {
    size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    data[row * get_global_size(0) + get_global_id(0)] = 100 * get_group_id(2) + 10 * get_group_id(1) + get_group_id(0);
}

void reverse_through(global int *data, volatile local int *tile) {
    tile[get_local_id(0)] = data[get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_local_id(0)] = tile[15 - get_local_id(0)];
}

KERNEL void reverse_in_64_kib(global int *data) {
    local int tile[16384];
    reverse_through(data, tile);
}

KERNEL void reverse_in_96_kib(global int *data) {
    local int first[16384], second[8192];
    reverse_through(data, first);
    reverse_through(data + 16, second);
}

KERNEL void reverse_in_argument(global int *data, local int *tile) {
    reverse_through(data, tile);
}
