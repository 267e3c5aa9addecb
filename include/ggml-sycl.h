#pragma once

// Written by cbindgen from src/lib.rs. Do not edit.

#include <stdbool.h>
#include <stddef.h>

#define GGML_SYCL_NAME "SYCL"
#define GGML_SYCL_MAX_DEVICES 48

// The vtable layouts that ggml has had, named after what each added.
struct Generation;

struct Type;

struct ggml_backend;

struct ggml_backend_buffer_type;

struct ggml_backend_reg;

struct ggml_tensor;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The entry point for loading as a plug-in. Returns null if this ggml is not supported, or has SYCL already.
struct ggml_backend_reg *ggml_backend_init(void);

// The entry point for programs that were linked against the backend. Returns null if this ggml is not supported.
struct ggml_backend_reg *ggml_backend_sycl_reg(void);

// Creates a backend on a device, or returns null.
struct ggml_backend *ggml_backend_sycl_init(int device);

// Whether a backend is a SYCL backend.
//
// # Safety
// `backend` must be null or live.
bool ggml_backend_is_sycl(struct ggml_backend *backend);

// The type of a device's buffers, or null.
struct ggml_backend_buffer_type *ggml_backend_sycl_buffer_type(int device);

// A buffer type for matrices whose rows the devices share in the given proportions, or with null or zeros by their
// memory.
//
// # Safety
// `tensor_split` must be null, or hold a number for each device.
struct ggml_backend_buffer_type *ggml_backend_sycl_split_buffer_type(int main_device, const float *tensor_split);

// The type of buffers in host memory that is pinned for device 0, or null if there is no device.
struct ggml_backend_buffer_type *ggml_backend_sycl_host_buffer_type(void);

// Prepares to sum tensors across backends. Returns null unless all of them are SYCL backends.
//
// # Safety
// `backends` must hold `n_backends` live backends.
void *ggml_backend_sycl_comm_init(struct ggml_backend **backends, size_t n_backends);

// Frees what `ggml_backend_sycl_comm_init` returned.
//
// # Safety
// `comm_ctx` must be null, or not yet freed.
void ggml_backend_sycl_comm_free(void *comm_ctx);

// Replaces each backend's tensor by the sum of all. Returns false if the caller must do that itself.
//
// # Safety
// `comm_ctx` must be null or live, and `tensors` must hold a live tensor for each of its backends.
bool ggml_backend_sycl_comm_allreduce_tensor(void *comm_ctx, struct ggml_tensor **tensors);

// Writes the devices to ggml's log.
void ggml_backend_sycl_print_sycl_devices(void);

// Writes the devices' numbers to `id_list`, and -1 to the rest of it.
//
// # Safety
// `id_list` must have room for `max_len` numbers.
void ggml_backend_sycl_get_gpu_list(int *id_list, int max_len);

// Writes as much of a device's name as fits, with a final zero.
//
// # Safety
// `description` must have room for `description_size` bytes.
void ggml_backend_sycl_get_device_description(int device, char *description, size_t description_size);

// The number of devices.
int ggml_backend_sycl_get_device_count(void);

// A device's free and total memory in bytes, or zeros if there is no such device.
//
// # Safety
// `free` and `total` must be writable.
void ggml_backend_sycl_get_device_memory(int device, size_t *free, size_t *total);

// Describes ggml and the devices in JSON, for the `ggml-sycl` command. Opening the devices runs their self-checks.
// Upstream has no such function. The caller passes the text to `free`.
char *ggml_backend_sycl_report(bool open_devices);

// Tries kernels on a device, or measures it, for the `ggml-sycl` command of the same release. The request and the
// answer are JSON. Upstream has no such function. The caller passes the answer to `free`.
//
// # Safety
// `request` must be a string.
char *ggml_backend_sycl_examine(const char *request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
