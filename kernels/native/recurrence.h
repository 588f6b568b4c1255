// Short convolutions and gated delta rules, whose past is a state of fixed size.
//
// A task works on a copy of its part of the state, and stores that after the segment's kept rows. So
// a draft's rows leave no trace, and a refused one needs no undoing.
#pragma once

#include "thread_pool.h"
#include "tile.h"

namespace chatcore {
namespace {

// One sequence's floats, which are one array across its blocks.
class State {
public:
    State(const Model& model, const Step& step, const Segment& segment)
        : pool_(static_cast<float*>(model.kv)),
          blocks_(step.state_blocks + segment.first_block),
          block_floats_(model.block_bytes / sizeof(float)) {}

    void read(int offset, float* target, int count) const {
        for_each_run(offset, count, [&](float* run, int done, size_t bytes) { __builtin_memcpy(target + done, run, bytes); });
    }

    void write(int offset, const float* source, int count) const {
        for_each_run(offset, count, [&](float* run, int done, size_t bytes) { __builtin_memcpy(run, source + done, bytes); });
    }

private:
    template <class Function>
    void for_each_run(int offset, int count, const Function& function) const {
        for (int done = 0, length; done < count; done += length) {
            const int start = (offset + done) % block_floats_;
            length = lesser(count - done, block_floats_ - start);
            function(pool_ + size_t(blocks_[(offset + done) / block_floats_]) * block_floats_ + start, done, length * sizeof(float));
        }
    }

    float* const pool_;
    const int32_t* const blocks_;
    const int block_floats_;
};

inline void clear_padding(const Operation& operation, const Step& step) {
    const int width = operation.output_width;
    for (int row = 0; row < step.num_rows; ++row)
        __builtin_memset(operation.output + size_t(row) * padded(width) + width, 0, (padded(width) - width) * sizeof(float));
}

inline void convolve(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    constexpr int kTaskColumns = 256;
    const int width = operation.input_width, num_parts = divide_up(width, kTaskColumns), num_earlier = operation.num_taps - 1;
    clear_padding(operation, step);
    pool.for_each(step.num_segments * num_parts, [&](int task) {
        const Segment& segment = step.segments[task / num_parts];
        const State state(model, step, segment);
        const int first = task % num_parts * kTaskColumns, count = lesser(kTaskColumns, width - first);
        float earlier[kMaxTaps - 1][kTaskColumns];
        const auto input = [&](int row) -> const float* {
            return row < 0 ? earlier[row + num_earlier] : operation.input + size_t(segment.first_row + row) * padded(width) + first;
        };
        for (int index = 0; index < num_earlier; ++index) state.read(operation.offset + index * width + first, earlier[index], count);
        for (int row = 0; row < segment.num_rows; ++row) {
            float* __restrict output = operation.output + size_t(segment.first_row + row) * padded(width) + first;
            __builtin_memcpy(output, operation.bias + first, count * sizeof(float));
            for (int tap = 0; tap <= num_earlier; ++tap) {
                const float *given = input(row - num_earlier + tap), *weights = operation.coefficients + tap * width + first;
                for (int column = 0; column < count; ++column) output[column] += given[column] * weights[column];
            }
        }
        for (int index = 0; index < num_earlier; ++index)
            state.write(operation.offset + index * width + first, input(segment.num_kept - num_earlier + index), count);
    });
}

// One value head of one segment. Its memory is stored as [strip][key_dim][kStripColumns]: the columns
// are independent, so a strip stays in the L1 cache while all the rows pass.
class DeltaHead {
    static constexpr int kStripColumns = 32;
    static constexpr int kVectors = kStripColumns / kLanes;
    static constexpr float kLengthEpsilon = 1e-6f;

public:
    DeltaHead(const Model& model, const Operation& operation, const Step& step, int task)
        : model_(model),
          operation_(operation),
          segment_(step.segments[task / operation.num_value_heads]),
          state_(model, step, segment_),
          head_(task % operation.num_value_heads),
          key_dim_(operation.key_dim),
          value_dim_(operation.output_width / operation.num_value_heads) {}

    void run() {
        const int num_strips = divide_up(value_dim_, kStripColumns), strip_floats = key_dim_ * kStripColumns;
        for (int strip = 0; strip < num_strips; ++strip) {
            const int offset = operation_.offset + (head_ * num_strips + strip) * strip_floats;
            state_.read(offset, memory_, strip_floats);
            for (int row = 0; row < segment_.num_rows; ++row) {
                advance(segment_.first_row + row, strip * kStripColumns);
                if (row + 1 == segment_.num_kept) state_.write(offset, memory_, strip_floats);
            }
        }
        for (int row = 0; row < segment_.num_rows; ++row) {
            float* head = output(segment_.first_row + row);
            const float scale = inverse_rms(head, value_dim_, model_.norm_epsilon);
            for (int index = 0; index < value_dim_; ++index) head[index] *= scale * operation_.norm[index];
        }
    }

private:
    float* output(int row) const { return operation_.output + size_t(row) * padded(operation_.output_width) + head_ * value_dim_; }

    void advance(int row, int first_column) {
        const int num_heads = operation_.num_value_heads, keys_width = operation_.num_key_heads * key_dim_;
        const float* input = operation_.input + size_t(row) * padded(operation_.input_width);
        const float *query = input + head_ / (num_heads / operation_.num_key_heads) * key_dim_, *key = query + keys_width;
        const float query_scale = 1.0f / __builtin_sqrtf((sum_of_squares(query, key_dim_) + kLengthEpsilon) * key_dim_);
        const float key_scale = 1.0f / __builtin_sqrtf(sum_of_squares(key, key_dim_) + kLengthEpsilon);
        const float* gates = operation_.gates + size_t(row) * padded(2 * num_heads);
        const float writing = 1.0f / (1.0f + __builtin_expf(-gates[head_]));
        const float logit = gates[num_heads + head_] + operation_.coefficients[head_];
        const float softplus = logit > 20.0f ? logit : __builtin_log1pf(__builtin_expf(logit));
        // A smaller share would make the memory denormal, which is slow.
        const float kept = __builtin_expf(greater(-40.0f, -operation_.coefficients[num_heads + head_] * softplus));

        const size_t bytes = lesser(kStripColumns, value_dim_ - first_column) * sizeof(float);
        Floats changes[kVectors] = {}, recalled[kVectors] = {}, answers[kVectors] = {};
        __builtin_memcpy(changes, input + 2 * keys_width + head_ * value_dim_ + first_column, bytes);
        for (int index = 0; index < key_dim_; ++index)
            UNROLLED for (int vector = 0; vector < kVectors; ++vector)
                recalled[vector] += load(memory_ + index * kStripColumns + vector * kLanes) * key[index];
        UNROLLED for (int vector = 0; vector < kVectors; ++vector)
            changes[vector] = (changes[vector] - recalled[vector] * (kept * key_scale)) * (writing * key_scale);
        for (int index = 0; index < key_dim_; ++index)
            UNROLLED for (int vector = 0; vector < kVectors; ++vector) {
                float* place = memory_ + index * kStripColumns + vector * kLanes;
                const Floats updated = load(place) * kept + changes[vector] * key[index];
                store(place, updated);
                answers[vector] += updated * query[index];
            }
        UNROLLED for (int vector = 0; vector < kVectors; ++vector) answers[vector] *= query_scale;
        __builtin_memcpy(output(row) + first_column, answers, bytes);
    }

    const Model& model_;
    const Operation& operation_;
    const Segment& segment_;
    const State state_;
    const int head_;
    const int key_dim_;
    const int value_dim_;
    alignas(kCacheLine) float memory_[kMaxHeadDim * kStripColumns];
};

inline void apply_delta_rule(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    clear_padding(operation, step);
    pool.for_each(step.num_segments * operation.num_value_heads, [&](int task) { DeltaHead(model, operation, step, task).run(); });
}

}  // namespace
}  // namespace chatcore
