// What decoding and prompts share of a feed-forward block.
#pragma once
#include "activations.cuh"
#include "rows.cuh"

DEVICE int padded_listed(const Neurons &op) { return blocks_of(op.listed, GROUP) * GROUP; }

// Counted from the first expert here. Negative: its rows are on another device.
DEVICE int expert_of(const Neurons &op, int pair) {
    const int expert = op.choices ? op.choices[pair] - op.first_expert : 0;
    return expert < op.experts ? expert : -1;
}

// Places past the end of the list repeat its last neuron, and are given no firing.
DEVICE int row_of(const Neurons &op, int expert, int place) {
    place = min(place, op.listed - 1);
    return expert * op.expert_size + (op.neurons ? op.neurons[place] : place);
}

DEVICE void store_firing(const Neurons &op, int pair, int place, int row, int gate_dot, int up_dot) {
    const signed char *codes = codes_of(op.source, op.gate.width, pair / op.slots);
    const float up = op.up.rows ? up_factor(op.activation, output_of(op.up, row, codes, up_dot)) : 1;
    const float firing = activated(op.activation, output_of(op.gate, row, codes, gate_dot)) * up;
    op.firing[pair * padded_listed(op) + place] = firing * row_scale(op.down, row) * (op.shares ? op.shares[pair] : 1);
}

DEVICE void tally_neurons(const Neurons &op, int pairs, bool reads_rows) {
    tally(&op.counters->neurons, (long long)pairs * op.listed);
    const int neuron_cost = row_cost(op.gate) + (op.up.rows ? row_cost(op.up) : 0) + row_cost(op.down);
    if (reads_rows) tally(&op.counters->bytes, (long long)op.listed * neuron_cost);
}

// Grid: groups of columns, tokens.
KERNEL(GROUP) collect(const Neurons op) {
    const int width = op.down.width, column = blockIdx.x * GROUP + threadIdx.x, token = blockIdx.y;
    float sum = op.accumulate ? op.target[token * width + column] : 0;
    for (int pair = token * op.slots; pair < (token + 1) * op.slots; pair++) {
        if (expert_of(op, pair) < 0) continue;
        const float *parts = op.parts + (long long)pair * op.chunks * width + column;
        _Pragma("unroll 8") for (int chunk = 0; chunk < op.chunks; chunk++) sum += parts[chunk * width];
    }
    op.target[token * width + column] = sum;
}
