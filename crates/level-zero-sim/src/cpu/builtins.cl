// Linked into modules that import it: the CPU runtime's own version is several times slower to build and to run.
__attribute__((overloadable)) int dot_4x8packed_ss_int(uint a, uint b) {
    return ((int)(a << 24) >> 24) * ((int)(b << 24) >> 24)
         + ((int)(a << 16) >> 24) * ((int)(b << 16) >> 24)
         + ((int)(a << 8) >> 24) * ((int)(b << 8) >> 24)
         + ((int)a >> 24) * ((int)b >> 24);
}
