// Norms, the rotation of reference/rotation.py, and rounding to int8. A block works on one row, and a thread on the
// same elements of it from one loop to the next, so that only the transform needs barriers.
#pragma once
#include "arguments.cuh"
#include "threads.cuh"

enum { MAX_WINDOW = 4096 };

DEVICE float sign_at(int window, int i) {
    unsigned mixed = (unsigned)(i + window * MAX_WINDOW + 1) * 0x9E3779B1u;
    mixed = (mixed ^ (mixed >> 15)) * 0x85EBCA6Bu;
    return mixed >> 31 ? -1.0f : 1.0f;
}

DEVICE void hadamard(float *values, int size) {
    for (int span = 1; span < size; span *= 2) {
        __syncthreads();
        FOR_BLOCK(pair, size / 2) {
            const int first = 2 * pair - (pair & (span - 1));
            const float a = values[first], b = values[first + span];
            values[first] = a + b, values[first + span] = a - b;
        }
    }
    __syncthreads();
}

template <bool undo> DEVICE void rotate(float *row, int width) {
    const int size = min(1 << (31 - __clz(width)), (int)MAX_WINDOW), windows = blocks_of(width, size);
    const float unit = 1 / sqrtf((float)size);
    for (int turn = 0; turn < windows; turn++) {
        const int window = undo ? windows - 1 - turn : turn;
        float *values = row + min(window * size, width - size);
        __syncthreads();
        if (undo) hadamard(values, size);
        FOR_BLOCK(i, size) values[i] *= unit * sign_at(window, i);
        if (!undo) hadamard(values, size);
    }
    __syncthreads();
}

DEVICE float inverse_rms(const float *row, int width, float epsilon) {
    float squares = 0;
    FOR_BLOCK(i, width) squares = fmaf(row[i], row[i], squares);
    return 1 / sqrtf(over_block<Sum>(squares) / width + epsilon);
}

// Returns the sum of this thread's codes.
DEVICE int quantize(const float *row, int width, signed char *codes, float *scale) {
    float largest = 0;
    FOR_BLOCK(i, width) largest = fmaxf(largest, fabsf(row[i]));
    const float step = over_block<Largest>(largest) / 127;
    int sum = 0;
    FOR_BLOCK(i, width) sum += codes[i] = (signed char)__float2int_rn(row[i] / fmaxf(step, 1e-30f));
    if (threadIdx.x == 0) *scale = step;
    return sum;
}

KERNEL(ROW_THREADS) encode(const Encode op) {
    __shared__ float near[SHARED_ROW];
    const int token = blockIdx.x;
    float *row = op.spill ? op.spill + token * op.width : near;
    const float *source = op.source + (op.trip->first_row + token) * op.source_width;
    const float norm = op.epsilon < 0 ? 1 : inverse_rms(source, op.source_width, op.epsilon);
    FOR_BLOCK(i, op.width) row[i] = i < op.source_width ? source[i] * norm * op.gain[i] : 0;
    rotate<false>(row, op.width);
    signed char *codes = op.target + token * (op.width + CODES_TAIL);
    const int sum = over_block<Sum>(quantize(row, op.width, codes, (float *)(codes + op.width)));
    if (threadIdx.x == 0) *(int *)(codes + op.width + 4) = sum;
}

KERNEL(ROW_THREADS) merge(const Merge op) {
    __shared__ float near[SHARED_ROW];
    const int start = blockIdx.x * op.width;
    float *row = op.spill ? op.spill + start : near, *target = op.target + blockIdx.x * op.target_width;
    FOR_BLOCK(i, op.width) row[i] = op.first[start + i] + (op.second ? op.second[start + i] : 0);
    rotate<true>(row, op.width);
    FOR_BLOCK(i, op.target_width) target[i] = (op.accumulate ? target[i] : 0) + (row[i] * op.gain[i] + (op.bias ? op.bias[i] : 0));
}

KERNEL(ROW_THREADS) apply_norm(const Norm op) {
    const float *source = op.source + blockIdx.x * op.width, factor = inverse_rms(source, op.width, op.epsilon);
    float *target = op.target + blockIdx.x * op.width;
    FOR_BLOCK(i, op.width) target[i] = source[i] * factor * op.gain[i] + (op.kept ? target[i] * op.kept : 0);
}
