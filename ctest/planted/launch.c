// Launches kernels of faults.cl through Level Zero, each on new memory, and prints the first word that each leaves.
//
// usage: launch BINARY WRONG KERNEL...
#include <level_zero/ze_api.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#define CALL(call) ((call) == ZE_RESULT_SUCCESS ? (void)0 : errx(1, "%s failed", #call))

int main(int argc, char **argv) {
    static uint8_t binary[1 << 20];
    FILE *file = argc > 3 ? fopen(argv[1], "rb") : NULL;
    if (!file) errx(2, "usage: launch BINARY WRONG KERNEL...");
    const size_t size = fread(binary, 1, sizeof binary, file);
    fclose(file);
    const uint32_t wrong = atoi(argv[2]);

    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_context_handle_t context;
    ze_module_handle_t module;
    ze_command_list_handle_t list;
    CALL(zeInit(0));
    CALL(zeDriverGet(&(uint32_t){1}, &driver));
    CALL(zeDeviceGet(driver, &(uint32_t){1}, &device));
    CALL(zeContextCreate(driver, &(ze_context_desc_t){.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC}, &context));
    const ze_module_desc_t code = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
                                   .format = ZE_MODULE_FORMAT_NATIVE,
                                   .inputSize = size,
                                   .pInputModule = binary};
    CALL(zeModuleCreate(context, device, &code, &module, NULL));
    const ze_command_queue_desc_t queue = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                           .mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
    CALL(zeCommandListCreateImmediate(context, device, &queue, &list));

    for (char **name = argv + 3; *name; name++) {
        const ze_device_mem_alloc_desc_t memory = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
        const ze_kernel_desc_t description = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = *name};
        ze_kernel_handle_t kernel;
        void *data;
        uint32_t first;
        CALL(zeMemAllocDevice(context, &memory, 4000, 64, device, &data));
        CALL(zeKernelCreate(module, &description, &kernel));
        CALL(zeKernelSetArgumentValue(kernel, 0, sizeof data, &data));
        CALL(zeKernelSetArgumentValue(kernel, 1, sizeof wrong, &wrong));
        CALL(zeKernelSetGroupSize(kernel, 64, 1, 1));
        CALL(zeCommandListAppendLaunchKernel(list, kernel, &(ze_group_count_t){1, 1, 1}, NULL, 0, NULL));
        CALL(zeCommandListAppendMemoryCopy(list, &first, data, sizeof first, NULL, 0, NULL));
        printf("%s %#x\n", *name, first);
        CALL(zeMemFree(context, data));
    }
}
