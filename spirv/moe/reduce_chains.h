// The chains of the kernels that sum each token's experts.
#ifndef REDUCE_CHAINS_H
#define REDUCE_CHAINS_H

enum {
    CHAIN_OF_TERMS, // gives each expert's term, such as its result times its weight, at (row, slot, token)
    CHAIN_OF_SUM,   // the epilogue, at (row, token)
};

#endif
