// Describes the chip to the driver. Each describe_ function fills a zeroed reply and returns its size.
#include "xeshim.h"

#include <errno.h>
#include <string.h>

enum { SYSTEM_PAGE = 4096, VRAM_PAGE = 65536 };
enum { SYSTEM_REGION = 1 << 0, VRAM_REGION = 1 << 1 };

// Keys of the hardware table that the GPU's firmware provides.
enum {
    HW_SLICES = 1,
    HW_CORES = 2,
    HW_EUS_PER_CORE = 3,
    HW_MEMORY_CHANNELS = 10,
    HW_MEMORY_TYPE = 11,
    HW_THREADS_PER_EU = 15,
    HW_RENDER_ENGINES = 23,
    HW_COMPUTE_ENGINES = 24,
    HW_CONTEXT_SAVE_MIB = 62,
    HW_L3_BANK_KIB = 64,
    HW_LOCAL_MEMORY_KIB = 65,
};
enum { MEMORY_LPDDR5 = 1, MEMORY_GDDR6 = 4 };

static size_t describe_config(struct drm_xe_query_config *reply) {
    reply->info[DRM_XE_QUERY_CONFIG_REV_AND_DEVICE_ID] = chip->pci_id | chip->pci_revision << 16;
    reply->info[DRM_XE_QUERY_CONFIG_FLAGS] = chip->vram_gib ? DRM_XE_QUERY_CONFIG_FLAG_HAS_VRAM : 0;
    reply->info[DRM_XE_QUERY_CONFIG_MIN_ALIGNMENT] = chip->vram_gib ? VRAM_PAGE : SYSTEM_PAGE;
    reply->info[DRM_XE_QUERY_CONFIG_VA_BITS] = GPU_ADDRESS_BITS;
    reply->info[DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY] = 1;
    reply->num_params = DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY + 1;
    return sizeof *reply + reply->num_params * sizeof *reply->info;
}

static size_t describe_engines(struct drm_xe_query_engines *reply) {
    reply->engines[0].instance.engine_class = DRM_XE_ENGINE_CLASS_RENDER;
    reply->engines[1].instance.engine_class = DRM_XE_ENGINE_CLASS_COPY;
    reply->engines[2].instance.engine_class = DRM_XE_ENGINE_CLASS_COMPUTE;
    reply->num_engines = chip->compute_engines ? 3 : 2;
    return sizeof *reply + reply->num_engines * sizeof *reply->engines;
}

static size_t describe_memory(struct drm_xe_query_mem_regions *reply) {
    uint64_t vram = (uint64_t)chip->vram_gib << 30;
    reply->mem_regions[0] = (struct drm_xe_mem_region){
        .mem_class = DRM_XE_MEM_REGION_CLASS_SYSMEM,
        .min_page_size = SYSTEM_PAGE,
        .total_size = 16ull << 30,
    };
    reply->mem_regions[1] = (struct drm_xe_mem_region){
        .mem_class = DRM_XE_MEM_REGION_CLASS_VRAM,
        .instance = 1,
        .min_page_size = VRAM_PAGE,
        .total_size = vram,
        .cpu_visible_size = vram,
    };
    reply->num_mem_regions = vram ? 2 : 1;
    return sizeof *reply + reply->num_mem_regions * sizeof *reply->mem_regions;
}

static size_t describe_tiles(struct drm_xe_query_gt_list *reply) {
    reply->num_gt = 1;
    reply->gt_list[0] = (struct drm_xe_gt){
        .reference_clock = GPU_CLOCK_HZ,
        .near_mem_regions = chip->vram_gib ? VRAM_REGION : SYSTEM_REGION,
        .far_mem_regions = chip->vram_gib ? SYSTEM_REGION : 0,
        .ip_ver_major = chip->graphics_ip.major,
        .ip_ver_minor = chip->graphics_ip.minor,
        .ip_ver_rev = chip->graphics_ip.revision,
    };
    return sizeof *reply + sizeof *reply->gt_list;
}

static size_t describe_hardware(void *reply) {
    const struct {
        uint32_t key, words, value;
    } table[] = {
        {HW_SLICES, 1, chip->slices},
        {HW_CORES, 1, chip->cores},
        {HW_EUS_PER_CORE, 1, chip->eus_per_core},
        {HW_THREADS_PER_EU, 1, chip->threads_per_eu},
        {HW_MEMORY_CHANNELS, 1, 8},
        {HW_MEMORY_TYPE, 1, chip->vram_gib ? MEMORY_GDDR6 : MEMORY_LPDDR5},
        {HW_RENDER_ENGINES, 1, 1},
        {HW_COMPUTE_ENGINES, 1, chip->compute_engines},
        {HW_CONTEXT_SAVE_MIB, 1, 64},
        {HW_L3_BANK_KIB, 1, 512},
        {HW_LOCAL_MEMORY_KIB, 1, chip->local_memory_kib},
    };
    memcpy(reply, table, sizeof table);
    return sizeof table;
}

static size_t describe_topology(void *reply) {
    const uint64_t working_cores = (1ull << (chip->cores - chip->fused_cores)) - 1;
    // Each is a drm_xe_query_topology_mask with a mask of eight bytes.
    const struct {
        uint16_t tile, type;
        uint32_t bytes;
        uint64_t mask;
    } masks[] = {
        {0, DRM_XE_TOPO_DSS_GEOMETRY, 8, working_cores},
        {0, DRM_XE_TOPO_DSS_COMPUTE, 8, working_cores},
        {0, DRM_XE_TOPO_EU_PER_DSS, 8, (1ull << chip->eus_per_core) - 1},
    };
    memcpy(reply, masks, sizeof masks);
    return sizeof masks;
}

static size_t describe_clocks(struct drm_xe_query_engine_cycles *reply) {
    reply->width = 36;
    reply->engine_cycles = gpu_ticks();
    reply->cpu_timestamp = nanoseconds();
    return sizeof *reply;
}

// Returns 0 for a question that we cannot answer.
static size_t describe(uint32_t question, void *reply) {
    switch (question) {
    case DRM_XE_DEVICE_QUERY_CONFIG: return describe_config(reply);
    case DRM_XE_DEVICE_QUERY_ENGINES: return describe_engines(reply);
    case DRM_XE_DEVICE_QUERY_MEM_REGIONS: return describe_memory(reply);
    case DRM_XE_DEVICE_QUERY_GT_LIST: return describe_tiles(reply);
    case DRM_XE_DEVICE_QUERY_HWCONFIG: return describe_hardware(reply);
    case DRM_XE_DEVICE_QUERY_GT_TOPOLOGY: return describe_topology(reply);
    case DRM_XE_DEVICE_QUERY_ENGINE_CYCLES: return describe_clocks(reply);
    default: return 0;
    }
}

int answer_query(struct drm_xe_device_query *query) {
    _Alignas(uint64_t) char reply[1024] = {0};
    size_t size = describe(query->query, reply);
    if (size == 0)
        return EINVAL;
    if (query->size == 0) // the driver asks for the size first
        query->size = size;
    else
        memcpy((void *)query->data, reply, size < query->size ? size : query->size);
    return 0;
}
