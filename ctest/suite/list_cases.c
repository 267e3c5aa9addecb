// Preloaded into test-backend-ops, has it skip every case. Before each it prints the refusals that the backends really
// gave, and an estimate of the case's cost. The host's `support` mode cannot serve as a list: it leaves out the cases
// of fusion, and asks only about a case's last node.
#define _GNU_SOURCE
#include "ggml-backend.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// Making and comparing a value takes about as long as this many multiply-adds.
enum { MULTIPLY_ADDS_A_VALUE = 32 };
// A value of an IQ type takes this many times as long, since quantizing it is a search.
enum { IQ_COST = 16 };

static const struct ggml_context *current;

struct ggml_tensor *ggml_get_first_tensor(const struct ggml_context *context) {
    __typeof__(ggml_get_first_tensor) *first = dlsym(RTLD_NEXT, __func__);
    return first(current = context);
}

// For each value of the result.
static double multiply_adds(const struct ggml_tensor *node) {
    switch (node->op) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
    case GGML_OP_SOLVE_TRI: return node->src[0]->ne[0];
    case GGML_OP_OUT_PROD: return node->src[0]->ne[1];
    case GGML_OP_FLASH_ATTN_EXT: return 2 * node->src[1]->ne[1];
    default:
        if (strncmp(ggml_op_name(node->op), "CONV_", 5) != 0) return 0;
        return (double)ggml_nelements(node->src[0]) / node->src[0]->ne[3];
    }
}

// The unit is the time that one value takes.
static double cost_of_the_case(void) {
    double cost = 0;
    for (struct ggml_tensor *t = ggml_get_first_tensor(current); t; t = ggml_get_next_tensor(current, t)) {
        const bool is_iq = strncmp(ggml_type_name(t->type), "iq", 2) == 0;
        cost += ggml_nelements(t) * ((is_iq ? IQ_COST : 1) + multiply_adds(t) / MULTIPLY_ADDS_A_VALUE);
    }
    return cost;
}

// Refuses only a case's last tensor, since older hosts ask no further after a refusal.
bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor *node) {
    __typeof__(ggml_backend_supports_op) *supports = dlsym(RTLD_NEXT, __func__);
    if (!supports(backend, node)) printf("declined by %s\n", ggml_backend_name(backend));
    if (ggml_get_next_tensor(current, (struct ggml_tensor *)node)) return true;
    printf("costs %.0f\n", cost_of_the_case());
    return false;
}
