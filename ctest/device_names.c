// Prints the names of ggml's devices. It looks for plug-ins only if it has no backend, and not for --help.
#include "ggml-backend.h"

#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "--help") == 0) return 0;
    if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) puts(ggml_backend_dev_name(ggml_backend_dev_get(i)));
    return 0;
}
