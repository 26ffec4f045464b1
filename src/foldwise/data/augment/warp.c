/* A bilinear affine warp of 8-bit pixels in AVX2. warp.py builds it, with CHANNELS set to 1, 2, 3 or 4.
 *
 * It rounds as OpenCV 4 does: the part of a position that comes from the output's row, and the part from
 * its column, each to 1/1024 of a pixel, and their sum to 1/32.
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

typedef struct {
    const uint8_t *pixels, *fill;
    int stride, width, height, border;
} Source;

/* The four pixels round a position. Each row's two lie in its lowest bytes. */
typedef struct {
    uint64_t top, bottom;
} Square;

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
#pragma GCC unroll 4
    for (int channel = 0; channel < CHANNELS; channel++) levels |= (uint64_t)pixel[channel] << 8 * channel;
    return levels;
}

static Square square_anywhere(const Source *source, int x, int y) {
    int width = source->width, height = source->height, border = source->border;
    int left = shown_at(x, width, border), right = shown_at(x + 1, width, border);
    int top = shown_at(y, height, border), bottom = shown_at(y + 1, height, border);
    return (Square){pixel_at(source, left, top) | pixel_at(source, right, top) << 8 * CHANNELS,
                    pixel_at(source, left, bottom) | pixel_at(source, right, bottom) << 8 * CHANNELS};
}

/* Eight pixels of the output, each from its square by the fractions of its position. It writes past them. */
static inline __attribute__((always_inline)) void blend(const Square *squares, Ints x, Ints y, uint8_t *out) {
    Bytes by_channel, by_pixel; /* Each channel's four values together; pixels without unused channels. */
#pragma GCC unroll 32
    for (int i = 0; i < 32; i++) {
        by_channel[i] = i % 16 / 4 + i % 2 * CHANNELS + i / 2 % 2 * 8;
        by_pixel[i] = i % 16 / CHANNELS * 4 + i % 16 % CHANNELS;
    }
    /* The weights are pairs of 32 - fraction and fraction: in bytes across, and in shorts down. */
    Ints across = (x >> 5 & 31) * 0x00ff00ff + 0x00200020, down = (y >> 5 & 31) * 0xffff + 32, levels[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) { /* AVX2 works in two halves, which here take pixels i and i + 4. */
        Longs both = {squares[i].top, squares[i].bottom, squares[i + 4].top, squares[i + 4].bottom};
        Bytes values = __builtin_ia32_pshufb256((Bytes)both, by_channel);
        Bytes own = (Bytes)((Ints){0} + (0x03020100 + 0x04040404 * i));
        Shorts rows = __builtin_ia32_pmaddubsw256(values, __builtin_ia32_pshufb256((Bytes)across, own));
        Ints sums = __builtin_ia32_pmaddwd256(rows, (Shorts)__builtin_ia32_pshufb256((Bytes)down, own));
        levels[i] = (sums + 512) >> 10;
    }
    Bytes packed = __builtin_ia32_packuswb256(__builtin_ia32_packssdw256(levels[0], levels[1]),
                                              __builtin_ia32_packssdw256(levels[2], levels[3]));
    packed = __builtin_ia32_pshufb256(packed, by_pixel);
    memcpy(out, &packed, 16);
    memcpy(out + 4 * CHANNELS, (char *)&packed + 16, 16);
}

/* `matrix` leads from the source to `out`, whose rows lie back to back. */
void warp(const uint8_t *pixels, int stride, int width, int height, int border, const uint8_t *fill,
          const double *matrix, uint8_t *out, int out_width, int out_height) {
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

    for (int row = 0; row < out_height; row++, out += out_width * CHANNELS) {
        int row_x = fixed(xy * row + x0) + 16, row_y = fixed(yy * row + y0) + 16;
        uint8_t *next = line;
        for (int group = 0; group < groups; group++, next += 8 * CHANNELS) {
            Ints fine_x = row_x + column_x[group], fine_y = row_y + column_y[group];
            Ints x = fine_x >> 10, y = fine_y >> 10, offsets = y * stride + x * CHANNELS;
            Ints inside = ((x | y) >= 0) & (x < safe_width) & (y < height - 1);
            if (__builtin_expect(all(inside), 1)) {
                Square squares[8];
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++) squares[i] = square_inside(pixels + (unsigned)offsets[i], stride);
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
