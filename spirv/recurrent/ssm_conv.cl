// SSM_CONV: convolves each channel over time with its own taps.
//
// Tokens are adjacent in `src0`, but channels are in `dst`. So that both the loads and the stores coalesce, a group
// computes a tile, and transposes it in SLM.
#include "elementwise/chain.h"

CONSTANT(uint, N_TAPS);
CONSTANT(uint, TILE_CHANNELS);
CONSTANT(uint, TILE_TOKENS);

// The largest tile is a square with this side.
EXPORT(SQUARE_TILE_SIDE, 32);
// An odd pitch avoids bank conflicts.
#define PITCH (TILE_TOKENS | 1)
#define ITEM_ELEMENTS (TILE_CHANNELS * TILE_TOKENS / GROUP_SIZE)

KERNEL ssm_conv(SRC(src0), // (N_TAPS - 1 + tokens, channels, sequences)
                SRC(taps), // (N_TAPS, channels)
                DST(dst),  // (channels, tokens, sequences)
                uint n_channels, uint n_tokens,
                Extent tiles, // (across the channels, across the tokens, the sequences, 1)
                CHAINS) {
    DECLARE_CHAINS;
    local float tile[SQUARE_TILE_SIDE * (SQUARE_TILE_SIDE | 1)];
    const uint4 at = unravel(get_group_id(0), tiles);
    const uint first_channel = at.x * TILE_CHANNELS, first_token = at.y * TILE_TOKENS, sequence = at.z;

    FOR_EACH(i, ITEM_ELEMENTS) {
        const uint n = i * GROUP_SIZE + LOCAL_ID, tile_channel = n / TILE_TOKENS, tile_token = n % TILE_TOKENS;
        const uint channel = min(first_channel + tile_channel, n_channels - 1);
        const uint token = min(first_token + tile_token, n_tokens - 1);
        const ConstBytes window = src0 + element_offset((uint4)(token, channel, sequence, 0), src0_strides);
        const ConstBytes own_taps = taps + channel * taps_strides.y;
        float sum = 0;
        for (uint tap = 0; tap < N_TAPS; tap++)
            sum += ((global const float *)window)[tap] * ((global const float *)own_taps)[tap];
        tile[tile_channel * PITCH + tile_token] = sum;
    }

    // In a tile of one token, each item reads back only what it wrote.
    if (TILE_TOKENS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(i, ITEM_ELEMENTS) {
        const uint n = i * GROUP_SIZE + LOCAL_ID, tile_channel = n % TILE_CHANNELS, tile_token = n / TILE_CHANNELS;
        const uint channel = first_channel + tile_channel, token = first_token + tile_token;
        if (channel >= n_channels || token >= n_tokens) continue;
        const uint4 in_dst = (uint4)(channel, token, sequence, 0);
        const float value = chain_at(chains, 0, in_dst, tile[tile_channel * PITCH + tile_token]);
        store_element(dst + element_offset(in_dst, dst_strides), TYPE_F32, value);
    }
}
