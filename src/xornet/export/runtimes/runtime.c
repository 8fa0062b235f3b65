/* The C runtime. An export takes the definitions that it needs, and puts its prefix for `xn`.
 * Two blank lines part the definitions. This first part is left out: it lets the file compile alone. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
enum { xn_INPUTS = 1, xn_CELLS = 1, xn_LONGEST = 1 };
static const char *const xn_folds[] = {NULL}, *const xn_missing[] = {NULL};
typedef double xn_input;


typedef struct {
    int32_t channels, height, width;
    int32_t kernel_y, kernel_x, stride_y, stride_x, dilation_y, dilation_x, top, left;
    int32_t out_height, out_width;
} xn_window;


/* A dense layer or a convolution. With `levels` it gives packed signs, and otherwise reals. */
typedef struct {
    const xn_window *window;
    int32_t outputs, groups;
    float pad, gain;
    const float *weights;
    const uint32_t *signs;
    const float *bias, *levels;
    const uint32_t *flips;
} xn_layer;


static inline int32_t xn_words(int32_t channels) {
    return (channels + 31) >> 5;
}


static inline int32_t xn_popcount(uint32_t word) {
#if defined(__GNUC__) && (defined(__POPCNT__) || defined(__aarch64__) || defined(__riscv_zbb))
    return __builtin_popcount(word);
#else
    word -= (word >> 1) & 0x55555555u;
    word = (word & 0x33333333u) + ((word >> 2) & 0x33333333u);
    return (int32_t)((((word + (word >> 4)) & 0x0f0f0f0fu) * 0x01010101u) >> 24);
#endif
}


/* The input pixel under a tap of the window at an output pixel, or -1 in the padding. */
static inline int32_t xn_tap(const xn_window *w, int32_t y, int32_t x, int32_t ky, int32_t kx) {
    y = y * w->stride_y - w->top + ky * w->dilation_y;
    x = x * w->stride_x - w->left + kx * w->dilation_x;
    return y < 0 || y >= w->height || x < 0 || x >= w->width ? -1 : y * w->width + x;
}


/* One group's inputs under the window, side by side. A 1x1 window needs no `patch` to copy into. */
static inline const float *xn_patch(const xn_layer *l, const float *in, int32_t y, int32_t x,
                                    int32_t first, int32_t count, float *patch) {
    const xn_window *w = l->window;
    float *next = patch;
    if (!patch) return in + (y * w->width + x) * w->channels + first;
    for (int32_t ky = 0; ky < w->kernel_y; ky++)
        for (int32_t kx = 0; kx < w->kernel_x; kx++) {
            int32_t at = xn_tap(w, y, x, ky, kx);
            for (int32_t c = 0; c < count; c++)
                *next++ = at < 0 ? l->pad : in[at * w->channels + first + c];
        }
    return patch;
}


static inline uint32_t xn_compare(const float *values, const float *levels, int32_t count) {
    uint32_t word = 0;
    for (int32_t j = 0; j < count; j++) word |= (uint32_t)(values[j] >= levels[j]) << j;
    return word;
}


/* Store up to 32 sums of one pixel. */
static inline void xn_finish(const xn_layer *l, float *sums, int32_t pixel, int32_t first,
                             int32_t count, void *out) {
    if (count > 32) count = 32;
    if (l->bias)
        for (int32_t j = 0; j < count; j++) sums[j] = sums[j] * l->gain + l->bias[first + j];
    if (l->levels)
        ((uint32_t *)out)[pixel * xn_words(l->outputs) + (first >> 5)] =
            xn_compare(sums, l->levels + first, count) ^ l->flips[first >> 5];
    else
        memcpy((float *)out + pixel * l->outputs + first, sums, (size_t)count * sizeof(float));
}


static inline void xn_float_layer(const float *in, const xn_layer *l, void *out, float *patch) {
    const xn_window *w = l->window;
    const int32_t channels = w->channels / l->groups, outputs = l->outputs / l->groups;
    const int32_t terms = w->kernel_y * w->kernel_x * channels;
    for (int32_t y = 0, pixel = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, pixel++)
            for (int32_t group = 0; group < l->groups; group++) {
                const float *seen = xn_patch(l, in, y, x, group * channels, channels, patch);
                for (int32_t first = 0; first < outputs; first += 32) {
                    const float *row = l->weights + group * terms * outputs + first;
                    const int32_t count = outputs - first;
                    float sums[32] = {0};
                    /* A fixed count lets the compiler keep the sums in registers. */
                    if (count >= 32)
                        for (int32_t k = 0; k < terms; k++)
                            for (int32_t j = 0; j < 32; j++) sums[j] += seen[k] * row[k * outputs + j];
                    else
                        for (int32_t j = 0; j < count; j++) {
                            float sum = 0;
                            for (int32_t k = 0; k < terms; k++) sum += seen[k] * row[k * outputs + j];
                            sums[j] = sum;
                        }
                    xn_finish(l, sums, pixel, group * outputs + first, count, out);
                }
            }
}


/* Real inputs and binary weights: a word holds one input's signs for 32 outputs. */
static inline void xn_sign_layer(const float *in, const xn_layer *l, void *out, float *patch) {
    static const uint32_t bits[32] = {
        0x1, 0x2, 0x4, 0x8, 0x10, 0x20, 0x40, 0x80,
        0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000,
        0x10000, 0x20000, 0x40000, 0x80000, 0x100000, 0x200000, 0x400000, 0x800000,
        0x1000000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000, 0x80000000};
    const xn_window *w = l->window;
    const int32_t channels = w->channels / l->groups, outputs = l->outputs / l->groups;
    const int32_t terms = w->kernel_y * w->kernel_x * channels;
    for (int32_t y = 0, pixel = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, pixel++) {
            const uint32_t *signs = l->signs;
            for (int32_t group = 0; group < l->groups; group++) {
                const float *seen = xn_patch(l, in, y, x, group * channels, channels, patch);
                for (int32_t first = 0; first < outputs; first += 32, signs += terms) {
                    float sums[32] = {0};
                    for (int32_t k = 0; k < terms; k++) {
                        const float plus = seen[k], minus = -plus;
                        for (int32_t j = 0; j < 32; j++) sums[j] += signs[k] & bits[j] ? plus : minus;
                    }
                    xn_finish(l, sums, pixel, group * outputs + first, outputs - first, out);
                }
            }
        }
}


/* Each weight is `low` plus a code of `width` bits. A word holds one output's codes for a few terms.
 * Whole inputs are summed as integers, since a float would round large sums on the way. */
static inline void xn_integer_layer(const float *in, const xn_layer *l, const uint32_t *codes, int32_t width,
                                    int32_t low, int is_whole, void *out, float *patch) {
    const xn_window *w = l->window;
    const int32_t channels = w->channels / l->groups, outputs = l->outputs / l->groups;
    const int32_t terms = w->kernel_y * w->kernel_x * channels;
    const uint32_t mask = ((uint32_t)1 << width) - 1;
    for (int32_t y = 0, pixel = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, pixel++)
            for (int32_t group = 0; group < l->groups; group++) {
                const float *seen = xn_patch(l, in, y, x, group * channels, channels, patch);
                for (int32_t first = 0; first < outputs; first += 32) {
                    const uint32_t *row = codes + group * outputs + first;
                    const int32_t count = outputs - first < 32 ? outputs - first : 32;
                    int32_t wholes[32] = {0};
                    float sums[32] = {0};
                    for (int32_t k = 0, shift = 0; k < terms; k++, shift += width) {
                        const int32_t whole = is_whole ? (int32_t)seen[k] : 0;
                        if (shift + width > 32) shift = 0, row += l->outputs;
                        if (whole)
                            for (int32_t j = 0; j < count; j++) wholes[j] += whole * ((int32_t)(row[j] >> shift & mask) + low);
                        else if (!is_whole)
                            for (int32_t j = 0; j < count; j++) sums[j] += seen[k] * (float)((int32_t)(row[j] >> shift & mask) + low);
                    }
                    for (int32_t j = 0; is_whole && j < count; j++) sums[j] = (float)wholes[j];
                    xn_finish(l, sums, pixel, group * outputs + first, count, out);
                }
            }
}


/* A dense layer of binary weights on raw pixels, summed as whole numbers. */
static inline void xn_pixel_layer(const xn_input *in, const xn_layer *l, void *out, float *patch) {
    const int32_t terms = l->window->channels;
    int32_t total = 0;
    (void)patch;
    for (int32_t k = 0; k < terms; k++) total += (int32_t)in[k];
    for (int32_t first = 0; first < l->outputs; first += 32) {
        const uint32_t *signs = l->signs + (first >> 5) * terms;
        int32_t positive[32] = {0};
        float sums[32];
        for (int32_t k = 0; k < terms; k++)
            if (in[k])
                for (int32_t j = 0; j < 32; j++) positive[j] += (int32_t)(signs[k] >> j & 1) * (int32_t)in[k];
        for (int32_t j = 0; j < 32; j++) sums[j] = (float)(2 * positive[j] - total);
        xn_finish(l, sums, 0, first, l->outputs - first, out);
    }
}


/* Signs times signs: n - 2 popcount(a XOR w). A mask leaves out zero padding and unused bits. */
static inline void xn_xnor_layer(const uint32_t *in, const xn_layer *l, void *out, uint32_t *patch) {
    const xn_window *w = l->window;
    const int32_t words = xn_words(w->channels), length = w->kernel_y * w->kernel_x * words;
    const uint32_t last = 0xffffffffu >> (32 * words - w->channels), fill = l->pad > 0 ? 0xffffffffu : 0;
    const int skips_padding = l->pad == 0;
    uint32_t *mask = patch + length;
    for (int32_t y = 0, pixel = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, pixel++) {
            const uint32_t *signs = l->signs;
            int32_t terms = 0;
            for (int32_t ky = 0, k = 0; ky < w->kernel_y; ky++)
                for (int32_t kx = 0; kx < w->kernel_x; kx++) {
                    const int32_t at = xn_tap(w, y, x, ky, kx), counts = at >= 0 || !skips_padding;
                    terms += counts * w->channels;
                    for (int32_t i = 0; i < words; i++, k++) {
                        patch[k] = at < 0 ? fill : in[at * words + i];
                        mask[k] = !counts ? 0 : i + 1 < words ? 0xffffffffu : last;
                    }
                }
            for (int32_t first = 0; first < l->outputs; first += 32) {
                int32_t differing[32] = {0};
                float sums[32];
                for (int32_t k = 0; k < length; k++, signs += 32)
                    for (int32_t j = 0; j < 32; j++) differing[j] += xn_popcount((patch[k] ^ signs[j]) & mask[k]);
                for (int32_t j = 0; j < 32; j++) sums[j] = (float)(terms - 2 * differing[j]);
                xn_finish(l, sums, pixel, first, l->outputs - first, out);
            }
        }
}


static inline void xn_threshold(const float *in, int32_t rows, int32_t channels, const float *levels,
                                const uint32_t *flips, uint32_t *out) {
    for (int32_t row = 0; row < rows; row++, in += channels)
        for (int32_t c = 0; c < channels; c += 32)
            *out++ = xn_compare(in + c, levels + c, channels - c < 32 ? channels - c : 32) ^ flips[c >> 5];
}


static inline void xn_unpack(const uint32_t *in, int32_t rows, int32_t channels, float *out) {
    for (int32_t row = 0; row < rows; row++, in += xn_words(channels))
        for (int32_t c = 0; c < channels; c++) *out++ = in[c >> 5] >> (c & 31) & 1 ? 1.0f : -1.0f;
}


static inline void xn_flip_bits(const uint32_t *in, int32_t rows, int32_t words, const uint32_t *flips,
                                uint32_t *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t i = 0; i < words; i++) *out++ = *in++ ^ flips[i];
}


static inline void xn_pool_bits(const uint32_t *in, const xn_window *w, uint32_t *out) {
    const int32_t words = xn_words(w->channels);
    for (int32_t y = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, out += words) {
            memset(out, 0, (size_t)words * sizeof(uint32_t));
            for (int32_t ky = 0; ky < w->kernel_y; ky++)
                for (int32_t kx = 0; kx < w->kernel_x; kx++)
                    for (int32_t i = 0, at = xn_tap(w, y, x, ky, kx); at >= 0 && i < words; i++)
                        out[i] |= in[at * words + i];
        }
}


static inline void xn_max_pool(const float *in, const xn_window *w, float *out) {
    const int32_t channels = w->channels;
    for (int32_t y = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, out += channels) {
            for (int32_t c = 0; c < channels; c++) out[c] = -INFINITY;
            for (int32_t ky = 0; ky < w->kernel_y; ky++)
                for (int32_t kx = 0; kx < w->kernel_x; kx++)
                    for (int32_t c = 0, at = xn_tap(w, y, x, ky, kx); at >= 0 && c < channels; c++)
                        out[c] = in[at * channels + c] > out[c] ? in[at * channels + c] : out[c];
        }
}


/* Padding within the four margins counts as zeros, and the rest is left out of the mean. */
static inline void xn_average_pool(const float *in, const xn_window *w, int32_t top, int32_t left,
                                   int32_t bottom, int32_t right, float *out) {
    xn_window counted = *w;
    counted.top -= top, counted.left -= left, counted.height += top + bottom, counted.width += left + right;
    for (int32_t y = 0; y < w->out_height; y++)
        for (int32_t x = 0; x < w->out_width; x++, out += w->channels) {
            int32_t count = 0;
            for (int32_t c = 0; c < w->channels; c++) out[c] = 0;
            for (int32_t ky = 0; ky < w->kernel_y; ky++)
                for (int32_t kx = 0; kx < w->kernel_x; kx++) {
                    count += xn_tap(&counted, y, x, ky, kx) >= 0;
                    for (int32_t c = 0, at = xn_tap(w, y, x, ky, kx); at >= 0 && c < w->channels; c++)
                        out[c] += in[at * w->channels + c];
                }
            for (int32_t c = 0; c < w->channels; c++) out[c] /= (float)count;
        }
}


static inline void xn_scale_input(const xn_input *in, int32_t count, const double *offsets,
                                  const double *factors, int32_t period, float *out) {
    for (int32_t i = 0; i < count; i += period)
        for (int32_t j = 0; j < period; j++) out[i + j] = (float)((in[i + j] - offsets[j]) * factors[j]);
}


static inline void xn_transpose(const float *in, int32_t rows, int32_t columns, float *out) {
    for (int32_t column = 0; column < columns; column++)
        for (int32_t row = 0; row < rows; row++) *out++ = in[row * columns + column];
}


static inline void xn_gather(const float *in, int32_t count, const int32_t *indices, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = in[indices[i]];
}


static inline void xn_embed(const float *in, int32_t count, const float *table, int32_t last, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = table[in[i] >= last ? last : in[i] > 0 ? (int32_t)in[i] : 0];
}


static inline void xn_join(const float *first, const float *second, int32_t rows, int32_t first_channels,
                           int32_t second_channels, float *out) {
    for (int32_t row = 0; row < rows; row++) {
        for (int32_t c = 0; c < first_channels; c++) *out++ = *first++;
        for (int32_t c = 0; c < second_channels; c++) *out++ = *second++;
    }
}


static inline void xn_slice_channels(const float *in, int32_t rows, int32_t channels, int32_t start,
                                     int32_t stop, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = start; c < stop; c++) *out++ = in[row * channels + c];
}


static inline void xn_add(const float *in, const float *other, int32_t rows, int32_t channels,
                          int32_t row_step, int32_t channel_step, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++) *out++ = *in++ + other[row * row_step + c * channel_step];
}


static inline void xn_multiply(const float *in, const float *other, int32_t rows, int32_t channels,
                               int32_t row_step, int32_t channel_step, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++) *out++ = *in++ * other[row * row_step + c * channel_step];
}


static inline void xn_keep_where(const float *in, const float *other, int32_t rows, int32_t channels,
                                 int32_t row_step, int32_t channel_step, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++, in++) *out++ = other[row * row_step + c * channel_step] > 0 ? *in : 0;
}


static inline void xn_divide(const float *in, int32_t rows, int32_t channels, const float *divisors, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++) *out++ = *in++ / divisors[c];
}


static inline void xn_sign_or_zero(const float *in, int32_t rows, int32_t channels, const float *levels,
                                   const float *ends, const float *signs, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++, in++) *out++ = *in >= ends[c] ? signs[c] : *in >= levels[c] ? 0 : -signs[c];
}


static inline void xn_affine(const float *in, int32_t rows, int32_t channels, const float *scales,
                             const float *shifts, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++) *out++ = *in++ * scales[c] + shifts[c];
}


static inline void xn_quantise(const float *in, int32_t rows, int32_t channels, const float *scales,
                               const float *shifts, int32_t low, int32_t high, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++) {
            /* Volatile, or a compiler may fuse the product with the sum and round only once. */
            volatile float product = *in++ * scales[c];
            const float z = product + shifts[c];
            *out++ = z > (float)high ? (float)high : z > (float)low ? rintf(z) + 0.0f : (float)low;
        }
}


static inline void xn_staircase(const float *in, int32_t rows, int32_t channels, const float *levels,
                                int32_t steps, const int32_t *flips, int32_t low, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++, in++) {
            int32_t reached = 0;
            while (reached < steps && *in >= levels[c * steps + reached]) reached++;
            *out++ = (float)(low + (flips[c] ? steps - reached : reached));
        }
}


static inline void xn_prelu(const float *in, int32_t rows, int32_t channels, const float *slopes, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++, in++) *out++ = *in < 0 ? *in * slopes[c] : *in;
}


static inline void xn_clip(const float *in, int32_t rows, int32_t channels, const float *lows,
                           const float *highs, float *out) {
    for (int32_t row = 0; row < rows; row++)
        for (int32_t c = 0; c < channels; c++) *out++ = fminf(fmaxf(*in++, lows[c]), highs[c]);
}


static inline int32_t xn_largest(const float *values, int32_t count) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++) best = values[i] > values[best] ? i : best;
    return best;
}


static inline void xn_softmax(const float *in, int32_t rows, int32_t channels, float *out) {
    for (int32_t row = 0; row < rows; row++, in += channels, out += channels) {
        float peak = in[xn_largest(in, channels)], total = 0;
        for (int32_t c = 0; c < channels; c++) total += out[c] = expf(in[c] - peak);
        for (int32_t c = 0; c < channels; c++) out[c] /= total;
    }
}


static inline void xn_log_softmax(const float *in, int32_t rows, int32_t channels, float *out) {
    for (int32_t row = 0; row < rows; row++, in += channels, out += channels) {
        float peak = in[xn_largest(in, channels)], total = 0;
        for (int32_t c = 0; c < channels; c++) total += expf(in[c] - peak);
        for (int32_t c = 0; c < channels; c++) out[c] = in[c] - peak - logf(total);
    }
}


static inline void xn_apply_relu(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = in[i] > 0 ? in[i] : 0;
}


static inline void xn_apply_elu(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = in[i] > 0 ? in[i] : expm1f(in[i]);
}


static inline void xn_apply_sigmoid(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = 1 / (1 + expf(-in[i]));
}


static inline void xn_apply_tanh(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = tanhf(in[i]);
}


static inline void xn_apply_exp(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = expf(in[i]);
}


static inline void xn_apply_sin(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = sinf(in[i]);
}


static inline void xn_apply_step(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = in[i] >= 0 ? 1.0f : 0.0f;
}


/* Abramowitz and Stegun's formula 7.1.26. The C libraries of small chips have no erff. */
static inline void xn_apply_erf(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) {
        const float z = in[i], t = 1 / (1 + 0.3275911f * fabsf(z));
        const float sum = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
        out[i] = (float)((z > 0) - (z < 0)) * (1 - t * sum * expf(-z * z));
    }
}


static inline void xn_apply_sqrt(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = sqrtf(in[i]);
}


static inline void xn_apply_reciprocal(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = 1 / in[i];
}


static inline void xn_apply_floor(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = floorf(in[i]);
}


static inline void xn_apply_float32(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = in[i];
}


static inline void xn_apply_float16(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) {
        int exponent;
        float step;
        frexpf(fminf(fmaxf(fabsf(in[i]), 1.0f / 16384), 65536), &exponent);
        step = ldexpf(1, exponent - 11);
        out[i] = fabsf(in[i]) >= 65520 ? in[i] * INFINITY : rintf(in[i] / step) * step;
    }
}


static inline void xn_apply_abs(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = fabsf(in[i]);
}


static inline void xn_apply_round(const float *in, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = rintf(in[i]);
}


static inline int xn_is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}


static inline int xn_folded(char c, int ignores_case) {
    return ignores_case && c >= 'A' && c <= 'Z' ? c + 32 : c;
}


/* The index in `words`, which ends with NULL, of a cell without its outer spaces; or -1. */
static inline int32_t xn_find(const char *cell, const char *const *words, int ignores_case) {
    while (xn_is_space(*cell)) cell++;
    for (int32_t index = 0; words[index]; index++) {
        const char *a = cell, *b = words[index];
        while (*b && xn_folded(*a, ignores_case) == xn_folded(*b, ignores_case)) a++, b++;
        while (xn_is_space(*a)) a++;
        if (!*a && !*b) return index;
    }
    return -1;
}


/* Digits with a decimal point, whatever the locale, or else NAN. `text` moves on to what follows. */
static inline double xn_next_number(const char **text) {
    const char *cell = *text;
    double value = 0;
    long exponent = 0, digits = 0;
    int is_negative, is_fraction = 0;
    while (xn_is_space(*cell)) cell++;
    is_negative = *cell == '-';
    for (cell += is_negative || *cell == '+';; cell++) {
        if (*cell >= '0' && *cell <= '9')
            value = 10 * value + (*cell - '0'), exponent -= is_fraction, digits++;
        else if (*cell != '.' || is_fraction++)
            break;
    }
    if ((*cell == 'e' || *cell == 'E') && cell[1] && strchr("+-0123456789", cell[1])) {
        char *end;
        long power = strtol(cell + 1, &end, 10);
        if (end == cell + 1 || power < -999 || power > 999) return NAN;
        exponent += power, cell = end;
    }
    while (xn_is_space(*cell)) cell++;
    value = exponent < 0 ? value / pow(10, (double)-exponent) : value * pow(10, (double)exponent);
    *text = cell;
    return !digits || !(value <= 1e30) ? NAN : is_negative ? -value : value;
}


static inline double xn_read_number(const char *cell) {
    const double value = xn_next_number(&cell);
    return *cell ? NAN : value;
}


/* A number, with or without its unit in one of the spellings in `units`, which ends with NULL. */
static inline double xn_read_measure(const char *cell, const char *const *units) {
    double value;
    while (xn_is_space(*cell)) cell++;
    for (const char *const *unit = units; *unit; unit++)
        if (!strncmp(cell, *unit, strlen(*unit))) cell += strlen(*unit);
    value = xn_next_number(&cell);
    if (*cell && xn_find(cell, units, 0) < 0) return NAN;
    return *cell == '%' ? value / 100 : value;
}


/* A time of day or a duration, in units of so many seconds. Days may be a plain number. */
static inline double xn_read_time(const char *cell, double seconds) {
    double days = 0, total, first = xn_next_number(&cell), size = 60;
    if (!*cell) return seconds == 86400 ? first : NAN;
    if (!strncmp(cell, "day", 3)) {
        days = first, cell += 3 + strspn(cell + 3, "s, \t\r\n");
        if (!*cell) return days * 86400 / seconds;
        first = xn_next_number(&cell);
    }
    if (*cell != ':') return NAN;
    for (total = days * 86400 + fabs(first) * 3600; *cell == ':' && size >= 1; size /= 60) {
        const double part = (cell++, xn_next_number(&cell));
        if (!(part >= 0 && part < 60) || (size > 1 && part != floor(part))) return NAN;
        total += part * size;
    }
    return *cell ? NAN : (signbit(first) ? -total : total) / seconds;
}


/* The next letter of `*text` in lower case and in its usual form, with its length in bytes. */
static inline const char *xn_next_letter(const char **text, char *ascii, size_t *length) {
    for (const char *const *fold = xn_folds; *fold; fold += 2)
        if (!strncmp(*text, fold[0], strlen(fold[0]))) {
            *text += strlen(fold[0]), *length = strlen(fold[1]);
            return fold[1];
        }
    *ascii = (char)xn_folded(*(*text)++, 1), *length = 1;
    return ascii;
}


/* Leave a whole number without a plus, leading zeros, or a decimal mark that only zeros follow. */
static inline void xn_trim_number(char *text) {
    const char *digits = text + (*text == '+' || *text == '-'), *rest;
    size_t count = strspn(digits, "0123456789");
    rest = digits + count;
    if (*rest == '.' || *rest == ',') rest += 1 + strspn(rest + 1, "0");
    if (count < 1 || count > 15 || *rest) return;
    while (count > 1 && *digits == '0') digits++, count--;
    text += *text == '-' && *digits != '0';
    memmove(text, digits, count);
    text[count] = '\0';
}


/* A cell without letter case, spacing, a full stop, or zeros around a number. 0 if it is too long. */
static inline int xn_loose(const char *cell, char *out) {
    size_t used = 0, length;
    while (*cell) {
        char ascii;
        const char *letter = xn_next_letter(&cell, &ascii, &length);
        const int is_space = xn_is_space(*letter);
        if (is_space && (!used || out[used - 1] == ' ')) continue;
        if (used + length > xn_LONGEST) return 0;
        memcpy(out + used, is_space ? " " : letter, is_space ? (length = 1) : length);
        used += length;
    }
    used -= used && out[used - 1] == ' ';
    used -= used > 1 && out[used - 1] == '.' && (out[used - 2] & 0x80 || (out[used - 2] >= 'a' && out[used - 2] <= 'z'));
    out[used] = '\0';
    xn_trim_number(out);
    if (xn_find(out, xn_missing, 0) >= 0) *out = '\0';
    return 1;
}


typedef struct {
    const char *text;
    int32_t code;
} xn_spelling;


/* The code of a cell without its outer spaces, among spellings in the order of their bytes; or -1. */
static inline int32_t xn_search(const char *cell, const xn_spelling *spellings, int32_t count) {
    size_t length;
    while (xn_is_space(*cell)) cell++;
    for (length = strlen(cell); length && xn_is_space(cell[length - 1]);) length--;
    for (int32_t low = 0, high = count; low < high;) {
        const int32_t middle = low + (high - low) / 2;
        const int order = strncmp(cell, spellings[middle].text, length);
        if (!order && !spellings[middle].text[length]) return spellings[middle].code;
        if (order > 0) low = middle + 1;
        else high = middle;
    }
    return -1;
}


/* `spellings` has the categories, and then `others`: the loose spellings that those do not give. */
static inline int32_t xn_category(const char *cell, const xn_spelling *spellings, int32_t count, int32_t others) {
    char wanted[xn_LONGEST + 1];
    int32_t code = xn_search(cell = cell ? cell : "", spellings, count);
    if (code >= 0 || !xn_loose(cell, wanted)) return code;
    code = xn_search(wanted, spellings + count, others);
    return code >= 0 ? code : xn_search(wanted, spellings, count);
}


/* The minutes by which a zone such as Z, +0530 or -05:00 is ahead of UTC. NAN if there is none. */
static inline double xn_read_zone(const char *zone) {
    static const int16_t minutes[4] = {600, 60, 10, 1};
    double ahead = 0;
    int count = 0;
    while (xn_is_space(*zone)) zone++;
    if (!*zone) return NAN;
    for (const char *at = zone; *at && count < 4; at++)
        if (*at >= '0' && *at <= '9') ahead += minutes[count++] * (*at - '0');
    return *zone == '-' ? -ahead : ahead;
}


/* Days since 1970, from YYYY-MM-DD with an optional time. A time with a zone is moved to the clock
 * that is `utc_offset` minutes ahead of UTC, unless that is NAN. */
static inline double xn_read_date(const char *cell, double utc_offset) {
    static const char *const gaps[5] = {"-", "-", "T ", ":", ":"};
    static const int8_t lengths[12] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    long part[6] = {0}, days, year;
    double fraction = 0, unit = 0.1, shift, minutes;
    int is_leap, count = 0;
    while (xn_is_space(*cell)) cell++;
    while (*cell >= '0' && *cell <= '9') {
        for (int n = 0; n < 4 && *cell >= '0' && *cell <= '9'; n++) part[count] = 10 * part[count] + (*cell++ - '0');
        if (++count == 6 || !*cell || !strchr(gaps[count - 1], *cell)) break;
        cell++;
    }
    if (*cell == '.')
        for (cell++; *cell >= '0' && *cell <= '9'; unit /= 10) fraction += unit * (*cell++ - '0');
    is_leap = part[0] % 4 == 0 && (part[0] % 100 != 0 || part[0] % 400 == 0);
    if (count < 3 || (*cell && !strchr("Z+- \t\r\n", *cell)) || part[0] < 1 || part[1] < 1 || part[1] > 12) return NAN;
    if (part[2] < 1 || part[2] > lengths[part[1] - 1] + (is_leap && part[1] == 2)) return NAN;
    year = part[0] - 1;
    days = 365 * year + year / 4 - year / 100 + year / 400 - 719163 + part[2] + (is_leap && part[1] > 2);
    for (long month = 1; month < part[1]; month++) days += lengths[month - 1];
    shift = utc_offset - xn_read_zone(cell);
    minutes = (double)days * 1440 + (double)(part[3] * 60 + part[4]) + (shift == shift ? shift : 0);
    return minutes / 1440 + ((double)part[5] + fraction) / 86400;
}


/* 1 if the cell is missing, 0 if it has a value, and -1 if it cannot be read. */
static inline int xn_read_cell(const char *cell, double (*read)(const char *), const char *const *missing,
                               double fill, xn_input *value) {
    const int is_missing = !cell || xn_find(cell, missing, 1) >= 0;
    *value = is_missing ? fill : read(cell);
    return *value != *value ? -1 : is_missing;
}


static inline double xn_modulo(double value, double period) {
    value = fmod(value, period);
    return value < 0 ? value + period : value;
}


static inline int xn_read_numbers(const char *const *cells, int are_bytes, xn_input *input) {
    for (int i = 0; i < xn_INPUTS; i++) {
        const double value = xn_read_number(cells[i]);
        if (value != value || (are_bytes && (value < 0 || value > 255 || value != floor(value)))) return i + 1;
        input[i] = (xn_input)value;
    }
    return 0;
}


/* The next row of CSV on standard input: its number of cells, 0 at the end, or minus its length if too long. */
static inline long xn_read_row(const char **cells) {
    static char text[65536 + 64 * xn_CELLS];
    long count = 1, length = 0, start = 0;
    int c, is_quoted = 0, was_quote = 0, is_blank = 1;
    cells[0] = text;
    while ((c = getchar()) != EOF && (c != '\n' || is_quoted || is_blank)) {
        if (length + 1 == (long)sizeof text) return -length;
        if (is_blank && xn_is_space((char)c)) continue;
        is_blank = 0;
        if (c == '"' && (is_quoted || was_quote || length == start)) {
            if (was_quote) text[length++] = '"';
            was_quote = is_quoted, is_quoted = !is_quoted;
            continue;
        }
        was_quote = 0;
        text[length++] = c == ',' && !is_quoted ? '\0' : (char)c;
        if (length == 3 && !memcmp(text, "\xef\xbb\xbf", 3)) length = 0;
        if (c == ',' && !is_quoted && (start = length, count++ < xn_CELLS)) cells[count - 1] = text + length;
    }
    text[length] = '\0';
    return is_blank ? 0 : count;
}


static inline int xn_fail(long row, const char *problem, long number) {
    fprintf(stderr, "Row %ld %s %ld. A row has %d cells.\n", row, problem, number, (int)xn_CELLS);
    return 1;
}
