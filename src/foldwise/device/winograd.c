/* A padded 3x3 convolution and its weights' gradient, by F(4x4, 3x3) of Lavin and Gray (2016).
 *
 * A tile of 6x6 pixels and the kernel are each taken to 36 points, where convolving is one matrix product a
 * point. That is done for a block of tiles and channels at a time, so the points never leave the cache.
 * No sum is shared between threads, so their number changes no result.
 */
#include <stddef.h>

/* LANES floats fill a register, and the registers hold ROWS rows of a product, two registers wide. */
#if defined __AVX512F__
enum { LANES = 16, ROWS = 8 };
#elif defined __AVX2__ && defined __FMA__
enum { LANES = 8, ROWS = 4 };
#else
#error "This needs AVX2."
#endif

enum { KERNEL = 3, TILE = 4, REACH = 6, POINTS = REACH * REACH, BLOCK = 64 };

/* Its channels lie side by side, and their number is a multiple of 32. Kernels are images of one tile. */
typedef struct {
    char *values;
    long rows, height, width, channels;
    long row_bytes, y_bytes, x_bytes;
} Images;

/* Up to BLOCK tiles or channels. */
typedef struct {
    long first, count;
} Span;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float Matrix[REACH][REACH];
/* The spare row keeps a tile's points in different sets of the cache. */
typedef float Point[BLOCK + 1][BLOCK];

static _Thread_local _Alignas(64) Point left[POINTS], right[POINTS], product[POINTS];

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 36")
#define AT(address) (*(Vector *)(address))

/* The points are 0, A, -A, B, -B and infinity. These round less than 1 and 2. */
#define A 0.625
#define B 1.5
#define SQUARED(p) ((p) * (p))
#define ZERO_ELSEWHERE(p, other) {0, -(p) * SQUARED(other), -SQUARED(other), p, 1}
#define SCALE(p, other) (2 * SQUARED(p) * (SQUARED(p) - SQUARED(other)))
#define SCALED_POWERS(p, other) {1 / SCALE(p, other), (p) / SCALE(p, other), SQUARED(p) / SCALE(p, other)}
#define POWERS(p) {1, p, SQUARED(p), (p) * SQUARED(p)}

/* Each takes a line of values to the points. Its transpose is the way back. */
static const Matrix OF_INPUT = {
    {SQUARED(A * B), 0, -SQUARED(A) - SQUARED(B), 0, 1},
    ZERO_ELSEWHERE(A, B), ZERO_ELSEWHERE(-A, B), ZERO_ELSEWHERE(B, A), ZERO_ELSEWHERE(-B, A),
    {0, SQUARED(A * B), 0, -SQUARED(A) - SQUARED(B), 0, 1},
};
static const Matrix OF_KERNEL = {
    {1 / SQUARED(A * B)},
    SCALED_POWERS(A, B), SCALED_POWERS(-A, B), SCALED_POWERS(B, A), SCALED_POWERS(-B, A),
    {0, 0, 1},
};
static const Matrix OF_OUTPUT = {POWERS(0), POWERS(A), POWERS(-A), POWERS(B), POWERS(-B), {0, 0, 0, 1}};

static long pieces(long total, long size) { return (total + size - 1) / size; }

static Span block(long first, long total) {
    return (Span){first, total - first < BLOCK ? total - first : BLOCK};
}

static long tiles_of(Images images) {
    return images.rows * pieces(images.height, TILE) * pieces(images.width, TILE);
}

/* Where each pixel of a tile is, or null outside its image. */
static void locate(Images images, long tile, int side, float *pixels[REACH][REACH]) {
    long across = pieces(images.width, TILE), down = pieces(images.height, TILE), padding = side == REACH;
    long top = tile / across % down * TILE - padding, start = tile % across * TILE - padding;
    char *image = images.values + tile / across / down * images.row_bytes;
    for (long y = top; y < top + side; y++)
        for (long x = start; x < start + side; x++) {
            int is_inside = 0 <= y && y < images.height && 0 <= x && x < images.width;
            pixels[y - top][x - start] =
                is_inside ? (float *)(image + y * images.y_bytes + x * images.x_bytes) : NULL;
        }
}

/* Once this is unrolled, the matrix's zeros cost nothing. */
INLINE void transform_line(const Matrix matrix, int side, int back, Vector *line, int stride) {
    Vector sums[REACH] = {0};
    UNROLLED for (int point = 0; point < REACH; point++)
        UNROLLED for (int i = 0; i < side; i++) {
            int from = back ? point : i, to = back ? i : point;
            if (matrix[point][i]) sums[to] += matrix[point][i] * line[stride * from];
        }
    UNROLLED for (int i = 0; i < REACH; i++) line[stride * i] = sums[i];
}

/* From `side` by `side` values, in a corner of the square, to the points. Or `back`. */
INLINE void transform(const Matrix matrix, int side, int back, Vector square[POINTS]) {
    int before = back ? REACH : side, after = back ? side : REACH;
    UNROLLED for (int y = 0; y < before; y++) transform_line(matrix, side, back, square + y * REACH, 1);
    UNROLLED for (int x = 0; x < after; x++) transform_line(matrix, side, back, square + x, REACH);
}

/* Each tile becomes one row of every point. */
INLINE void to_points(const Matrix matrix, int side, Images images, Span tiles, Span channels, Point *out) {
    for (int row = 0; row < tiles.count; row++) {
        float *pixels[REACH][REACH];
        locate(images, tiles.first + row, side, pixels);
        for (int c = 0; c < channels.count; c += LANES) {
            Vector square[POINTS];
            UNROLLED for (int y = 0; y < side; y++)
                UNROLLED for (int x = 0; x < side; x++)
                    square[y * REACH + x] = pixels[y][x] ? AT(pixels[y][x] + channels.first + c) : (Vector){0};
            transform(matrix, side, 0, square);
            UNROLLED for (int p = 0; p < POINTS; p++) AT(&out[p][row][c]) = square[p];
        }
    }
}

/* Each row of `product` becomes one tile. */
INLINE void to_pixels(const Matrix matrix, int side, Images images, Span tiles, Span channels) {
    for (int row = 0; row < tiles.count; row++) {
        float *pixels[REACH][REACH];
        locate(images, tiles.first + row, side, pixels);
        for (int c = 0; c < channels.count; c += LANES) {
            Vector square[POINTS];
            UNROLLED for (int p = 0; p < POINTS; p++) square[p] = AT(&product[p][row][c]);
            transform(matrix, side, 1, square);
            UNROLLED for (int y = 0; y < side; y++)
                UNROLLED for (int x = 0; x < side; x++)
                    if (pixels[y][x]) AT(pixels[y][x] + channels.first + c) = square[y * REACH + x];
        }
    }
}

/* At every point `product` becomes, or `adds`, left times right. Left may be `transposed` first. */
INLINE void multiply(int transposed, int rows, int depth, int columns, int adds) {
    for (int p = 0; p < POINTS; p++)
        for (int row = 0; row < rows; row += ROWS)
            for (int column = 0; column < columns; column += 2 * LANES) {
                Vector sums[ROWS][2];
                UNROLLED for (int r = 0; r < ROWS; r++)
                    UNROLLED for (int v = 0; v < 2; v++)
                        sums[r][v] = adds ? AT(&product[p][row + r][column + v * LANES]) : (Vector){0};
                for (int d = 0; d < depth; d++)
                    UNROLLED for (int r = 0; r < ROWS; r++) {
                        float factor = transposed ? left[p][d][row + r] : left[p][row + r][d];
                        UNROLLED for (int v = 0; v < 2; v++)
                            sums[r][v] += factor * AT(&right[p][d][column + v * LANES]);
                    }
                UNROLLED for (int r = 0; r < ROWS; r++)
                    UNROLLED for (int v = 0; v < 2; v++)
                        AT(&product[p][row + r][column + v * LANES]) = sums[r][v];
            }
}

/* `kernels` has a row for each channel of `in`, and a channel for each of `out`. */
void convolve(Images in, Images kernels, Images out, int threads) {
    long all_tiles = tiles_of(in);
#pragma omp parallel for num_threads(threads) schedule(dynamic) collapse(2)
    for (long t = 0; t < all_tiles; t += BLOCK)
        for (long o = 0; o < out.channels; o += BLOCK) {
            Span tiles = block(t, all_tiles), outputs = block(o, out.channels);
            for (long i = 0; i < in.channels; i += BLOCK) {
                Span inputs = block(i, in.channels);
                to_points(OF_INPUT, REACH, in, tiles, inputs, left);
                to_points(OF_KERNEL, KERNEL, kernels, inputs, outputs, right);
                multiply(0, tiles.count, inputs.count, outputs.count, i > 0);
            }
            to_pixels(OF_OUTPUT, TILE, out, tiles, outputs);
        }
}

/* `sums` has a row for each channel of `gradient`, and that again for each further part of the tiles. */
void weight_gradient(Images in, Images gradient, Images sums, int threads) {
    long all_tiles = tiles_of(in), parts = sums.rows / gradient.channels;
#pragma omp parallel for num_threads(threads) schedule(dynamic) collapse(3)
    for (long part = 0; part < parts; part++)
        for (long o = 0; o < gradient.channels; o += BLOCK)
            for (long i = 0; i < in.channels; i += BLOCK) {
                Span inputs = block(i, in.channels), outputs = block(o, gradient.channels);
                for (long t = part * BLOCK; t < all_tiles; t += parts * BLOCK) {
                    Span tiles = block(t, all_tiles);
                    to_points(OF_OUTPUT, TILE, gradient, tiles, outputs, left);
                    to_points(OF_INPUT, REACH, in, tiles, inputs, right);
                    multiply(1, outputs.count, tiles.count, inputs.count, t > part * BLOCK);
                }
                Span rows = {part * gradient.channels + o, outputs.count};
                to_pixels(OF_KERNEL, KERNEL, sums, rows, inputs);
            }
}
