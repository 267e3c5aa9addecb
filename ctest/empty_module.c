// A Python extension module called _pywhispercpp, with nothing in it. It declares the little that it needs of Python's
// stable ABI, so that Python's headers need not be installed.
#include <stddef.h>

struct module_definition {
    ptrdiff_t references;
    void *type, *initialize;
    ptrdiff_t index;
    void *copy;
    const char *name, *documentation;
    ptrdiff_t state_size;
    void *methods, *slots, *traverse, *clear, *free;
};

void *PyModuleDef_Init(struct module_definition *definition);

void *PyInit__pywhispercpp(void) {
    static struct module_definition definition = {.references = 1, .name = "_pywhispercpp"};
    return PyModuleDef_Init(&definition);
}
