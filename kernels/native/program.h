// What Python hands to the kernels. chatcore_kernels/cpu/library.py mirrors these structs.
#pragma once

#include <cstdint>

namespace chatcore {

constexpr int kBlockTokens = 32;
constexpr int kMaxHeadDim = 256;
// Query heads, over all its tokens, that one work item may bring to one KV head.
constexpr int kMaxItemRows = 96;
// Activations and matrices are padded with zeros to this many columns, so no tile has an edge.
constexpr int kWidthMultiple = 64;

enum WeightType : int32_t { kFloat32, kBFloat16, kInt8 };

enum OperationKind : int32_t { kEmbed, kProject, kProjectGated, kProjectAdd, kAttend, kKeepSampled };

struct Operation {
    OperationKind kind;
    int32_t sampled_only;  // The input holds the step's sampled rows, not all of them.
    int32_t input_width;   // Widths are those before padding.
    int32_t output_width;
    int32_t layer;
    int32_t rotates;
    int32_t skips_unsampled;  // For kAttend, where only the sampled rows of its output are read
    float* input;
    float* output;
    const void* matrix;
    const float* bias;
    const float* norm;  // RMSNorm weights of the input or, for kAttend, of each query head.
    const float* key_norm;
};

struct Model {
    WeightType weights;
    int32_t num_layers;
    int32_t num_heads;
    int32_t num_kv_heads;
    int32_t head_dim;
    float norm_epsilon;
    const float* rope_frequencies;  // [head_dim / 2]
    void* kv;                       // [block][layer][KV head][values, keys, scales if in fixed point]
    float* rotations;               // Scratch: [row][cosines, sines]
    void* slabs;                    // Scratch: one product's input, repacked
};

// Some queries against some blocks. A query sees the keys up to its own position.
struct WorkItem {
    int32_t first_query;
    int32_t num_queries;
    int32_t first_block;
    int32_t num_blocks;
    int32_t start_position;
};

struct Step {
    int32_t num_rows;
    int32_t num_sampled;
    int32_t num_items;
    const int32_t* tokens;     // [row]
    const int32_t* positions;  // [row]
    const int32_t* slots;      // [row] block * kBlockTokens + offset
    const int32_t* sampled_rows;
    const WorkItem* items;
    const int32_t* blocks;
    const int32_t* query_rows;      // [query]
    const int32_t* previous_query;  // [query] the same row's query in an earlier item, or -1
    const int32_t* last_query;      // [row]
    float* partials;                // Scratch: [query][head][weighted values, maximum, sum]
};

// A checkpoint's matrix, [output][input], and where its panels go.
struct Packing {
    WeightType weights;
    WeightType source_type;  // kFloat32 or kBFloat16
    int32_t num_inputs;
    int32_t num_columns;
    const int32_t* source_rows;  // [column], or -1 for padding
    const void* source;
    void* panels;
};

class ThreadPool;

struct InstructionSet {
    int32_t lanes;
    int64_t (*panel_bytes)(WeightType, int32_t num_inputs);
    void (*pack)(ThreadPool&, const Packing&);
    int64_t (*exercise)(int32_t turns);
    uint32_t (*read)(const void* memory, int64_t num_bytes);
    void (*run)(ThreadPool&, const Model&, const Operation*, int32_t count, const Step&);
};

}  // namespace chatcore
