// Prints a generated file of spirv/quant/tables/, by asking the host to dequantize each index.
//
// usage: codebooks [NAME]   Without a NAME, it lists them.
#include "check.h"
#include <ctype.h>

// A block that starts with the bytes `unit_scale` has a scale of 1, so it dequantizes to the codebook's own integers.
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

// A block of zeros with a scale of 1 starts with the point whose index is in byte 2 and `high_byte`.
typedef struct {
    const char *file;
    enum ggml_type type;
    int points, width, high_byte;
    float factor, addend; // what makes its values whole numbers that are not negative
    const char *layout;
} Grid;

static const Grid GRIDS[] = {
    {"iq1_s_grid", GGML_TYPE_IQ1_S, 2048, 8, 34, 1, 0.875f, "a word: four trits in the low nibbles, four in the high"},
    {"iq2_xxs_grid", GGML_TYPE_IQ2_XXS, 256, 8, 3, 8, 0, "two words of bytes"},
    {"iq2_xs_grid", GGML_TYPE_IQ2_XS, 512, 8, 3, 8, 0, "two words of bytes"},
    {"iq2_s_grid", GGML_TYPE_IQ2_S, 1024, 8, 66, 8, 0, "two words of bytes"},
    {"iq3_xxs_grid", GGML_TYPE_IQ3_XXS, 256, 4, 3, 4, 0, "a word of bytes"},
    {"iq3_s_grid", GGML_TYPE_IQ3_S, 512, 4, 66, 1, 0, "a word of bytes"},
};

static void print_grid(const Grid *grid) {
    const bool in_nibbles = grid->type == GGML_TYPE_IQ1_S;
    char name[32] = {0};
    for (int i = 0; grid->file[i]; i++) name[i] = toupper(grid->file[i]);
    printf("// Written by scripts/generate-codebooks. Each point is %s.\n", grid->layout);
    printf("#ifndef %s_H\n#define %s_H\nstatic constant uint %s[] = {", name, name, name);
    for (int point = 0, printed = 0; point < grid->points; point++) {
        _Alignas(8) uint8_t block[128] = {0};
        memcpy(block, &(ggml_fp16_t){ggml_fp32_to_fp16(1)}, 2);
        block[2] = point;
        block[grid->high_byte] = point >> 8;

        float values[256];
        ggml_get_type_traits(grid->type)->to_float(block, values, 256);
        uint32_t words[2] = {0};
        for (int i = 0; i < grid->width; i++) {
            const float number = values[i] * grid->factor + grid->addend;
            CHECK(number == (uint8_t)number);
            words[i / 4] |= (uint32_t)number << 8 * (i % 4);
        }
        if (in_nibbles) words[0] |= words[1] << 4;
        for (int i = 0; i < (in_nibbles ? 1 : grid->width / 4); i++)
            printf("%s0x%08x,", printed++ % 9 ? " " : "\n    ", words[i]);
    }
    puts("\n};\n#endif");
}

int main(int argc, char **argv) {
    if (argc == 1) {
        puts("codebooks");
        for (size_t i = 0; i < COUNT(GRIDS); i++) puts(GRIDS[i].file);
    } else if (!strcmp(argv[1], "codebooks")) {
        puts("// Written by scripts/generate-codebooks. Each table is 16 signed bytes.");
        print_codebook("IQ4_NL", GGML_TYPE_IQ4_NL, &(ggml_fp16_t){ggml_fp32_to_fp16(1)}, 2);
        print_codebook("MXFP4", GGML_TYPE_MXFP4, &(uint8_t){128}, 1);
    } else {
        size_t i = 0;
        while (strcmp(argv[1], GRIDS[i].file)) CHECK(++i < COUNT(GRIDS));
        print_grid(&GRIDS[i]);
    }
}
