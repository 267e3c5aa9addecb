// The chips that the render node can claim to be.
#include "xeshim.h"

#include <string.h>

static const struct chip chips[] = {
    // name, PCI id and revision, graphics IP, slices, cores and those fused off, EUs, threads, local, VRAM, engines
    {"bmg",   0xe20b, 0, {20,  1, 0}, 5, 20, 0,  8,  8, 128, 12, 1},
    {"b570",  0xe20c, 0, {20,  1, 0}, 5, 20, 2,  8,  8, 128, 10, 1},
    {"b70",   0xe223, 0, {20,  2, 0}, 8, 32, 0,  8,  8, 128, 32, 1},
    {"lnl",   0x64a0, 4, {20,  4, 4}, 2,  8, 0,  8,  8, 128,  0, 1},
    {"ptl",   0xb080, 4, {30,  0, 4}, 2, 12, 0,  8, 10, 128,  0, 1},
    {"dg2",   0x56a0, 8, { 0,  0, 0}, 8, 32, 0, 16,  8, 128, 16, 1},
    {"mtl",   0x7d55, 8, {12, 71, 4}, 2,  8, 0, 16,  8, 128,  0, 1},
    {"tgllp", 0x9a49, 1, { 0,  0, 0}, 1,  6, 0, 16,  7,  64,  0, 0},
};

const struct chip *chip;

bool select_chip(const char *name) {
    for (size_t i = 0; name && i < COUNT_OF(chips); i++) {
        if (strcmp(chips[i].name, name) == 0) {
            chip = &chips[i];
            return true;
        }
    }
    log_line(LOG_ALWAYS, "XESHIM_DEVICE names no chip");
    return false;
}
