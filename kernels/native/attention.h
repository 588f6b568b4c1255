// Paged attention: each work item is a tiled product over blocks in place.
//
// Each chunk of keys has a softmax of its own. Chunks are added in doubles, scaled only by powers of
// two, which is all but exact. So where items begin at whole chunks, a row's result does not depend
// on how its keys were divided among items.
#pragma once

#include "kv_cache.h"

namespace chatcore {
namespace {

constexpr int kChunkTokens = kChunkBlocks * kBlockTokens;
constexpr int kBlockVectors = kBlockTokens / kLanes;
constexpr int kPaddedRows = round_up(kTileRows, kLanes);
static_assert(kChunkTokens <= kMaxValuesInSum);
// Finite, so that a row that has seen no key yet never computes infinity minus infinity.
constexpr float kLowestScore = -1e30f;

// The softmax of one row's head over some keys, before its division. All is times 2^exponent.
struct Partial {
    double exponent;
    double sum;
    double unused[kPartialHeader - 2];

    double* values() { return reinterpret_cast<double*>(this + 1); }
};

inline Partial& partial_of(const Model& model, const Step& step, int query, int head) {
    const size_t size = kPartialHeader + round_up(model.head_dim, kSlabDepth);
    return *reinterpret_cast<Partial*>(step.partials + (size_t(query) * model.num_heads + head) * size);
}

// 2^exponent, for a whole exponent up to 0. Far below that it is 0, since denormals are slow.
ALWAYS_INLINE double exact_power_of_two(double exponent) {
    const uint64_t bits = exponent > -200 ? uint64_t(1023 + int(exponent)) << 52 : 0;
    return load<double>(&bits);
}

inline bool is_wanted(const Operation& operation, const Step& step, int row) {
    bool is_wanted = !operation.skips_unsampled;
    for (int index = 0; !is_wanted && index < step.num_sampled; ++index) is_wanted = step.sampled_rows[index] == row;
    return is_wanted;
}

// One work item at one KV head. Its rows are the query heads that share that KV head, query by
// query. Scores are in base 2.
template <class F>
class ItemAttention {
    using Slab = typename F::Slab;
    using Stored = typename F::Stored;

public:
    ItemAttention(const Model& model, const Operation& operation, const Step& step, int task)
        : model_(model),
          step_(step),
          item_(step.items[task % step.num_items]),
          next_task_(lesser(task + 1, model.num_kv_heads * step.num_items - 1)),
          cache_(model, operation, step),
          blocks_(step.blocks + item_.first_block),
          kv_head_(task / step.num_items),
          group_size_(model.num_heads / model.num_kv_heads),
          head_dim_(model.head_dim),
          stride_(round_up(model.head_dim, kSlabDepth)),
          tiles_(item_.num_queries * group_size_),
          lookahead_stride_(divide_up(kLookaheadStride<F>, tiles_.count)) {
        for (int tile = 0; tile < tiles_.count; ++tile)
            for (int row = 0; row < tiles_.height(tile); ++row) load_query(operation, tile, row);
    }

    void run() {
        int num_keys = 0;
        for (int row = 0; row < tiles_.num_rows; ++row) num_keys = greater(num_keys, num_visible_[row]);
        for (int block = 0; block * kBlockTokens < num_keys; block += kChunkBlocks) {
            choose_upcoming(block);
            if constexpr (F::kIsFixed) gather_value_scales(block, lesser(num_keys - block * kBlockTokens, kChunkTokens));
            for (int tile = 0; tile < tiles_.count; ++tile)
                with_constant_rows(tiles_.height(tile), [&](auto rows) {
                    attend<decltype(rows)::value>(tiles_.start(tile), block);
                });
        }
    }

private:
    int query_of(int row) const { return item_.first_query + row / group_size_; }
    int head_of(int row) const { return kv_head_ * group_size_ + row % group_size_; }

    void load_query(const Operation& operation, int tile, int row_in_tile) {
        const int start = tiles_.start(tile), height = tiles_.height(tile), row = start + row_in_tile;
        const int step_row = step_.query_rows[query_of(row)];
        const float* query = operation.input + size_t(step_row) * padded(operation.input_width) + head_of(row) * head_dim_;
        float scale = model_.score_gain * kLog2E / __builtin_sqrtf(head_dim_);
        query_scales_[row] = 1.0f;
        if constexpr (F::kIsFixed) {
            const float step = slab_scale(sum_of_squares(query, head_dim_));
            query_scales_[row] = scale * step;
            scale = 1.0f / step;
        }
        Slab* slabs = queries_ + start * stride_;
        int index = 0;
        for (; index + kLanes <= head_dim_; index += kLanes)
            store(slabs + slab_offset(height, row_in_tile, index), load(query + index) * scale);
        for (; index < head_dim_; ++index)
            store(slabs + slab_offset(height, row_in_tile, index), query[index] * scale);
        Partial& partial = *(partials_[row] = &partial_of(model_, step_, query_of(row), head_of(row)));
        partial.exponent = kLowestScore;
        partial.sum = 0;
        __builtin_memset(partial.values(), 0, stride_ * sizeof(double));
        const int num_before = is_wanted(operation, step_, step_row) ? step_.positions[step_row] + 1 : 0;
        num_visible_[row] = lesser(num_before - item_.start_position, item_.num_blocks * kBlockTokens);
        first_visible_[row] = num_before - model_.window - item_.start_position;
    }

    template <int Rows>
    void attend(int first_row, int first_block) {
        const int skipped = first_block * kBlockTokens;
        int num_keys = 0;
        for (int row = 0; row < Rows; ++row) num_keys = greater(num_keys, num_visible_[first_row + row] - skipped);
        if (num_keys == 0) return;
        num_keys = lesser(num_keys, kChunkTokens);
        const int num_blocks = divide_up(num_keys, kBlockTokens);
        score<Rows>(first_row, first_block, num_blocks);
        find_maxima(Rows, first_row, skipped, num_blocks);
        soften(Rows, first_row, num_blocks);
        weigh_values<Rows>(first_row, first_block, num_keys);
    }

    template <int Rows>
    __attribute__((noinline)) void score(int first_row, int first_block, int num_blocks) {
        const int head_dim = head_dim_;
        const Slab* queries = queries_ + first_row * stride_;
        for (int block = 0; block < num_blocks; ++block) {
            const Stored* keys = cache_.keys(blocks_[first_block + block], kv_head_);
            const float* key_scales = cache_.key_scales(blocks_[first_block + block], kv_head_);
            const Stored* following = block + 1 < num_blocks ? cache_.keys(blocks_[first_block + block + 1], kv_head_)
                                                             : cache_.values(blocks_[first_block], kv_head_);
            for (int key = 0; key < kBlockTokens; key += kPanelColumns) {
                const Stored* next_run = key + kPanelColumns < kBlockTokens ? keys + (key + kPanelColumns) * F::kPerWord : following;
                auto lookahead = look_ahead(block, next_run, kBlockTokens);
                Tile<F, Rows> tile;
                for (int depth = 0; depth < head_dim; depth += kSlabDepth)
                    tile.accumulate(queries + depth * Rows, keys + depth * kBlockTokens + key * F::kPerWord,
                                    kBlockTokens * F::kPerWord, 0, lesser(kSlabDepth, head_dim - depth) & ~1, lookahead);
                upcoming_[block] = lookahead.later.address;
                float* scores = scores_ + block * Rows * kSlabDepth + key;
                UNROLLED for (int row = 0; row < Rows; ++row)
                    UNROLLED for (int vector = 0; vector < 2; ++vector) {
                        Floats sum = to_floats(tile.sums[row][vector]);
                        if constexpr (F::kIsFixed) sum *= load(key_scales + key + vector * kLanes);
                        store(scores + row * kSlabDepth + vector * kLanes, sum);
                    }
            }
        }
    }

    // Those past the last key may be NaN.
    void gather_value_scales(int first_block, int num_keys) {
        const int num_blocks = divide_up(num_keys, kBlockTokens);
        for (int index = 0, block = first_block; index < num_blocks; ++index, ++block)
            __builtin_memcpy(value_scales_ + index * kBlockTokens, cache_.value_scales(blocks_[block], kv_head_), kBlockTokens * sizeof(float));
        for (int key = num_keys; key < num_blocks * kBlockTokens; ++key) value_scales_[key] = 0;
    }

    // Also hides the keys that a row may not see.
    __attribute__((noinline)) void find_maxima(int height, int first_row, int skipped, int num_blocks) {
        const int block_stride = height * kSlabDepth, end = num_blocks * block_stride;
        for (int row = 0; row < height; ++row) {
            for (int key = greater(0, num_visible_[first_row + row] - skipped); key < num_blocks * kBlockTokens; ++key)
                scores_[slab_offset(height, row, key)] = -__builtin_inff();
            for (int key = lesser(first_visible_[first_row + row] - skipped, num_blocks * kBlockTokens); key > 0; --key)
                scores_[slab_offset(height, row, key - 1)] = -__builtin_inff();
            Floats maxima[kBlockVectors];
            UNROLLED for (int vector = 0; vector < kBlockVectors; ++vector) maxima[vector] = broadcast(-__builtin_inff());
            for (int offset = row * kSlabDepth; offset < end; offset += block_stride)
                UNROLLED for (int vector = 0; vector < kBlockVectors; ++vector)
                    maxima[vector] = greater(maxima[vector], load(scores_ + offset + vector * kLanes));
            UNROLLED for (int vector = 1; vector < kBlockVectors; ++vector) maxima[0] = greater(maxima[0], maxima[vector]);
            const float greatest = maximum_of_lanes(maxima[0]);
            maxima_[row] = greater(kLowestScore, greatest);
            const float score = greatest > kLowestScore ? greatest * query_scales_[first_row + row] : kLowestScore;
            const float whole = __builtin_floorf(score);
            Partial& partial = *partials_[first_row + row];
            const double exponent = greater<double>(partial.exponent, whole);
            fractions_[row] = score - whole;
            weights_[row] = exact_power_of_two(whole - exponent);
            corrections_[row] = exact_power_of_two(partial.exponent - exponent);
            partial.exponent = exponent;
        }
        for (int row = 0; row < height; row += kLanes) store(fractions_ + row, power_of_two(load(fractions_ + row)));
        for (int row = height; row < kPaddedRows; ++row) fractions_[row] = 0;
    }

    // Turns scores into probabilities, relative to each row's greatest score in the chunk.
    __attribute__((noinline)) void soften(int height, int first_row, int num_blocks) {
        const int block_stride = height * kSlabDepth, end = num_blocks * block_stride;
        for (int row = 0; row < height; ++row) {
            const Floats maximum = broadcast(maxima_[row]);
            const float scale = query_scales_[first_row + row];
            Floats sum{};
            Floats squares = broadcast(kLeastSquares);
            const float* value_scales = value_scales_;
            for (int offset = row * kSlabDepth; offset < end; offset += block_stride, value_scales += kBlockTokens) {
                Floats powers[kBlockVectors];
                // The difference first, so that the greatest score gives exactly 0, however large it is.
                UNROLLED for (int vector = 0; vector < kBlockVectors; ++vector)
                    powers[vector] = load(scores_ + offset + vector * kLanes) - maximum;
                if constexpr (F::kIsFixed) rough_powers_of_two(powers, scale);
                UNROLLED for (int vector = 0; vector < kBlockVectors; ++vector) {
                    if constexpr (F::kIsFixed) {
                        const Floats weights = powers[vector] * load(value_scales + vector * kLanes);
                        squares = multiply_add(weights, weights, squares);
                        store(scores_ + offset + vector * kLanes, weights);
                    } else {
                        powers[vector] = power_of_two(powers[vector]);
                        store(probabilities_ + offset + vector * kLanes, powers[vector]);
                    }
                    sum += powers[vector];
                }
            }
            Partial& partial = *partials_[first_row + row];
            partial.sum = partial.sum * corrections_[row] + double(sum_of_lanes(sum) * fractions_[row]) * weights_[row];
            squares_[row] = squares;
        }
        if constexpr (F::kIsFixed) round_probabilities(height, num_blocks);
    }

    ALWAYS_INLINE void round_probabilities(int height, int num_blocks) {
        // For all rows in vectors, since each root and division takes as long as a block's powers.
        float factors[kPaddedRows];
        for (int row = 0; row < height; ++row) probability_scales_[row] = sum_of_lanes(squares_[row]);
        for (int row = 0; row < kPaddedRows; ++row) factors[row] = 1.0f / (probability_scales_[row] = slab_scale(probability_scales_[row]));
        for (int row = 0; row < height; ++row) {
            const float factor = factors[row];
            for (int offset = row * kSlabDepth; offset < num_blocks * height * kSlabDepth; offset += height * kSlabDepth)
                UNROLLED for (int key = offset; key < offset + kSlabDepth; key += 2 * kLanes)
                    store(probabilities_ + key, load(scores_ + key) * factor, load(scores_ + key + kLanes) * factor);
        }
    }

    template <int Rows>
    __attribute__((noinline)) void weigh_values(int first_row, int first_block, int num_keys) {
        const int head_dim = head_dim_;
        for (int column = 0; column < head_dim; column += kPanelColumns) {
            Tile<F, Rows> tile;
            for (int key = 0, block = first_block; key < num_keys; key += kBlockTokens, ++block) {
                const Stored* next_run = key + kBlockTokens < num_keys
                                             ? cache_.values(blocks_[block + 1], kv_head_)
                                             : cache_.values(blocks_[first_block], kv_head_) + kPanelColumns * F::kPerWord;
                auto lookahead = look_ahead(key / kBlockTokens, next_run + column * F::kPerWord, head_dim);
                tile.accumulate(probabilities_ + key * Rows, cache_.values(blocks_[block], kv_head_) + column * F::kPerWord,
                                head_dim * F::kPerWord, 0, lesser(kBlockTokens, num_keys - key), lookahead);
                upcoming_[key / kBlockTokens] = lookahead.later.address;
            }
            float sums[Rows][kPanelColumns];
            UNROLLED for (int row = 0; row < Rows; ++row)
                UNROLLED for (int vector = 0; vector < 2; ++vector)
                    store(sums[row] + vector * kLanes,
                          to_floats(tile.sums[row][vector]) * (F::kIsFixed ? probability_scales_[row] * fractions_[row] : fractions_[row]));
            for (int row = 0; row < Rows; ++row) {
                using Doubles = double __attribute__((vector_size(4 * kLanes)));
                using FewFloats = float __attribute__((vector_size(2 * kLanes)));
                double* values = partials_[first_row + row]->values() + column;
                UNROLLED for (int index = 0; index < kPanelColumns; index += kLanes / 2) {
                    const Doubles added = __builtin_convertvector(load<FewFloats>(sums[row] + index), Doubles) * weights_[row];
                    const Doubles total = load<Doubles>(values + index) * corrections_[row] + added;
                    __builtin_memcpy(values + index, &total, sizeof total);
                }
            }
        }
    }

    ALWAYS_INLINE NearLookahead<F, Lookahead> look_ahead(int block_in_chunk, const Stored* next_run, int num_columns) const {
        return {{upcoming_[block_in_chunk], lookahead_stride_},
                reinterpret_cast<uintptr_t>(next_run),
                num_columns * F::kPerWord * sizeof(Stored)};
    }

    // Blocks are scattered, so the processor cannot guess the next. They are fetched evenly over all
    // the tiles of the chunk before, which after an item's last chunk is the next task's first.
    void choose_upcoming(int first_block) {
        const bool is_last = first_block + kChunkBlocks >= item_.num_blocks;
        const WorkItem& item = is_last ? step_.items[next_task_ % step_.num_items] : item_;
        const int first = is_last ? 0 : first_block + kChunkBlocks, head = is_last ? next_task_ / step_.num_items : kv_head_;
        for (int index = 0; index < kChunkBlocks; ++index) {
            const int block = step_.blocks[item.first_block + lesser(first + index, item.num_blocks - 1)];
            upcoming_[index] = reinterpret_cast<uintptr_t>(cache_.values(block, head));
            if constexpr (F::kIsFixed)
                UNROLLED for (int scale = 0; scale < 2 * kBlockTokens; scale += kCacheLine / sizeof(float))
                    __builtin_prefetch(cache_.key_scales(block, head) + scale, 0, 2);
        }
    }

    const Model& model_;
    const Step& step_;
    const WorkItem& item_;
    const int next_task_;
    const KvLayer<F> cache_;
    const int32_t* const blocks_;
    const int kv_head_;
    const int group_size_;
    const int head_dim_;
    const int stride_;
    const RowTiles tiles_;
    const size_t lookahead_stride_;
    uintptr_t upcoming_[kChunkBlocks];  // How far each block of the next chunk has been requested
    int num_visible_[kMaxItemRows];
    int first_visible_[kMaxItemRows];  // The keys before it are outside the row's window.
    Partial* partials_[kMaxItemRows];
    // A row's chunk counts 2^(its maximum): a power of two in `weights_`, and the rest in `fractions_`.
    float maxima_[kTileRows];
    float fractions_[kPaddedRows] = {};
    double weights_[kTileRows];
    double corrections_[kTileRows];  // These scale a partial whose exponent the chunk has raised.
    float query_scales_[kMaxItemRows];  // What a row's scores and maximum are still to be multiplied by
    // In fixed point. A probability is multiplied by its value's scale before it is rounded.
    float probability_scales_[kPaddedRows] = {};
    Floats squares_[kTileRows];
    alignas(kCacheLine) float value_scales_[kChunkTokens];
    alignas(kCacheLine) float scores_[kTileRows * kChunkTokens];
    alignas(kCacheLine) Slab probabilities_[kTileRows * kChunkTokens];
    alignas(kCacheLine) Slab queries_[kMaxItemRows * kMaxHeadDim];
};

// Joins a row's partial results into the softmax over all its keys.
inline void merge_partials(const Model& model, const Operation& operation, const Step& step, int row) {
    const int head_dim = model.head_dim, width = padded(operation.output_width);
    float* output = operation.output + size_t(row) * width;
    __builtin_memset(output, 0, width * sizeof(float));
    for (int head = 0; head < model.num_heads; ++head, output += head_dim) {
        double exponent = kLowestScore, sum = 0, values[kMaxHeadDim];
        for (int index = 0; index < head_dim; ++index) values[index] = 0;
        for (int query = step.last_query[row]; query >= 0; query = step.previous_query[query])
            exponent = greater(exponent, partial_of(model, step, query, head).exponent);
        for (int query = step.last_query[row]; query >= 0; query = step.previous_query[query]) {
            Partial& partial = partial_of(model, step, query, head);
            const double weight = exact_power_of_two(partial.exponent - exponent);
            sum += weight * partial.sum;
            for (int index = 0; index < head_dim; ++index) values[index] += weight * partial.values()[index];
        }
        const double scale = 1 / sum;
        for (int index = 0; index < head_dim; ++index) output[index] = float(values[index] * scale);
    }
}

template <class F>
void attend(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    write_kv<F>(pool, model, operation, step);
    pool.for_each(model.num_kv_heads * step.num_items, [&](int task) {
        ItemAttention<F>(model, operation, step, task).run();
    });
    pool.for_each(step.num_rows, [&](int row) {
        if (is_wanted(operation, step, row)) merge_partials(model, operation, step, row);
    });
}

}  // namespace
}  // namespace chatcore
