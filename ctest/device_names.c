// Prints the names of ggml's devices. It looks for plug-ins only if it has no backend.
#include "ggml-backend.h"

#include <stdio.h>

int main(void) {
    if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) puts(ggml_backend_dev_name(ggml_backend_dev_get(i)));
    return 0;
}
