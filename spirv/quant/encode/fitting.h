// The searches with which ggml chooses the scales of the K formats and IQ4_XS. Each tries a few stretches of a piece's
// range, and fits a scale to the levels by weighted least squares.
#ifndef FITTING_H
#define FITTING_H
#include "quant/encode/encoding.h"

#define MOST_PIECES 16

// What a value adds to the sums of a fit, where it weighs its own square. The fit's scale is their quotient.
INLINE float2 fit_terms(float number, float level) {
    const float weight = times(number, number);
    return (float2)(times(times(weight, number), level), times(times(weight, level), level));
}

// A fit is a scale, and how much of the values it explains.
INLINE float2 better_fit(float2 fit, float2 sums, bool is_first) {
    const float scale = quotient(sums.x, sums.y);
    const bool is_better = is_first || (sums.y > 0 && times(sums.x, sums.x) > times(fit.y, sums.y));
    return is_better ? (float2)(scale, times(scale, sums.x)) : fit;
}

INLINE float fit_six_bits(Floats in) {
    const float peak = extreme(in, 16);
    float2 fit = 0;
    EACH(turn, 19) {
        const int stretch = turn == 0 ? 0 : (int)turn - (turn < 10 ? 10 : 9);
        const float inverse = quotient(-(32 + times(0.1f, stretch)), peak);
        float2 sums = 0;
        EACH(i, 16) sums += fit_terms(value(in, i), nearest(times(inverse, value(in, i)), -32, 31));
        fit = better_fit(fit, sums, turn == 0);
    }
    return fabs(peak) < NEGLIGIBLE ? 0 : fit.x;
}

// With so few levels, moving single values gains more than stretching.
INLINE float fit_three_bits(Floats in) {
    const float peak = extreme(in, 16);
    float levels[16];
    float2 sums = 0;
    EACH(i, 16) {
        levels[i] = nearest(times(quotient(-4, peak), value(in, i)), -4, 3);
        sums += fit_terms(value(in, i), levels[i]);
    }
    EACH(turn, 5 * 16) {
        const uint i = turn % 16;
        const float2 others = sums - fit_terms(value(in, i), levels[i]);
        const float level = nearest(quotient(times(value(in, i), others.y), others.x), -4, 3);
        const float2 moved = others + fit_terms(value(in, i), level);
        const bool gains = times(times(moved.x, moved.x), sums.y) > times(times(sums.x, sums.x), moved.y);
        if (others.x > 0 && level != levels[i] && moved.y > 0 && gains) levels[i] = level, sums = moved;
    }
    return fabs(peak) < NEGLIGIBLE || sums.y <= 0 ? 0 : quotient(sums.x, sums.y);
}

INLINE float fit_codebook(Floats in) {
    const float peak = extreme(in, 32), lowest = codebook_entry(IQ4_NL_CODEBOOK, 0);
    float2 fit = 0;
    EACH(turn, 16) {
        const float inverse = turn ? quotient(lowest - 8 + turn, peak) : quotient(1, quotient(-peak, lowest));
        float2 sums = 0;
        EACH(i, 32) {
            const float number = value(in, i), level = nearest_entry(IQ4_NL_CODEBOOK, times(inverse, number)).y;
            const float weighted = times(times(number, number), level);
            sums += (float2)(times(weighted, number), times(weighted, level));
        }
        fit = better_fit(fit, sums, turn == 0);
    }
    return fabs(peak) < NEGLIGIBLE ? 0 : fit.x;
}

// Signed scales as whole multiples of one, with the largest in magnitude at `-reach`.
typedef struct {
    float peak, inverse;
    int steps[MOST_PIECES];
} Steps;

INLINE Steps signed_steps(const float *scales, uint count, float reach) {
    Steps found = {0};
    EACH(p, count) found.peak = larger_in_magnitude(found.peak, scales[p]);
    found.inverse = quotient(-reach, found.peak);
    EACH(p, count) found.steps[p] = nearest(times(found.inverse, scales[p]), -reach, reach - 1);
    return found;
}

// How a format with a minimum searches: levels run from 0 to `top`, and steps from 0 to `top_step`.
typedef struct {
    uint piece, tries;
    float top, top_step, first_stretch;
} Search;

// A line is a scale and a minimum.
INLINE float level_on(float2 inverse_line, float number, Search search) {
    return nearest(times(inverse_line.x, number - inverse_line.y), 0, search.top);
}

// Short pieces count absolute errors, and long ones their squares.
INLINE float line_error(Floats in, Search search, float least_weight, float2 inverse_line, float2 line) {
    float sum = 0;
    EACH(i, search.piece) {
        const float number = value(in, i);
        const float miss = times(line.x, level_on(inverse_line, number, search)) + line.y - number;
        sum += times(least_weight + fabs(number), search.piece == 16 ? fabs(miss) : times(miss, miss));
    }
    return sum;
}

INLINE float2 fit_line(Floats in, Search search) {
    float low = 0, high = -INFINITY, squares = 0, weights = 0, numbers = 0;
    EACH(i, search.piece) {
        const float number = value(in, i);
        low = fmin(low, number), high = fmax(high, number), squares += times(number, number);
    }
    if (high == low) return (float2)(0, low);
    const float least_weight = search.piece == 16 ? 0 : square_root(squares * (1.0f / 32));
    EACH(i, search.piece) {
        const float weight = least_weight + fabs(value(in, i));
        weights += weight, numbers += times(weight, value(in, i));
    }

    const float2 unstretched = (float2)(quotient(search.top, high - low), low);
    float2 best = (float2)(quotient(1, unstretched.x), low);
    float least_error = line_error(in, search, least_weight, unstretched, best);
    EACH(turn, search.tries) {
        const float span = search.first_stretch + times(0.1f, turn) + search.top;
        const float2 inverse_line = (float2)(quotient(span, high - best.y), best.y);
        float levels = 0, level_squares = 0, products = 0;
        EACH(i, search.piece) {
            const float number = value(in, i), level = level_on(inverse_line, number, search);
            const float weighted = times(least_weight + fabs(number), level);
            levels += weighted, level_squares += times(weighted, level), products += times(weighted, number);
        }
        const float determinant = times(weights, level_squares) - times(levels, levels);
        float2 line = (float2)(quotient(times(weights, products) - times(numbers, levels), determinant),
                               quotient(times(level_squares, numbers) - times(levels, products), determinant));
        if (line.y > 0) line = (float2)(quotient(products, level_squares), 0);
        const float error = line_error(in, search, least_weight, inverse_line, line);
        if (determinant > 0 && error < least_error) best = line, least_error = error;
    }
    return best;
}

// Each piece's scale and negated minimum, as whole multiples of two half floats.
typedef struct {
    ushort2 range;
    uchar2 steps[MOST_PIECES];
} Lines;

INLINE Lines fit_lines(Floats in, Search search) {
    float2 lines[MOST_PIECES], peak = 0;
    EACH(p, 256 / search.piece) {
        lines[p] = fit_line(from(in, p * search.piece), search) * (float2)(1, -1);
        peak = fmax(peak, lines[p]);
    }
    Lines found;
    found.range =
        (ushort2)(float_to_half(quotient(peak.x, search.top_step)), float_to_half(quotient(peak.y, search.top_step)));
    EACH(p, 256 / search.piece) {
        found.steps[p].x = nearest(times(quotient(search.top_step, peak.x), lines[p].x), 0, search.top_step);
        found.steps[p].y = nearest(times(quotient(search.top_step, peak.y), lines[p].y), 0, search.top_step);
    }
    return found;
}

INLINE uint level_in(const Lines *lines, Search search, Floats in, uint i) {
    const uchar2 steps = lines->steps[i / search.piece];
    const float raised = value(in, i) + times(half_to_float(lines->range.y), steps.y);
    return nearest(quotient(raised, times(half_to_float(lines->range.x), steps.x)), 0, search.top);
}

#endif
