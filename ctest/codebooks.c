// Prints spirv/formats/codebooks.h, by asking the host to dequantize each index.
#include "check.h"

// `unit_scale` opens a block so that the host's values are the codebook's whole numbers.
static void print_codebook(const char *name, enum ggml_type type, const void *unit_scale, size_t scale_bytes) {
    uint8_t block[32] = {0};
    memcpy(block, unit_scale, scale_bytes);
    for (int index = 0; index < 16; index++) block[scale_bytes + index] = index;

    float values[32];
    ggml_get_type_traits(type)->to_float(block, values, 32);
    uint32_t words[4] = {0};
    for (int index = 0; index < 16; index++) {
        CHECK(values[index] == (int8_t)values[index]);
        words[index / 4] |= (uint32_t)(uint8_t)(int8_t)values[index] << 8 * (index % 4);
    }
    printf("#define %s_CODEBOOK ((uint4)(0x%08xu, 0x%08xu, 0x%08xu, 0x%08xu))\n", name, words[0], words[1], words[2],
           words[3]);
}

int main(void) {
    puts("// Written by scripts/generate-codebooks. Each table is 16 signed bytes.");
    print_codebook("IQ4_NL", GGML_TYPE_IQ4_NL, &(ggml_fp16_t){ggml_fp32_to_fp16(1)}, 2);
    print_codebook("MXFP4", GGML_TYPE_MXFP4, &(uint8_t){128}, 1);
}
