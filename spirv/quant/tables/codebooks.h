// Written by scripts/generate-codebooks. Each table is 16 signed bytes.
#define IQ4_NL_CODEBOOK ((uint4)(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u))
#define MXFP4_CODEBOOK ((uint4)(0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu))
