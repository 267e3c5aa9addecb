// The searches with which ggml chooses the scales of Q3_K, Q6_K and IQ4_XS, where value = scale * quant. Each tries a
// few sets of quants for a group, and fits a scale to each by least squares, in which a value weighs its own square.
#ifndef SIGNED_FITTING_H
#define SIGNED_FITTING_H
#include "quant/encode/encoding.h"

// Groups whose values are all smaller than this become zeros.
#define NEGLIGIBLE 1e-15f

// The weighted sums of value * quant and of quant * quant. The best scale is their quotient.
typedef struct {
    float products, squares;
} FitSums;

// Adds one value to the sums if `sign` is 1, and takes it out if `sign` is -1.
INLINE FitSums with_value(FitSums sums, float sign, float value, float quant) {
    const float weight = times(value, value);
    return (FitSums){sums.products + sign * times(times(weight, value), quant),
                     sums.squares + sign * times(times(weight, quant), quant)};
}

typedef struct {
    float scale;
    float explained; // by how much the scale lowers the weighted squared error
} Fit;

INLINE Fit better_fit(Fit best, FitSums sums, bool is_first) {
    const float scale = quotient(sums.products, sums.squares);
    const bool is_better =
        is_first || (sums.squares > 0 && times(sums.products, sums.products) > times(best.explained, sums.squares));
    return is_better ? (Fit){scale, times(scale, sums.products)} : best;
}

// For 16 values. The extreme one is mapped to -32, and then to each tenth up to 0.9 on either side of that.
INLINE float fit_6_bit_scale(Floats src) {
    const float extreme = signed_abs_max(src, 16);
    Fit best = {0, 0};
    EACH(attempt, 19) {
        const int stretch = attempt == 0 ? 0 : (int)attempt - (attempt < 10 ? 10 : 9);
        const float inverse = quotient(-(32 + times(0.1f, stretch)), extreme);
        FitSums sums = {0, 0};
        EACH(i, 16) {
            const float value = value_at(src, i);
            sums = with_value(sums, 1, value, round_within(times(inverse, value), -32, 31));
        }
        best = better_fit(best, sums, attempt == 0);
    }
    return fabs(extreme) < NEGLIGIBLE ? 0 : best.scale;
}

// For 16 values. With so few levels, changing single quants gains more than stretching the range.
INLINE float fit_3_bit_scale(Floats src) {
    const float extreme = signed_abs_max(src, 16);
    float quants[16];
    FitSums sums = {0, 0};
    EACH(i, 16) {
        quants[i] = round_within(times(quotient(-4, extreme), value_at(src, i)), -4, 3);
        sums = with_value(sums, 1, value_at(src, i), quants[i]);
    }
    EACH(attempt, 5 * 16) {
        const uint i = attempt % 16;
        const float value = value_at(src, i);
        const FitSums others = with_value(sums, -1, value, quants[i]);
        const float quant = round_within(quotient(times(value, others.squares), others.products), -4, 3);
        const FitSums changed = with_value(others, 1, value, quant);
        const bool is_better = times(times(changed.products, changed.products), sums.squares) >
                               times(times(sums.products, sums.products), changed.squares);
        if (others.products > 0 && quant != quants[i] && changed.squares > 0 && is_better) {
            quants[i] = quant;
            sums = changed;
        }
    }
    return fabs(extreme) < NEGLIGIBLE || sums.squares <= 0 ? 0 : quotient(sums.products, sums.squares);
}

// For 32 values, whose quants are entries of IQ4_NL's codebook.
INLINE float fit_codebook_scale(Floats src) {
    const float extreme = signed_abs_max(src, 32), lowest = codebook_entry(IQ4_NL_CODEBOOK, 0);
    Fit best = {0, 0};
    EACH(attempt, 16) {
        const float inverse =
            attempt ? quotient(lowest - 8 + attempt, extreme) : quotient(1, quotient(-extreme, lowest));
        FitSums sums = {0, 0};
        EACH(i, 32) {
            const float value = value_at(src, i), quant = nearest_entry(IQ4_NL_CODEBOOK, times(inverse, value)).value;
            const float weighted = times(times(value, value), quant);
            sums.products += times(weighted, value);
            sums.squares += times(weighted, quant);
        }
        best = better_fit(best, sums, attempt == 0);
    }
    return fabs(extreme) < NEGLIGIBLE ? 0 : best.scale;
}

// The groups' scales as whole multiples of the block's.
typedef struct {
    float extreme; // the wanted scale of the largest magnitude
    float inverse; // of the block's scale
    int scales[MAX_GROUPS];
} SignedScales;

// To the range from `-limit` to `limit - 1`, with the extreme one at `-limit`.
INLINE SignedScales quantize_scales(const float *wanted, uint n_groups, float limit) {
    SignedScales fit = {0};
    EACH(group, n_groups) fit.extreme = larger_in_magnitude(fit.extreme, wanted[group]);
    fit.inverse = quotient(-limit, fit.extreme);
    EACH(group, n_groups) fit.scales[group] = round_within(times(fit.inverse, wanted[group]), -limit, limit - 1);
    return fit;
}

#endif
