// Loops and reductions across threads. Each adds in a fixed order, so a result never depends on timing.
#pragma once

enum { WARP = 32 };

#define FOR_BLOCK(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

DEVICE int lane() { return threadIdx.x % WARP; }
DEVICE int warp() { return threadIdx.x / WARP; }
DEVICE int blocks_of(int count, int size) { return (count + size - 1) / size; }

struct Sum {
    template <class T> static DEVICE T of(T a, T b) { return a + b; }
};

struct Largest {
    static DEVICE float of(float a, float b) { return fmaxf(a, b); }
};

template <class Rule, class T> DEVICE T over_warp(T value) {
    UNROLL for (int distance = WARP / 2; distance; distance /= 2)
        value = Rule::of(value, __shfl_xor_sync(0xffffffffu, value, distance));
    return value;
}

// Also a barrier: what was written before it can be read after it.
template <class Rule, class T> DEVICE T over_block(T value) {
    __shared__ T of_warps[WARP];
    value = over_warp<Rule>(value);
    if (lane() == 0) of_warps[warp()] = value;
    __syncthreads();
    value = of_warps[0];
    for (int other = 1; other < (int)blockDim.x / WARP; other++) value = Rule::of(value, of_warps[other]);
    __syncthreads();
    return value;
}

DEVICE void tally(unsigned long long *counter, long long amount) { atomicAdd(counter, (unsigned long long)amount); }
