// The layout of a KV block, and the fused head norm, RoPE and write that fills it.
#pragma once

#include "hadamard.h"
#include "thread_pool.h"
#include "tile.h"

namespace chatcore {
namespace {

// A column of this many values then has at most kStoredLength.
constexpr int kMaxValuesInSum = 256;
constexpr float kGreatestValue = kStoredLength / 16;

// One layer of the pool. Keys and values are each stored as a tile's right side: keys are summed
// over the head's dimension, and values over tokens. Values come first because a tile reads whole
// panels: past a narrow head's last value it finds keys, not the end of the pool. In fixed
// point, a scale for each token's key and one for its value follow.
template <class F>
class KvLayer {
    using Stored = typename F::Stored;

public:
    KvLayer(const Model& model, const Operation& operation, const Step& step)
        : head_dim_(model.head_dim),
          part_size_(size_t(kBlockTokens) * model.head_dim),
          head_size_(2 * part_size_ + (F::kIsFixed ? 2 * kBlockTokens * sizeof(float) / sizeof(Stored) : 0)),
          block_size_(model.block_bytes / sizeof(Stored)),
          base_(static_cast<Stored*>(model.kv) + head_size_ * model.num_kv_heads * (operation.layer % model.layers_per_block)),
          ring_(operation.in_ring ? step.state_blocks + operation.layer / model.layers_per_block : nullptr) {}

    Stored* values(int block, int head) const { return base_ + (ring_ ? ring_[block] : block) * block_size_ + head * head_size_; }
    Stored* keys(int block, int head) const { return values(block, head) + part_size_; }
    float* key_scales(int block, int head) const { return reinterpret_cast<float*>(keys(block, head) + part_size_); }
    float* value_scales(int block, int head) const { return key_scales(block, head) + kBlockTokens; }

    void write(int slot, int head, const float* key, const float* value) const {
        constexpr int kPerWord = F::kPerWord;
        const int block = slot / kBlockTokens, token = slot % kBlockTokens;
        Stored* key_column = keys(block, head) + token * kPerWord;
        Stored* value_row = values(block, head) + token / kPerWord * head_dim_ * kPerWord + token % kPerWord;
        float key_factor = 1.0f, value_factor = 1.0f;
        if constexpr (F::kIsFixed) {
            key_factor /= key_scales(block, head)[token] =
                F::kHasByteKv ? greatest_magnitude(key, head_dim_) / 127.0f : slab_scale(sum_of_squares(key, head_dim_));
            value_factor /= value_scales(block, head)[token] = greatest_magnitude(value, head_dim_) / (F::kHasByteKv ? 127.0f : kGreatestValue);
        }
        const int head_dim = head_dim_;
        Stored rounded_key[kMaxHeadDim], rounded_value[kMaxHeadDim];
        for (int index = 0; index < head_dim; ++index) {
            store(rounded_key + index, key[index] * key_factor);
            store(rounded_value + index, value[index] * value_factor);
        }
        for (int index = 0; index < head_dim; index += kPerWord)
            __builtin_memcpy(key_column + index * kBlockTokens, rounded_key + index, kPerWord * sizeof(Stored));
        for (int index = 0; index < head_dim; ++index) value_row[index * kPerWord] = rounded_value[index];
    }

private:
    const int head_dim_;
    const size_t part_size_;
    const size_t head_size_;
    const size_t block_size_;
    Stored* const base_;
    const int32_t* const ring_;
};

inline void compute_rotations(ThreadPool& pool, const Model& model, const Step& step) {
    const int half = model.num_frequencies;
    pool.for_each(step.num_rows, [&](int row) {
        float* rotation = model.rotations + size_t(row) * model.head_dim;
        const float* frequencies = model.rope_frequencies + (step.long_rows && step.long_rows[row] ? half : 0);
        for (int index = 0; index < half; ++index) {
            const float angle = float(step.positions[row]) * frequencies[index];
            rotation[index] = __builtin_cosf(angle) * model.rope_scale;
            rotation[half + index] = __builtin_sinf(angle) * model.rope_scale;
        }
    });
}

inline void normalise_head(float* head, const float* weights, const Model& model) {
    const float scale = inverse_rms(head, model.head_dim, model.norm_epsilon);
    for (int index = 0; index < model.head_dim; ++index) head[index] = head[index] * scale * (weights ? weights[index] : 1.0f);
}

inline void rotate_head(float* __restrict head, const float* __restrict rotation, int half) {
    for (int index = 0; index < half; ++index) {
        const float first = head[index], second = head[half + index];
        head[index] = first * rotation[index] - second * rotation[half + index];
        head[half + index] = second * rotation[index] + first * rotation[half + index];
    }
}

// Finishes the queries in place, and stores the keys and values if the rows have any.
template <class F>
void write_kv(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    const KvLayer<F> cache(model, operation, step);
    const int head_dim = model.head_dim, group_size = model.num_heads / model.num_kv_heads;
    // Threads split the heads, since neighbouring tokens' keys share cache lines.
    pool.for_each(model.num_kv_heads * step.num_rows, [&](int task) {
        const int kv_head = task / step.num_rows, row = task % step.num_rows;
        const auto finish = [&](float* head, const float* norm) {
            if (norm) normalise_head(head, norm, model);
            if (operation.rotates) rotate_head(head, model.rotations + size_t(row) * head_dim, model.num_frequencies);
            // Keys have a few large channels, beside which 8 bits would lose the others.
            if constexpr (F::kHasByteKv) hadamard(head, head_dim);
        };
        float* heads = operation.input + size_t(row) * padded(operation.input_width);
        for (int head = kv_head * group_size; head < (kv_head + 1) * group_size; ++head)
            finish(heads + head * head_dim, operation.norm);
        if (operation.input_width == operation.output_width) return;
        float *key = heads + (model.num_heads + kv_head) * head_dim, *value = key + model.num_kv_heads * head_dim;
        finish(key, operation.key_norm);
        if (model.normalises_values) normalise_head(value, nullptr, model);
        cache.write(step.slots[row], kv_head, key, value);
    });
}

}  // namespace
}  // namespace chatcore
