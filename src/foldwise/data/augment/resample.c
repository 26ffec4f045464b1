/* OpenCV 4's bilinear warpAffine and resize of 8-bit pixels, with the same rounding, in AVX2.
 *
 * resample.py builds this with CHANNELS set to 1, 2, 3 or 4. The rows of `out` lie back to back.
 * Eight pixels are made at a time. AVX2 works in two halves, which take pixels 0 to 3 and 4 to 7.
 * It calls the compiler's built-ins, since immintrin.h alone takes longer to compile than all of this.
 */
#include <stdint.h>
#include <string.h>

enum { CONSTANT, REPLICATE, REFLECT, WRAP, REFLECT_101 }; /* OpenCV's numbers for the borders. */

typedef char Bytes __attribute__((vector_size(32)));
typedef short Shorts __attribute__((vector_size(32)));
typedef int Ints __attribute__((vector_size(32)));
typedef uint64_t Longs __attribute__((vector_size(32)));
typedef float Floats __attribute__((vector_size(32)));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

/* `first` has pixels 0, 1, 4 and 5 and `second` the rest, in four channels. It writes past their end. */
INLINE void store(Shorts first, Shorts second, uint8_t *out) {
    Bytes used;
    UNROLLED for (int i = 0; i < 32; i++) used[i] = i % 16 / CHANNELS * 4 + i % 16 % CHANNELS;
    Bytes levels = __builtin_ia32_pshufb256(__builtin_ia32_packuswb256(first, second), used);
    memcpy(out, &levels, 16);
    memcpy(out + 4 * CHANNELS, (char *)&levels + 16, 16);
}

INLINE void prefetch(const uint8_t *row, int width) {
    for (int byte = 0; byte < width * CHANNELS; byte += 64) __builtin_prefetch(row + byte, 0, 2);
}

/* The warp. */

typedef struct {
    const uint8_t *pixels, *fill;
    int stride, width, height, border;
} Source;

/* The four pixels round a position. Each row's two lie in its lowest bytes. */
typedef struct {
    uint64_t top, bottom;
} Square;

/* The parts of a position that come from the output's row and column are each rounded to 1/1024. */
static int fixed(double position) { return __builtin_rint(position * 1024); }

static int all(Ints truths) { return __builtin_ia32_movmskps256((Floats)truths) == 255; }

static Square square_inside(const uint8_t *corner, int stride) {
    Square square;
    memcpy(&square.top, corner, 8);
    memcpy(&square.bottom, corner + stride, 8);
    return square;
}

/* Which of `length` pixels shows at `place`, or -1 for the fill. */
static inline int shown_at(int place, int length, int border) {
    if (place >= 0 && place < length) return place;
    if (border == CONSTANT) return -1;
    if (border == REPLICATE || length == 1) return place < 0 ? 0 : length - 1;
    int period = border == WRAP ? length : border == REFLECT ? 2 * length : 2 * length - 2;
    if (place <= -period || place >= period) place %= period;
    if (place < 0) place += period;
    return place < length ? place : period - place - (border == REFLECT);
}

static inline uint64_t pixel_at(const Source *source, int column, int row) {
    const uint8_t *pixel = source->fill;
    if (row >= 0 && column >= 0) pixel = source->pixels + row * source->stride + column * CHANNELS;
    uint64_t levels = 0;
    UNROLLED for (int channel = 0; channel < CHANNELS; channel++)
        levels |= (uint64_t)pixel[channel] << 8 * channel;
    return levels;
}

static Square square_anywhere(const Source *source, int x, int y) {
    int width = source->width, height = source->height, border = source->border;
    int left = shown_at(x, width, border), right = shown_at(x + 1, width, border);
    int top = shown_at(y, height, border), bottom = shown_at(y + 1, height, border);
    return (Square){pixel_at(source, left, top) | pixel_at(source, right, top) << 8 * CHANNELS,
                    pixel_at(source, left, bottom) | pixel_at(source, right, bottom) << 8 * CHANNELS};
}

/* Each pixel from its square, by the fractions of its position, in 1/32. */
INLINE void blend(const Square *squares, Ints x, Ints y, uint8_t *out) {
    Bytes by_channel;
    UNROLLED for (int i = 0; i < 32; i++) by_channel[i] = i % 16 / 4 + i % 2 * CHANNELS + i / 2 % 2 * 8;
    /* The weights are pairs of 32 - fraction and fraction: in bytes across, and in shorts down. */
    Ints across = (x >> 5 & 31) * 0x00ff00ff + 0x00200020, down = (y >> 5 & 31) * 0xffff + 32, levels[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        Longs both = {squares[i].top, squares[i].bottom, squares[i + 4].top, squares[i + 4].bottom};
        Bytes values = __builtin_ia32_pshufb256((Bytes)both, by_channel);
        Bytes own = (Bytes)((Ints){0} + (0x03020100 + 0x04040404 * i));
        Shorts rows = __builtin_ia32_pmaddubsw256(values, __builtin_ia32_pshufb256((Bytes)across, own));
        Ints sums = __builtin_ia32_pmaddwd256(rows, (Shorts)__builtin_ia32_pshufb256((Bytes)down, own));
        levels[i] = (sums + 512) >> 10;
    }
    store(__builtin_ia32_packssdw256(levels[0], levels[1]),
          __builtin_ia32_packssdw256(levels[2], levels[3]), out);
}

/* `matrix` leads from the source to `out`. */
void warp(const uint8_t *pixels, int stride, int width, int height, uint8_t *out, int out_width,
          int out_height, const double *matrix, int border, const uint8_t *fill) {
    const Source source = {pixels, fill, stride, width, height, border};
    double scale = matrix[0] * matrix[4] - matrix[1] * matrix[3];
    scale = scale ? 1 / scale : 0;
    double xx = matrix[4] * scale, xy = matrix[1] * -scale, yx = matrix[3] * -scale, yy = matrix[0] * scale;
    double x0 = -xx * matrix[2] - xy * matrix[5], y0 = -yx * matrix[2] - yy * matrix[5];

    const int groups = (out_width + 7) / 8;
    const int safe_width = width - 7 / CHANNELS; /* Further right, eight bytes would leave the row. */
    Ints column_x[groups], column_y[groups];
    for (int i = 0; i < 8 * groups; i++) {
        column_x[i / 8][i % 8] = fixed(xx * i);
        column_y[i / 8][i % 8] = fixed(yx * i);
    }
    uint8_t fills[32], line[32 * groups];
    for (int i = 0; i < 32; i++) fills[i] = fill[i % CHANNELS];

    /* A slanted walk defeats the processor's own prefetching. Of a far larger source, little is read. */
    if ((int64_t)width * height <= 4ll * out_width * out_height)
        for (int row = 0; row < height; row++) prefetch(pixels + row * stride, width);

    for (int row = 0; row < out_height; row++, out += out_width * CHANNELS) {
        int row_x = fixed(xy * row + x0) + 16, row_y = fixed(yy * row + y0) + 16;
        uint8_t *next = line;
        for (int group = 0; group < groups; group++, next += 8 * CHANNELS) {
            Ints fine_x = row_x + column_x[group], fine_y = row_y + column_y[group];
            Ints x = fine_x >> 10, y = fine_y >> 10, offsets = y * stride + x * CHANNELS;
            Ints inside = ((x | y) >= 0) & (x < safe_width) & (y < height - 1);
            if (__builtin_expect(all(inside), 1)) {
                Square squares[8];
                UNROLLED for (int i = 0; i < 8; i++)
                    squares[i] = square_inside(pixels + (unsigned)offsets[i], stride);
                blend(squares, fine_x, fine_y, next);
            } else if (border == CONSTANT && all((x < -1) | (x >= width) | (y < -1) | (y >= height))) {
                memcpy(next, fills, 32);
            } else {
                Square squares[8];
                for (int i = 0; i < 8; i++)
                    squares[i] = inside[i] ? square_inside(pixels + offsets[i], stride)
                                           : square_anywhere(&source, x[i], y[i]);
                blend(squares, fine_x, fine_y, next);
            }
        }
        memcpy(out, line, out_width * CHANNELS);
    }
}

/* The resize: across each row of the source that is needed, and then down. */

typedef struct {
    int first;
    short weights[2]; /* Of that pixel and the next, in 1/2048. */
} Tap;

static Tap tap_of(int place, int length, int out_length) {
    float position = (place + 0.5) * (1 / ((double)out_length / length)) - 0.5;
    float first = __builtin_floorf(position), share = position - first;
    return (Tap){first, {__builtin_rintf((1 - share) * 2048), __builtin_rintf(share * 2048)}};
}

static int clamped(int place, int length) { return place < 0 ? 0 : place < length ? place : length - 1; }

static void resize_row(const uint8_t *pixels, int width, const int *offsets, const Ints *weights, int groups,
                       Shorts *sums) {
    uint8_t row[width * CHANNELS + 8]; /* With room for the last pixel's eight bytes. */
    memset(row + width * CHANNELS, 0, 8);
    memcpy(row, pixels, width * CHANNELS);
    Bytes by_channel; /* As shorts: an index of 128 or more gives zero. */
    UNROLLED for (int i = 0; i < 32; i++) by_channel[i] = i % 2 ? -128 : i % 16 / 4 + i / 2 % 2 * CHANNELS;
    for (int group = 0; group < groups; group++, offsets += 8)
        UNROLLED for (int pair = 0; pair < 2; pair++, weights += 2) {
            uint64_t read[4];
            UNROLLED for (int i = 0; i < 4; i++)
                memcpy(read + i, row + offsets[2 * pair + i % 2 + i / 2 * 4], 8);
            Bytes values = (Bytes)(Longs){read[0], read[1], read[2], read[3]};
            Shorts even = (Shorts)__builtin_ia32_pshufb256(values, by_channel);
            Shorts odd = (Shorts)__builtin_ia32_pshufb256(values, by_channel + 8);
            *sums++ = __builtin_ia32_packssdw256(__builtin_ia32_pmaddwd256(even, (Shorts)weights[0]) >> 4,
                                                 __builtin_ia32_pmaddwd256(odd, (Shorts)weights[1]) >> 4);
        }
}

void resize(const uint8_t *pixels, int stride, int width, int height, uint8_t *out, int out_width,
            int out_height, int mirrored, int upside_down) {
    const int groups = (out_width + 7) / 8;
    int offsets[8 * groups], held[2] = {-1, -1};
    Ints weights[4 * groups];
    for (int i = 0; i < 8 * groups; i++) {
        Tap tap = tap_of(mirrored ? out_width - 1 - i : i, width, out_width);
        int both = tap.first < 0 || tap.first >= width - 1 ? 2048 : tap.weights[1] << 16 | tap.weights[0];
        offsets[i] = clamped(tap.first, width) * CHANNELS;
        for (int channel = 0; channel < 4; channel++)
            weights[i / 8 * 4 + i % 4][i % 8 / 4 * 4 + channel] = both;
    }
    Shorts sums[2][2 * groups]; /* Of the last even row and the last odd one. */
    uint8_t line[32 * groups];

    for (int row = 0; row < out_height; row++) {
        Tap tap = tap_of(row, height, out_height);
        int rows[2] = {clamped(tap.first, height), clamped(tap.first + 1, height)};
        for (int i = 0; i < 2; i++)
            if (held[rows[i] % 2] != rows[i]) {
                held[rows[i] % 2] = rows[i];
                prefetch(pixels + clamped(rows[i] + 3, height) * stride, width);
                resize_row(pixels + rows[i] * stride, width, offsets, weights, groups, sums[rows[i] % 2]);
            }
        const Shorts *top = sums[rows[0] % 2], *bottom = sums[rows[1] % 2];
        Shorts of_top = (Shorts){0} + tap.weights[0], of_bottom = (Shorts){0} + tap.weights[1], levels[2];
        for (int group = 0; group < groups; group++) {
            UNROLLED for (int i = 0; i < 2; i++)
                levels[i] = (__builtin_ia32_pmulhw256(*top++, of_top) +
                             __builtin_ia32_pmulhw256(*bottom++, of_bottom) + 2) >> 2;
            store(levels[0], levels[1], line + 8 * CHANNELS * group);
        }
        int place = upside_down ? out_height - 1 - row : row;
        memcpy(out + place * out_width * CHANNELS, line, out_width * CHANNELS);
    }
}
