// The search with which ggml chooses the scales and minimums of Q2_K, Q4_K and Q5_K, where value = scale * quant + min.
// It stretches a group's range in steps of a tenth of a quant, and fits both numbers by weighted least squares.
#ifndef AFFINE_FITTING_H
#define AFFINE_FITTING_H
#include "quant/encode/encoding.h"
#include "quant/sub_block.h"

typedef struct {
    uint group_size, n_tries;
    float max_quant;
    float max_scale;     // the largest number that a group's scale or minimum is stored as
    float first_stretch; // in quants
} AffineSearch;

// One way to give a group's values their quants.
typedef struct {
    float inverse_scale, min;
} Rounding;

INLINE float rounded(Rounding rounding, float value, AffineSearch search) {
    return round_within(times(rounding.inverse_scale, value - rounding.min), 0, search.max_quant);
}

// A value weighs its magnitude plus `base_weight`. Groups of 16 count absolute errors, and longer ones their squares.
INLINE float weighted_error(Floats src, AffineSearch search, float base_weight, Rounding rounding, ScaleAndMin fit) {
    float sum = 0;
    EACH(i, search.group_size) {
        const float value = value_at(src, i);
        const float error = times(fit.scale, rounded(rounding, value, search)) + fit.min - value;
        sum += times(base_weight + fabs(value), search.group_size == 16 ? fabs(error) : times(error, error));
    }
    return sum;
}

// The minimum is never positive.
INLINE ScaleAndMin fit_group(Floats src, AffineSearch search) {
    float low = 0, high = -INFINITY, sum_of_squares = 0;
    EACH(i, search.group_size) {
        const float value = value_at(src, i);
        low = fmin(low, value);
        high = fmax(high, value);
        sum_of_squares += times(value, value);
    }
    if (high == low) return (ScaleAndMin){0, low};

    // The sums are named for their terms, with w for a weight, x for a value and q for a quant.
    const float base_weight = search.group_size == 16 ? 0 : square_root(sum_of_squares * (1.0f / 32));
    float w = 0, wx = 0;
    EACH(i, search.group_size) {
        const float weight = base_weight + fabs(value_at(src, i));
        w += weight;
        wx += times(weight, value_at(src, i));
    }

    const Rounding unstretched = {quotient(search.max_quant, high - low), low};
    ScaleAndMin best = {quotient(1, unstretched.inverse_scale), low};
    float min_error = weighted_error(src, search, base_weight, unstretched, best);
    EACH(attempt, search.n_tries) {
        const float range = search.first_stretch + times(0.1f, attempt) + search.max_quant;
        const Rounding rounding = {quotient(range, high - best.min), best.min};
        float wq = 0, wqq = 0, wqx = 0;
        EACH(i, search.group_size) {
            const float value = value_at(src, i), quant = rounded(rounding, value, search);
            const float weighted = times(base_weight + fabs(value), quant);
            wq += weighted;
            wqq += times(weighted, quant);
            wqx += times(weighted, value);
        }
        const float determinant = times(w, wqq) - times(wq, wq);
        ScaleAndMin fit = {quotient(times(w, wqx) - times(wx, wq), determinant),
                           quotient(times(wqq, wx) - times(wq, wqx), determinant)};
        if (fit.min > 0) fit = (ScaleAndMin){quotient(wqx, wqq), 0};
        const float error = weighted_error(src, search, base_weight, rounding, fit);
        if (determinant > 0 && error < min_error) {
            best = fit;
            min_error = error;
        }
    }
    return best;
}

// Each group's scale and negated minimum, as whole multiples of the half floats `d` and `dmin`.
typedef struct {
    ushort d, dmin;
    uchar scales[MAX_GROUPS], mins[MAX_GROUPS];
} AffineScales;

INLINE AffineScales fit_affine_scales(Floats src, AffineSearch search) {
    const uint n_groups = 256 / search.group_size;
    const float limit = search.max_scale;
    float scales[MAX_GROUPS], mins[MAX_GROUPS], largest_scale = 0, largest_min = 0;
    EACH(group, n_groups) {
        const ScaleAndMin wanted = fit_group(skip_values(src, group * search.group_size), search);
        scales[group] = wanted.scale;
        mins[group] = -wanted.min;
        largest_scale = fmax(largest_scale, scales[group]);
        largest_min = fmax(largest_min, mins[group]);
    }
    AffineScales fit;
    fit.d = float_to_half(quotient(largest_scale, limit));
    fit.dmin = float_to_half(quotient(largest_min, limit));
    EACH(group, n_groups) {
        fit.scales[group] = round_within(times(quotient(limit, largest_scale), scales[group]), 0, limit);
        fit.mins[group] = round_within(times(quotient(limit, largest_min), mins[group]), 0, limit);
    }
    return fit;
}

// The quant of the block's value `i`.
INLINE uint affine_quant(const AffineScales *fit, AffineSearch search, Floats src, uint i) {
    const uint group = i / search.group_size;
    const float above_min = value_at(src, i) + times(half_to_float(fit->dmin), fit->mins[group]);
    return round_within(quotient(above_min, times(half_to_float(fit->d), fit->scales[group])), 0, search.max_quant);
}

#endif
