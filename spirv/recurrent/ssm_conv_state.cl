// SSM_CONV, with the CONCAT that puts a state's columns before the new tokens, and with the copy of the last columns
// back to the state. The grid is (tiles of channels, sequences).
//
// A group has its channels to itself for all tokens, and writes a tile only after it has read it. So the result may
// take the place of the tokens, and the new state that of the old.
#include "elementwise/chain.h"

CONSTANT(uint, N_TAPS);
CONSTANT(uint, TILE_CHANNELS);
CONSTANT(uint, TILE_TOKENS);

EXPORT(MAX_TAPS, 9);
// The most channels times tokens in a tile, and the most channels.
EXPORT(MAX_TILE_VALUES, 4096);
EXPORT(MAX_TILE_CHANNELS, 64);

#define N_PAST (N_TAPS - 1)
// The items that share a channel.
#define CHANNEL_ITEMS (GROUP_SIZE / TILE_CHANNELS)
#define ITEM_TOKENS (TILE_TOKENS / CHANNEL_ITEMS)

// The states after each of the last `windows_count` tokens, the oldest first. They are indexed by (column, slot,
// channel, sequence). With `windows_ids`, those name their slots, and an id outside writes nothing.
#define WINDOWS \
    GROUP(ConvWindows, windows, NULLABLE Bytes windows, Strides windows_strides, uint windows_count, \
          NULLABLE global const uint *restrict windows_ids, uint windows_n_slots)

KERNEL ssm_conv_state(INPLACE_SRC(states),                      // (N_PAST, channels, states)
                      NULLABLE global const uint *restrict ids, // each sequence's state, if not its own
                      uint n_states,
                      INPLACE_SRC(src), // (channels, tokens, sequences)
                      SRC(taps),        // (N_TAPS, channels)
                      DST(dst),         // as src
                      WINDOWS, uint n_channels, uint n_tokens, CHAINS) {
    DECLARE_CHAINS;
    // A line of TILE_CHANNELS for each of the N_PAST columns before the tile, and then for each of its tokens.
    local float lines[MAX_TILE_VALUES + (MAX_TAPS - 1) * MAX_TILE_CHANNELS];
    local float *own_lines = lines + LOCAL_ID % TILE_CHANNELS;

    const uint own_channel = (uint)get_group_id(0) * TILE_CHANNELS + LOCAL_ID % TILE_CHANNELS;
    const uint channel = min(own_channel, n_channels - 1), sequence = get_group_id(1), turn = LOCAL_ID / TILE_CHANNELS;

    float own_taps[MAX_TAPS], past[MAX_TAPS];
    FOR_EACH(tap, N_TAPS) own_taps[tap] = ((global const float *)(taps + channel * taps_strides.y))[tap];
    const uint state = ids ? min(ids[sequence], n_states - 1) : sequence;
    FOR_EACH(column, N_PAST)
        past[column] =
            load_element(states + element_offset((uint4)(column, channel, state, 0), states_strides), TYPE_F32);

    NO_UNROLL for (uint first_token = 0; first_token < n_tokens; first_token += TILE_TOKENS) {
        FOR_EACH(i, ITEM_TOKENS) {
            const uint line = i * CHANNEL_ITEMS + turn;
            const uint4 at = (uint4)(channel, min(first_token + line, n_tokens - 1), sequence, 0);
            own_lines[(N_PAST + line) * TILE_CHANNELS] = load_element(src + element_offset(at, src_strides), TYPE_F32);
        }
        if (turn == 0)
            FOR_EACH(column, N_PAST) own_lines[column * TILE_CHANNELS] = past[column];
        barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll 4
        for (uint line = turn; line < min(n_tokens - first_token, TILE_TOKENS); line += CHANNEL_ITEMS) {
            if (own_channel >= n_channels) break;
            local const float *window = own_lines + line * TILE_CHANNELS;
            const uint4 at = (uint4)(channel, first_token + line, sequence, 0);
            float sum = 0;
            FOR_EACH(tap, N_TAPS) sum += window[tap * TILE_CHANNELS] * own_taps[tap];
            store_element(dst + element_offset(at, dst_strides), TYPE_F32, chain_at(chains, 0, at, sum));

            if (at.y + windows_count < n_tokens) continue;
            const uint index = at.y + windows_count - n_tokens, slot = windows_ids ? windows_ids[index] : index;
            if (slot >= windows_n_slots) continue;
            FOR_EACH(column, N_PAST) {
                const Bytes to = windows + element_offset((uint4)(column, slot, channel, sequence), windows_strides);
                store_element(to, TYPE_F32, window[(column + 1) * TILE_CHANNELS]);
            }
        }
        FOR_EACH(column, N_PAST) past[column] = own_lines[(TILE_TOKENS + column) * TILE_CHANNELS];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
