// Uses every exported function and vtable slot as a linked host does. It needs two devices.
#include "check.h"
#include "ggml-sycl.h"

enum { VALUES = 3 << 20 }; // more than one staging slot

static ggml_backend_t backends[2];
static struct ggml_tensor *tensors[2], *spare;
static float *pattern, *seen;

static void names_are_upstreams(void) {
    ggml_backend_reg_t registry = ggml_backend_sycl_reg();
    CHECK(strcmp(ggml_backend_reg_name(registry), GGML_SYCL_NAME) == 0);
    CHECK(ggml_backend_init() == NULL); // or a host that also scans would register it twice
    CHECK(ggml_backend_sycl_get_device_count() == 2 && ggml_backend_reg_dev_count(registry) == 2);
    CHECK(strcmp(ggml_backend_name(backends[1]), "SYCL1") == 0);
    CHECK(strcmp(ggml_backend_buft_name(ggml_backend_sycl_buffer_type(0)), "SYCL0") == 0);
    CHECK(strcmp(ggml_backend_buft_name(ggml_backend_sycl_host_buffer_type()), "SYCL_Host") == 0);
    CHECK(ggml_backend_buft_is_host(ggml_backend_sycl_host_buffer_type()));
    CHECK(strcmp(ggml_backend_buft_name(ggml_backend_sycl_split_buffer_type(0, (float[]){1, 1})), "SYCL_Split") == 0);
    CHECK(ggml_backend_is_sycl(backends[0]) && !ggml_backend_is_sycl(NULL));
    ggml_backend_sycl_print_sycl_devices();
}

static void devices_describe_themselves(void) {
    int ids[3];
    ggml_backend_sycl_get_gpu_list(ids, 3);
    CHECK(ids[0] == 0 && ids[1] == 1 && ids[2] == -1);

    struct ggml_backend_dev_props first, second;
    ggml_backend_dev_get_props(ggml_backend_get_device(backends[0]), &first);
    ggml_backend_dev_get_props(ggml_backend_get_device(backends[1]), &second);
    CHECK(first.type == GGML_BACKEND_DEVICE_TYPE_GPU && second.type == GGML_BACKEND_DEVICE_TYPE_IGPU);
    CHECK(strlen(first.device_id) == 12 && strcmp(first.device_id, second.device_id) != 0);
    CHECK(first.caps.async && first.caps.events && first.caps.host_buffer);

    char description[6] = "xxxxxx";
    ggml_backend_sycl_get_device_description(0, description, sizeof description);
    CHECK(strlen(description) == 5 && strncmp(description, first.description, 5) == 0);

    size_t free, total;
    ggml_backend_sycl_get_device_memory(0, &free, &total);
    CHECK(total == first.memory_total && free > 0 && free <= total - 2 * VALUES * sizeof(float));
}

static void bad_requests_are_refused(void) {
    size_t free = 1, total = 1;
    ggml_backend_sycl_get_device_memory(2, &free, &total);
    CHECK(free == 0 && total == 0);
    CHECK(!ggml_backend_sycl_init(-1) && !ggml_backend_sycl_init(2) && !ggml_backend_sycl_buffer_type(2));

    // An RPC server computes nodes without asking `supports_op`. Such a node fails, and must leave the device usable.
    struct ggml_context *context = new_context();
    struct ggml_tensor *node = ggml_scale_inplace(context, tensors[0], 2);
    CHECK(ggml_backend_view_init(node) == GGML_STATUS_SUCCESS && ggml_backend_supports_op(backends[0], node));
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, node);
    CHECK(ggml_backend_graph_compute(backends[1], graph) == GGML_STATUS_FAILED); // the other device's memory
    node->op_params[9] = 1;
    CHECK(!ggml_backend_supports_op(backends[0], node));
    CHECK(ggml_backend_graph_compute(backends[0], graph) == GGML_STATUS_FAILED);
    ggml_free(context);
}

static bool holds(struct ggml_tensor *tensor, const float *values) {
    ggml_backend_tensor_get(tensor, seen, 0, ggml_nbytes(tensor));
    return memcmp(seen, values, ggml_nbytes(tensor)) == 0;
}

// Both the plain and the asynchronous slots, with rows that are odd bytes, wide, or longer than a staging slot.
static void strided_copies_touch_only_their_rows(void) {
    const size_t cases[][5] = {{3, 7, 1000, 11, 9}, {64, 4096, 2500, 4160, 4112}, {5, 9 << 20, 1, 0, 0}, {0, 48, 9, 48, 64}};
    const size_t bytes = VALUES * sizeof(float);
    char *expected = malloc(bytes), *packed = malloc(bytes);
    for (size_t index = 0; index < 2 * COUNT(cases); index++) {
        const size_t *c = cases[index / 2], offset = c[0], size = c[1], count = c[2], stride = c[3], host_stride = c[4];
        memset(expected, 0x11, bytes);
        memset(packed, 0x22, bytes);
        for (size_t row = 0; row < count; row++) memcpy(expected + offset + row * stride, (char *)pattern + row * host_stride, size);

        ggml_backend_tensor_memset(tensors[0], 0x11, 0, bytes);
        if (index % 2) {
            ggml_backend_tensor_set_2d_async(backends[0], tensors[0], pattern, offset, size, count, stride, host_stride);
            ggml_backend_tensor_get_2d_async(backends[0], tensors[0], packed, offset, size, count, stride, host_stride);
            ggml_backend_synchronize(backends[0]);
        } else {
            ggml_backend_tensor_set_2d(tensors[0], pattern, offset, size, count, stride, host_stride);
            ggml_backend_tensor_get_2d(tensors[0], packed, offset, size, count, stride, host_stride);
        }
        CHECK(holds(tensors[0], (float *)expected));
        for (size_t row = 0; row < count; row++) {
            CHECK(memcmp(packed + row * host_stride, (char *)pattern + row * host_stride, size) == 0);
            CHECK(packed[row * host_stride + size] == 0x22);
        }
    }
    free(expected);
    free(packed);
}

static void ordinary_memory_may_go_once_it_is_queued(void) {
    float *copy = memcpy(malloc(VALUES * sizeof(float)), pattern, VALUES * sizeof(float));
    ggml_backend_tensor_set_async(backends[0], spare, copy, 0, ggml_nbytes(spare));
    free(copy);
    CHECK(holds(spare, pattern));
}

static void events_order_pinned_copies_across_devices(void) {
    const size_t bytes = VALUES * sizeof(float);
    ggml_backend_buffer_t pinned = ggml_backend_buft_alloc_buffer(ggml_backend_sycl_host_buffer_type(), 2 * bytes);
    CHECK(strcmp(ggml_backend_buffer_name(pinned), "SYCL_Host") == 0);
    float *in = ggml_backend_buffer_get_base(pinned), *out = in + VALUES;
    ggml_backend_buffer_clear(pinned, 0);
    memcpy(in, pattern, bytes);

    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(backends[0]));
    ggml_backend_event_synchronize(event); // never recorded, so done
    ggml_backend_tensor_set_async(backends[0], tensors[0], in, 0, bytes);
    ggml_backend_tensor_get_async(backends[0], tensors[0], out, 0, bytes);
    ggml_backend_event_record(event, backends[0]);
    ggml_backend_event_wait(backends[1], event);
    ggml_backend_tensor_set_async(backends[1], tensors[1], out, 0, bytes);
    CHECK(holds(tensors[1], pattern));
    ggml_backend_event_free(event);
    ggml_backend_buffer_free(pinned);
}

static void tensors_copy_within_and_between_devices(void) {
    ggml_backend_buffer_clear(tensors[0]->buffer, 0);
    ggml_backend_tensor_set(tensors[1], pattern, 0, ggml_nbytes(tensors[1]));
    ggml_backend_tensor_copy_async(backends[1], backends[0], tensors[1], tensors[0]);
    ggml_backend_tensor_copy(tensors[0], spare);
    CHECK(holds(spare, pattern));
}

static void all_reduce_sums_what_was_computed(void) {
    void *communicator = ggml_backend_sycl_comm_init(backends, 2);
    for (int index = 0; index < 2; index++) {
        ggml_backend_tensor_set(tensors[index], pattern, 0, ggml_nbytes(tensors[index]));
        tensors[index]->flags |= GGML_TENSOR_FLAG_COMPUTE;
    }
    for (int index = 0; index < VALUES; index++) pattern[index] *= 2;
    for (int round = 0; round < 2; round++) {
        CHECK(ggml_backend_sycl_comm_allreduce_tensor(communicator, tensors));
        CHECK(holds(tensors[0], pattern) && holds(tensors[1], pattern));
        tensors[1]->flags = 0; // so that it adds nothing
    }
    ggml_backend_sycl_comm_free(communicator);
}

int main(void) {
    pattern = malloc(VALUES * sizeof(float));
    seen = malloc(VALUES * sizeof(float));
    fill_randomly(pattern, VALUES);
    struct ggml_context *contexts[2];
    ggml_backend_buffer_t buffers[2];
    for (int index = 0; index < 2; index++) {
        CHECK((backends[index] = ggml_backend_sycl_init(index)));
        tensors[index] = ggml_new_tensor_1d(contexts[index] = new_context(), GGML_TYPE_F32, VALUES);
        if (index == 0) spare = ggml_dup_tensor(contexts[0], tensors[0]);
        CHECK((buffers[index] = ggml_backend_alloc_ctx_tensors(contexts[index], backends[index])));
    }

    names_are_upstreams();
    devices_describe_themselves();
    bad_requests_are_refused();
    strided_copies_touch_only_their_rows();
    ordinary_memory_may_go_once_it_is_queued();
    events_order_pinned_copies_across_devices();
    tensors_copy_within_and_between_devices();
    all_reduce_sums_what_was_computed();

    for (int index = 0; index < 2; index++) {
        ggml_backend_free(backends[index]);
        ggml_backend_buffer_free(buffers[index]);
        ggml_free(contexts[index]);
    }
    puts("passed");
}
