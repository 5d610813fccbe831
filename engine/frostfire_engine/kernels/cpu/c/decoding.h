// Products for one to four tokens, bound by reading. A task lists its rows' addresses in the order that it reads them,
// followed by the next task's first, and each kernel prefetches down that list.
#pragma once
#include "rows.h"

enum { TASK_ROWS = 64, AHEAD = 4 /* rows */, DOWN_ROWS = 4, COLLECT_COLUMNS = 512 };

// Rows that are read abreast come from the four quarters of a task. Each quarter is then one stream through its own
// pages, which the processor's prefetcher can follow.
INLINE int64_t place_read(int64_t turn) { return turn % 4 * (TASK_ROWS / 4) + turn / 4; }

INLINE const uint8_t **list_rows(const uint8_t **addresses, const Matrix *matrix, Run run, int64_t size) {
    for (int64_t i = 0; i < size; i++) addresses[i] = row_at(matrix, row_of(run, place_read(i)));
    return addresses + size;
}

INLINE void prefetch_group(const uint8_t *row, int64_t offset, const int bits) {
    __builtin_prefetch((const void *)((uintptr_t)row + offset));
    if (bits > 4) __builtin_prefetch((const void *)((uintptr_t)row + offset + 64));
}

// Twice each row's dot product with each token, in the units of their scales.
INLINE void dot_rows(const Matrix *matrix, const uint8_t *const *rows, const Lane *lanes, int32_t (*dots)[TASK_ROWS],
                     const int tokens, const int bits) {
    const Table table = table_of(matrix);
    const int together = 4 * tokens <= INT_ACCUMULATORS ? 4 : 2;
    const int64_t length = row_bytes(matrix);
    for (int first = 0; first < TASK_ROWS; first += 4, rows += 4) {
        Sums sums[DECODE_TOKENS][4] = {0};
        UNROLL for (int start = 0; start < 4; start += together)
            for (int64_t offset = 0, column = 0; offset < length; offset += 16 * bits, column += GROUP) {
                UNROLL for (int row = start; row < start + together; row++) prefetch_group(rows[row + AHEAD], offset, bits);
                UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
                    UNROLL for (int row = start; row < start + together; row++) {
                        const Bytes weights = as_operand(levels_at(rows[row] + offset, v, bits, table), bits);
                        UNROLL for (int t = 0; t < tokens; t++)
                            sums[t][row] = dot_quads(sums[t][row], weights, BYTES_AT(lanes[t].codes + column + v * BYTES), bits);
                    }
            }
        UNROLL for (int t = 0; t < tokens; t++) {
            const Four four = 2 * sums_of_four(sums[t][0], sums[t][1], sums[t][2], sums[t][3]) - twice_operand_centre(bits) * lanes[t].sum;
            UNROLL for (int row = 0; row < 4; row++) dots[t][place_read(first + row)] = four[row];
        }
    }
}

static void project_run(const Matrix *matrix, Run run, const uint8_t *const *rows, const Lane *lanes, int64_t count,
                        float (*outputs)[TASK_ROWS]) {
    int32_t dots[DECODE_TOKENS][TASK_ROWS];
    float scales[TASK_ROWS], biases[TASK_ROWS];
    for (int i = 0; i < TASK_ROWS; i += 16) __builtin_prefetch(matrix->scales + row_of(run, i));
    FOR_BITS(matrix->bits, bits, FOR_COUNT(count, tokens, dot_rows(matrix, rows, lanes, dots, tokens, bits)));
    gather_scales(matrix, run, TASK_ROWS, scales, biases);
    for (int64_t t = 0; t < count; t++)
        for (int i = 0; i < TASK_ROWS; i += 16)
            FLOATS(outputs[t] + i) = CONVERT(*(Ints *)(dots[t] + i), Floats) * (lanes[t].scale / 2) * FLOATS(scales + i) + FLOATS(biases + i);
}

static int64_t project_tasks(const void *operation, const Pass *pass) {
    return BLOCKS(((const Project *)operation)->matrix.rows, TASK_ROWS);
}

static void project(const void *operation, Worker *worker, int64_t task) {
    const Project *op = operation;
    const Matrix *matrix = &op->matrix;
    const Run run = run_of_rows(matrix, task, TASK_ROWS);
    const uint8_t *rows[TASK_ROWS + AHEAD];
    list_rows(list_rows(rows, matrix, run, TASK_ROWS), matrix, run_of_rows(matrix, task + 1, TASK_ROWS), AHEAD);
    Lane lanes[DECODE_TOKENS];
    float outputs[DECODE_TOKENS][TASK_ROWS];
    for (int t = 0; t < worker->pass.tokens; t++) lanes[t] = lane_of(op->source, matrix->width, t);
    project_run(matrix, run, rows, lanes, worker->pass.tokens, outputs);
    for (int t = 0; t < worker->pass.tokens; t++) {
        float *target = op->target + t * matrix->rows + run.base;
        if (op->accumulate)
            for (int64_t i = 0; i < run.count; i++) outputs[t][i] += target[i];
        memcpy(target, outputs[t], run.count * sizeof *target);
    }
    worker->bytes += run.count * row_cost(matrix);
}

// One token's firing over a task's neurons, as int16. Sixty-four rows of them cannot overflow a 32-bit sum.
typedef struct {
    int32_t pairs[TASK_ROWS / 2];
    int32_t twice_offset;
    float scale;
} Fired;

INLINE void round_firing(const float *firing, int bits, Fired *fired) {
    typedef VECTOR(int16_t, 16) Pairs;
    float values[TASK_ROWS];
    UNROLL for (int i = 0; i < TASK_ROWS; i++) values[i] = firing[place_read(i)];
    fired->scale = largest_size(values, TASK_ROWS) / 32767;
    const float inverse = 1 / MAX(fired->scale, 1e-30f);
    Ints sums = 0;
    for (int i = 0; i < TASK_ROWS; i += 16) {
        const Pairs narrow = CONVERT(rounded(FLOATS(values + i) * inverse), Pairs);
        *(Pairs *)(fired->pairs + i / 2) = narrow;
        sums += CONVERT(narrow, Ints);
    }
    fired->twice_offset = __builtin_reduce_add(sums) * twice_centre(bits);
}

// Adds DOWN_ROWS rows to each token's sums, whose columns are in the order that `collect` undoes.
INLINE void add_rows(const Matrix *matrix, const uint8_t *const *rows, const Fired *fired, int first, int32_t *totals,
                     const int tokens, const int bits) {
    const Table table = table_of(matrix);
    const int64_t length = row_bytes(matrix), width = matrix->width;
    const int together = 4 * tokens <= INT_ACCUMULATORS ? 2 : 1;
    for (int64_t offset = 0; offset < length; offset += 16 * bits) {
        UNROLL for (int row = 0; row < DOWN_ROWS; row++) prefetch_group(rows[row + AHEAD], offset, bits);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
            UNROLL for (int start = 0; start < 2; start += together, totals += together * 2 * LANES) {
                Sums sums[DECODE_TOKENS][4];
                UNROLL for (int t = 0; t < tokens; t++)
                    UNROLL for (int j = 0; j < 2 * together; j++) sums[t][j] = *(Sums *)(totals + t * width + j * LANES);
                UNROLL for (int row = 0; row < DOWN_ROWS; row += 2) {
                    const Bytes a = levels_at(rows[row] + offset, v, bits, table), b = levels_at(rows[row + 1] + offset, v, bits, table);
                    UNROLL for (int half = 0; half < together; half++) {
                        const Shorts both = (Shorts)(start + half ? INTERLEAVE(hi, 16, a, b) : INTERLEAVE(lo, 16, a, b));
                        UNROLL for (int t = 0; t < tokens; t++) {
                            const Shorts firing = (Shorts)(Sums)fired[t].pairs[(first + row) / 2];
                            sums[t][2 * half] = dot_pairs(sums[t][2 * half], both & 255, firing);
                            sums[t][2 * half + 1] = dot_pairs(sums[t][2 * half + 1], both >> 8, firing);
                        }
                    }
                }
                UNROLL for (int t = 0; t < tokens; t++)
                    UNROLL for (int j = 0; j < 2 * together; j++) *(Sums *)(totals + t * width + j * LANES) = sums[t][j];
            }
    }
}

static void add_run(const Matrix *matrix, const uint8_t *const *rows, const Fired *fired, int64_t count, int32_t *sums) {
    memset(sums, 0, count * matrix->width * sizeof *sums);
    for (int first = 0; first < TASK_ROWS; first += DOWN_ROWS)
        FOR_BITS(matrix->bits, bits, FOR_COUNT(count, tokens, add_rows(matrix, rows + first, fired, first, sums, tokens, bits)));
}

static int64_t fire_tasks(const void *operation, const Pass *pass) {
    const Neurons *op = operation;
    return (op->choices ? pass->tokens * op->slots : 1) * BLOCKS(op->listed, TASK_ROWS);
}

// A task's neurons. They are none if the expert is on another device, or if an earlier token's task covers it.
static Run run_of_task(const Neurons *op, int64_t task) {
    const int64_t blocks = BLOCKS(op->listed, TASK_ROWS), pair = task / blocks;
    const int64_t expert = op->choices ? op->choices[pair] - op->first_expert : 0;
    for (int64_t earlier = 0; earlier < pair; earlier++)
        if (op->choices[earlier] == op->choices[pair]) return (Run){0};
    return 0 <= expert && expert < op->experts ? run_of_neurons(op, expert, task % blocks, TASK_ROWS) : (Run){0};
}

// Gate, up and down for a run of neurons with no wait between them. Totals are doubles: sums of floats are then as
// good as exact, so the result does not depend on which thread took which task.
static void fire(const void *operation, Worker *worker, int64_t task) {
    const Neurons *op = operation;
    const Run run = run_of_task(op, task);
    if (!run.count) return;
    const Run next = task + 1 < fire_tasks(op, &worker->pass) ? run_of_task(op, task + 1) : run;
    const uint8_t *rows[3 * TASK_ROWS + AHEAD], **end = list_rows(rows, &op->gate, run, TASK_ROWS);
    end = list_rows(list_rows(end, &op->up, run, TASK_ROWS), &op->down, run, TASK_ROWS);
    list_rows(end, &op->gate, next.count ? next : run, AHEAD);
    for (int i = 0; i < TASK_ROWS; i += 16) __builtin_prefetch(op->down.scales + row_of(run, i));

    Lane lanes[DECODE_TOKENS];
    Fired fired[DECODE_TOKENS];
    float gates[DECODE_TOKENS][TASK_ROWS], ups[DECODE_TOKENS][TASK_ROWS], scales[TASK_ROWS], unused[TASK_ROWS];
    const int64_t count = lanes_of_expert(op, worker->pass.tokens, run.base / op->expert_size, lanes), width = op->down.width;
    project_run(&op->gate, run, rows, lanes, count, gates);
    project_run(&op->up, run, rows + TASK_ROWS, lanes, count, ups);
    gather_scales(&op->down, run, TASK_ROWS, scales, unused);
    for (int64_t t = 0; t < count; t++) {
        activate(op, &lanes[t], gates[t], ups[t], scales, TASK_ROWS);
        round_firing(gates[t], op->down.bits, &fired[t]);
    }
    int32_t *sums = (int32_t *)worker->scratch;
    add_run(&op->down, rows + 2 * TASK_ROWS, fired, count, sums);
    for (int64_t t = 0; t < count; t++) {
        typedef VECTOR(double, 16) Doubles;
        double *totals = op->totals + (worker->index * DECODE_TOKENS + lanes[t].token) * width;
        for (int64_t i = 0; i < width; i += 16) {
            const Floats part = CONVERT(2 * *(Ints *)(sums + t * width + i) - fired[t].twice_offset, Floats) * (fired[t].scale / 2);
            *(Doubles *)(totals + i) += CONVERT(part, Doubles);
        }
    }
    count_neurons(op, worker, run, count);
}

static int64_t collect_tasks(const void *operation, const Pass *pass) {
    return pass->tokens * BLOCKS(((const Neurons *)operation)->down.width, COLLECT_COLUMNS);
}

static void collect(const void *operation, Worker *worker, int64_t task) {
    typedef VECTOR(double, BYTES) Doubles;
    const Neurons *op = operation;
    const int64_t width = op->down.width, blocks = BLOCKS(width, COLLECT_COLUMNS);
    const int64_t token = task / blocks, first = task % blocks * COLLECT_COLUMNS;
    for (int64_t column = first; column < MIN(first + COLLECT_COLUMNS, width); column += BYTES) {
        Doubles sums = 0;
        for (int64_t thread = 0; thread < worker->pass.threads; thread++) {
            Doubles *totals = (Doubles *)(op->totals + (thread * DECODE_TOKENS + token) * width + column);
            sums += *totals;
            *totals = 0;
        }
        float *target = op->target + token * width + column;
        UNROLL for (int i = 0; i < BYTES; i++) target[i] = sums[(i / 8 % 2 * 2 + i % 2) * LANES + i / 16 * 4 + i % 8 / 2];
    }
}
