// Choosing each token's experts.
#pragma once
#include "rotation.cuh"

// Grid: experts, tokens.
KERNEL(GROUP) score_experts(const Route op) {
    const float *source = op.source + blockIdx.y * op.width, *router = op.router + blockIdx.x * op.width;
    float dot = 0;
    FOR_BLOCK(i, op.width) dot = fmaf(source[i], router[i], dot);
    const float score = over_block<Sum>(dot) * inverse_rms(source, op.width, op.epsilon) + (op.bias ? op.bias[blockIdx.x] : 0);
    // Without NaN the scores have an order, so even a damaged model's choices are distinct experts.
    if (threadIdx.x == 0) op.scores[blockIdx.y * op.experts + blockIdx.x] = fmaxf(score, -3e38f);
}

// Grid: tokens.
KERNEL(GROUP) choose_experts(const Route op) {
    const float *scores = op.scores + blockIdx.x * op.experts;
    int *choices = op.choices + blockIdx.x * op.slots;
    FOR_BLOCK(expert, op.experts) {
        int rank = 0;
        for (int other = 0; other < op.experts; other++)
            rank += scores[other] > scores[expert] || (scores[other] == scores[expert] && other < expert);
        if (rank < op.slots) choices[rank] = expert;
    }
    __syncthreads();
    const float best = scores[choices[0]];
    float sum = 0, *shares = op.shares + blockIdx.x * op.slots;
    FOR_BLOCK(i, op.over_all ? op.experts : op.slots) sum += expf(scores[op.over_all ? i : choices[i]] - best);
    sum = over_block<Sum>(sum);
    FOR_BLOCK(slot, op.slots) shares[slot] = expf(scores[choices[slot]] - best) / sum * (op.scales ? op.scales[choices[slot]] : 1);
    __syncthreads();
    for (int slot = 0; op.offsets && slot < op.slots; slot++)
        FOR_BLOCK(i, op.width) op.source[blockIdx.x * op.width + i] += shares[slot] * op.offsets[choices[slot] * op.width + i];
    __syncthreads();
    if (op.labels) FOR_BLOCK(slot, op.slots) choices[slot] = op.labels[choices[slot]];
    if (blockIdx.x + threadIdx.x == 0) tally(&op.counters->bytes, 4LL * op.experts * op.width);
}
