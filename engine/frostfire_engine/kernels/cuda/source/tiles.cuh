// An int8 product of TILE_TOKENS lines by GROUP lines, GROUP deep, from shared memory. Each of eight warps keeps 32 by
// 32 sums, spread over its lanes as the tensor cores spread them; without tensor cores, dp4a fills the same places.
#pragma once
#include "rows.cuh"

enum { LINE_VECTORS = GROUP / 16 + 1 /* the spare vector keeps a fragment's lines in different banks */ };

typedef uint4 Line[LINE_VECTORS];

template <class T> struct Fragments {
    T at[2][4][4];  // by 16 tokens, by 8 weight lines, and by corner
};

#define FOR_FRAGMENTS(m, n, corner) \
    UNROLL for (int m = 0; m < 2; m++) UNROLL for (int n = 0; n < 4; n++) UNROLL for (int corner = 0; corner < 4; corner++)

DEVICE int token_line(int m, int corner) { return warp() / 4 * 32 + 16 * m + corner / 2 * 8 + lane() / 4; }
DEVICE int weight_line(int n, int corner) { return warp() % 4 * 32 + 8 * n + lane() % 4 * 2 + corner % 2; }

DEVICE int word_of(const Line &line, int word) { return ((const int *)line)[word]; }

DEVICE void multiply(const Line *tokens, const Line *weights, Fragments<int> &sums) {
    static_assert(TILE_TOKENS == 64 && TILE_THREADS == 8 * WARP, "two warps down and four across");
#if MMA_DEPTH
    UNROLL for (int start = 0; start < GROUP / 4; start += 8) {
        const int word = start + lane() % 4;
        int a[2][4], b[4][2];
        UNROLL for (int m = 0; m < 2; m++)
            UNROLL for (int i = 0; i < 4; i++) a[m][i] = word_of(tokens[token_line(m, i % 2 * 2)], word + i / 2 * 4);
        UNROLL for (int n = 0; n < 4; n++)
            UNROLL for (int i = 0; i < 2; i++) b[n][i] = word_of(weights[warp() % 4 * 32 + 8 * n + lane() / 4], word + 4 * i);
        UNROLL for (int m = 0; m < 2; m++)
            UNROLL for (int n = 0; n < 4; n++) {
                int (&c)[4] = sums.at[m][n];
#if MMA_DEPTH == 32
                mma_16x8x32(c, a[m], b[n]);
#else
                UNROLL for (int i = 0; i < 4; i++) mma_8x8x16(c[i % 2 * 2], c[i % 2 * 2 + 1], a[m][i], b[n][i / 2]);
#endif
            }
    }
#else
    _Pragma("unroll 1") for (int vector = 0; vector < GROUP / 16; vector++)
        FOR_FRAGMENTS(m, n, corner) {
            int &sum = sums.at[m][n][corner];
            sum = dot_vectors(tokens[token_line(m, corner)][vector], weights[weight_line(n, corner)][vector], sum);
        }
#endif
}

// Copies GROUP bytes for each token line, from `start` plus its number times `stride`.
DEVICE void stage_tokens(Line *lines, const signed char *start, int stride, const int *numbers) {
    UNROLL for (int i = 0; i < TILE_TOKENS * 8 / TILE_THREADS; i++) {
        const int line = (i * TILE_THREADS + threadIdx.x) / 8, vector = threadIdx.x % 8;
        lines[line][vector] = __ldg((const uint4 *)(start + (long long)numbers[line] * stride) + vector);
    }
}

// One group of each listed row becomes a line.
template <int bits> DEVICE void stage_rows(Line *lines, const Matrix &matrix, const int *rows, int group) {
    UNROLL for (int i = 0; i < GROUP * 4 / TILE_THREADS; i++) {
        const int line = (i * TILE_THREADS + threadIdx.x) / 4, quarter = threadIdx.x % 4, slice = 4 * group + quarter;
        unpack<bits>(fetch_slice<bits>(row_at(matrix, rows[line]), slice), slice, lines[line][quarter], lines[line][4 + quarter]);
    }
}

// Lines hold a group's columns in this order, which keeps the transposing stores in different banks.
DEVICE int column_of_line(int line) { return line / 64 * 64 + line % 16 * 4 + line % 64 / 16; }

DEVICE void store_transposed(Line *lines, int quad, unsigned a, unsigned b, unsigned c, unsigned d) {
    UNROLL for (int half = 0; half < 2; half++) {
        const unsigned first = __byte_perm(a, b, half ? 0x7362 : 0x5140), second = __byte_perm(c, d, half ? 0x7362 : 0x5140);
        ((unsigned *)lines[32 * half])[quad] = __byte_perm(first, second, 0x5410);
        ((unsigned *)lines[32 * half + 16])[quad] = __byte_perm(first, second, 0x7632);
    }
}

// Each column of one group becomes a line, running across the listed rows.
template <int bits> DEVICE void stage_columns(Line *lines, const Matrix &matrix, const int *rows, int group) {
    UNROLL for (int i = 0; i < GROUP * 4 / TILE_THREADS; i++) {
        const int quad = (i * TILE_THREADS + threadIdx.x) / 16, word = threadIdx.x % 16;
        Octet four[4];
        UNROLL for (int j = 0; j < 4; j++) four[j] = unpack<bits>(fetch_octet<bits>(row_at(matrix, rows[4 * quad + j]), group, word), word);
        store_transposed(lines + word, quad, four[0].low, four[1].low, four[2].low, four[3].low);
        store_transposed(lines + 64 + word, quad, four[0].high, four[1].high, four[2].high, four[3].high);
    }
}
