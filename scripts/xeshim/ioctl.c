// Sends each request to the part that answers it.
#include "xeshim.h"

#include <errno.h>
#include <string.h>

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;

static int name_driver(struct drm_version *version) {
    static const char name[] = "xe";
    if (version->name && version->name_len >= sizeof name)
        strcpy(version->name, name);
    version->name_len = strlen(name);
    return 0;
}

static int create_address_space(struct drm_xe_vm_create *request) {
    static uint32_t count;
    request->vm_id = ++count;
    return 0;
}

// The only property is whether the queue has been banned for hanging the GPU.
static int queue_property(struct drm_xe_exec_queue_get_property *request) {
    request->value = false;
    return 0;
}

static int dispatch(uint32_t request, void *argument) {
    switch (request) {
    case DRM_IOCTL_VERSION: return name_driver(argument);
    case DRM_IOCTL_XE_DEVICE_QUERY: return answer_query(argument);
    case DRM_IOCTL_XE_GEM_CREATE: return create_buffer(argument);
    case DRM_IOCTL_XE_GEM_MMAP_OFFSET: return buffer_offset(argument);
    case DRM_IOCTL_GEM_CLOSE: return close_buffer(argument);
    case DRM_IOCTL_XE_VM_CREATE: return create_address_space(argument);
    case DRM_IOCTL_XE_VM_BIND: return bind_memory(argument);
    case DRM_IOCTL_XE_EXEC_QUEUE_CREATE: return create_queue(argument);
    case DRM_IOCTL_XE_EXEC_QUEUE_GET_PROPERTY: return queue_property(argument);
    case DRM_IOCTL_XE_EXEC_QUEUE_DESTROY: return destroy_queue(argument);
    case DRM_IOCTL_XE_EXEC: return submit(argument);
    case DRM_IOCTL_XE_VM_DESTROY:
    case DRM_IOCTL_XE_MADVISE: return 0;
    default: log_line(LOG_COUNTS, "ioctl %#x not modelled", request); return EINVAL;
    }
}

int handle_ioctl(uint32_t request, void *argument) {
    int error;
    if (request == DRM_IOCTL_XE_WAIT_USER_FENCE) {
        error = wait_for_fence(argument);
    } else {
        pthread_mutex_lock(&state_lock);
        error = dispatch(request, argument);
        pthread_mutex_unlock(&state_lock);
    }
    counts.ioctls++;
    log_line(LOG_IOCTLS, "ioctl %#x -> %d", _IOC_NR(request), error);
    return error;
}
