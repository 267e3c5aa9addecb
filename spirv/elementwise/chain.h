// Chains of element-wise functions, which a kernel applies to its results before it stores them (an epilogue), or
// to get its inputs (a prologue). This is an interpreter whose instructions are constants, so the compiler folds it
// into straight code, and an empty chain into nothing.
//
// A launch has one list of steps and one of operands, which all its chains share. Each entry names its chain, and the
// kernel says what each chain's number and coordinates mean. A step takes two values: the kernel's inputs to the chain,
// operands, or earlier steps. A chain gives the value of its last step, or without steps its first input.
#ifndef CHAIN_H
#define CHAIN_H
#include "common/tensor.h"
#include "elementwise/functions.h"

EXPORT(MAX_INPUTS, 2);
EXPORT(MAX_OPERANDS, 6);
EXPORT(MAX_STEPS, 8);
// The floats that the steps' functions take, all together.
EXPORT(MAX_PARAMETERS, 8);

// A step is a word, which is zero if there is none. Its lowest byte is a Function, or FUNCTION_NONE for a copy. Fields
// of four bits follow. Values are numbered from the inputs, through the operands, to the steps.
typedef uint ChainStep;
EXPORT(STEP_X_SHIFT, 8);
EXPORT(STEP_Y_SHIFT, 12);
EXPORT(STEP_FIRST_PARAMETER_SHIFT, 16);
EXPORT(CHAIN_SHIFT, 20);
EXPORT(IS_PRESENT, 1 << 24);

// An operand is such a word too, with a Type in its lowest byte. It has the same chain field, and these flags.
typedef uint ChainOperand;
// Without these it is broadcast, along dimension 0 or along all the others.
EXPORT(VARIES_IN_A_ROW, 1 << 8);
EXPORT(VARIES_BY_ROW, 1 << 9);
// It is a table, in which the launch's ids choose. An id outside the table gives zero, or with the second flag NaN.
EXPORT(IS_INDEXED, 1 << 10);
EXPORT(MISSING_IS_NAN, 1 << 11);

// The steps must come first, and the operands directly after them.
CHAIN_CONSTANT(ChainStep, STEP_0);
CHAIN_CONSTANT(ChainStep, STEP_1);
CHAIN_CONSTANT(ChainStep, STEP_2);
CHAIN_CONSTANT(ChainStep, STEP_3);
CHAIN_CONSTANT(ChainStep, STEP_4);
CHAIN_CONSTANT(ChainStep, STEP_5);
CHAIN_CONSTANT(ChainStep, STEP_6);
CHAIN_CONSTANT(ChainStep, STEP_7);
CHAIN_CONSTANT(ChainOperand, OPERAND_0);
CHAIN_CONSTANT(ChainOperand, OPERAND_1);
CHAIN_CONSTANT(ChainOperand, OPERAND_2);
CHAIN_CONSTANT(ChainOperand, OPERAND_3);
CHAIN_CONSTANT(ChainOperand, OPERAND_4);
CHAIN_CONSTANT(ChainOperand, OPERAND_5);

// Not loops, so that the compiler sees each word as a literal, and drops what is absent before it optimizes anything.
#define EACH_STEP(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7)
#define EACH_OPERAND(F) F(0) F(1) F(2) F(3) F(4) F(5)
#define FIELD_OF(word, shift) ((word) >> (shift) & 15)

// The parameters, which should be a kernel's last. An operand may be the kernel's result too. Strides are in bytes,
// four for each operand, and then four for the ids.
#define CHAINS \
    GROUP(Chains, chains, NULLABLE ConstBytes chains_operand_0, NULLABLE ConstBytes chains_operand_1, \
          NULLABLE ConstBytes chains_operand_2, NULLABLE ConstBytes chains_operand_3, \
          NULLABLE ConstBytes chains_operand_4, NULLABLE ConstBytes chains_operand_5, NULLABLE ConstBytes chains_ids, \
          float8 chains_parameters, uint16 chains_first_strides, uint16 chains_last_strides, \
          uint8 chains_entry_strides, uint chains_n_entries)

typedef struct {
    ConstBytes operands[MAX_OPERANDS];
    uint4 strides[MAX_OPERANDS];
    uint entry_strides[MAX_OPERANDS]; // from one id's part of a table to the next
    ConstBytes ids;                   // I32
    uint4 ids_strides;
    uint n_entries;
    float parameters[MAX_PARAMETERS + 3]; // a step reads four, whether it uses them or not
} Chains;

// Declares `chains`, which the functions below take.
#define DECLARE_CHAINS \
    const Chains all_chains = { \
        {chains_operand_0, chains_operand_1, chains_operand_2, chains_operand_3, chains_operand_4, chains_operand_5}, \
        {chains_first_strides.s0123, chains_first_strides.s4567, chains_first_strides.s89ab, \
         chains_first_strides.scdef, chains_last_strides.s0123, chains_last_strides.s4567}, \
        {chains_entry_strides.s0, chains_entry_strides.s1, chains_entry_strides.s2, chains_entry_strides.s3, \
         chains_entry_strides.s4, chains_entry_strides.s5}, \
        chains_ids, \
        chains_last_strides.s89ab, \
        chains_n_entries, \
        {chains_parameters.s0, chains_parameters.s1, chains_parameters.s2, chains_parameters.s3, chains_parameters.s4, \
         chains_parameters.s5, chains_parameters.s6, chains_parameters.s7, 0, 0, 0}}; \
    const Chains *chains = &all_chains

#define HAS_ANY_CHAIN (STEP_0 != 0)

INLINE uint offset_of_row(uint4 at, uint4 strides) { return at.y * strides.y + at.z * strides.z + at.w * strides.w; }

INLINE uint offset_in_operand(ChainOperand operand, uint4 at, uint4 strides) {
    return (operand & VARIES_IN_A_ROW ? at.x * strides.x : 0) +
           (operand & VARIES_BY_ROW ? offset_of_row(at, strides) : 0);
}

INLINE float4 load_operand(const Chains *chains, uint index, ChainOperand operand, uint4 at, bool vectorized) {
    uint offset = offset_in_operand(operand, at, chains->strides[index]);
    bool is_missing = false;
    if (operand & IS_INDEXED) {
        const uint id = *(global const uint *)(chains->ids + offset_of_row(at, chains->ids_strides));
        is_missing = id >= chains->n_entries;
        offset += is_missing ? 0 : id * chains->entry_strides[index];
    }
    const bool is_vector = vectorized && (operand & VARIES_IN_A_ROW);
    const float4 values = load_vector(chains->operands[index] + offset, operand & 255, is_vector);
    if (is_missing) return operand & MISSING_IS_NAN ? NAN : 0;
    return is_vector ? values : values.xxxx;
}

// A chain's operands for one element, or for a vector of four neighbours.
typedef struct {
    float values[4][MAX_OPERANDS];
} Loaded;

// Loading is apart from computing, so that a kernel can do other work while it waits. `at` must lie inside the tensor.
INLINE void load_operands(Loaded *loaded, const Chains *chains, uint chain, uint4 at, bool vectorized) {
#define LOAD_OPERAND(n) \
    if (OPERAND_##n) { \
        float4 values = 0; \
        if (FIELD_OF(OPERAND_##n, CHAIN_SHIFT) == chain) \
            values = load_operand(chains, n, OPERAND_##n, at, vectorized); \
        loaded->values[0][n] = values.x; \
        loaded->values[1][n] = values.y; \
        loaded->values[2][n] = values.z; \
        loaded->values[3][n] = values.w; \
    }
    EACH_OPERAND(LOAD_OPERAND)
}

// For a kernel that has no registers to load its operands early.
INLINE void prefetch_operands(const Chains *chains, uint chain, uint4 at) {
#define PREFETCH_OPERAND(n) \
    if (OPERAND_##n && FIELD_OF(OPERAND_##n, CHAIN_SHIFT) == chain) \
        prefetch_line(chains->operands[n] + offset_in_operand(OPERAND_##n, at, chains->strides[n]));
    EACH_OPERAND(PREFETCH_OPERAND)
}

// `operands` is one of the arrays of a `Loaded`.
INLINE float run_steps(const Chains *chains, uint chain, const float *operands, float input, float second_input) {
    float values[MAX_INPUTS + MAX_OPERANDS + MAX_STEPS], last = input;
    values[0] = input;
    values[1] = second_input;
#define TAKE_OPERAND(n) \
    if (OPERAND_##n) values[MAX_INPUTS + n] = operands[n];
    EACH_OPERAND(TAKE_OPERAND)
#define RUN_STEP(n) \
    if (STEP_##n) { \
        if (FIELD_OF(STEP_##n, CHAIN_SHIFT) == chain) { \
            const float *p = chains->parameters + FIELD_OF(STEP_##n, STEP_FIRST_PARAMETER_SHIFT); \
            last = apply(STEP_##n & 255, values[FIELD_OF(STEP_##n, STEP_X_SHIFT)], \
                         values[FIELD_OF(STEP_##n, STEP_Y_SHIFT)], (float4)(p[0], p[1], p[2], p[3])); \
        } \
        values[MAX_INPUTS + MAX_OPERANDS + n] = last; \
    }
    EACH_STEP(RUN_STEP)
    return last;
}

INLINE float run_chain(const Chains *chains, uint chain, const Loaded *loaded, float input) {
    return run_steps(chains, chain, loaded->values[0], input, 0);
}

// Unless `vectorized`, only `x` is computed.
INLINE float4 run_chain4(const Chains *chains, uint chain, const Loaded *loaded, float4 input, float4 second_input,
                         bool vectorized) {
    float values[4] = {input.x, input.y, input.z, input.w};
    const float seconds[4] = {second_input.x, second_input.y, second_input.z, second_input.w};
    FOR_EACH(lane, 4) {
        if (vectorized || lane == 0)
            values[lane] = run_steps(chains, chain, loaded->values[lane], values[lane], seconds[lane]);
    }
    return (float4)(values[0], values[1], values[2], values[3]);
}

INLINE float chain_at(const Chains *chains, uint chain, uint4 at, float input) {
    Loaded loaded;
    load_operands(&loaded, chains, chain, at, false);
    return run_chain(chains, chain, &loaded, input);
}

INLINE float4 chain4_at(const Chains *chains, uint chain, uint4 at, float4 input, bool vectorized) {
    Loaded loaded;
    load_operands(&loaded, chains, chain, at, vectorized);
    return run_chain4(chains, chain, &loaded, input, 0, vectorized);
}

#endif
