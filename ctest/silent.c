// Uses a GPU that never answers, and returns 42. For Intel's driver on xeshim; link it with -rdynamic.
#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>
#include <linux/ioctl.h>
#include <unistd.h>

enum { DRM = 'd', XE_EXEC = 0x49 };

// Takes every submission, and hands none on.
int ioctl(int file, unsigned long request, void *argument) {
    if (_IOC_TYPE(request) == DRM && _IOC_NR(request) == XE_EXEC) return 0;
    return ((__typeof__(&ioctl))dlsym(RTLD_NEXT, "ioctl"))(file, request, argument);
}

static void say_goodbye(void) { printf("goodbye"); }

int main(void) {
    alarm(60); // a hang fails too
    atexit(say_goodbye);
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_name("SYCL0", NULL);
    struct ggml_context *context = new_context();
    struct ggml_tensor *number = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    float value = 0;
    if (buffer) ggml_backend_tensor_get(number, &value, 0, sizeof value);
    printf("%s, ", !buffer ? "no buffer" : value != value ? "poisoned" : "answered");

    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(context);
    return 42;
}
