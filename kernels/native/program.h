// What Python hands to the kernels. chatcore_kernels/cpu/library.py mirrors these structs.
#pragma once

#include <cstdint>

namespace chatcore {

constexpr int kBlockTokens = 32;
constexpr int kMaxHeadDim = 512;
constexpr int kMaxTaps = 8;
// Query heads, over all its tokens, that one work item may bring to one KV head.
constexpr int kMaxItemRows = 96;
// All of an item's rows pass over this many blocks while those are in the cache.
constexpr int kChunkBlocks = 8;
// A partial result's values follow this many doubles, which fill a cache line.
constexpr int kPartialHeader = 8;
// Activations and matrices are padded with zeros to this many columns, so no tile has an edge.
constexpr int kWidthMultiple = 64;

enum NumberType : int32_t { kFloat32, kBFloat16, kInt16, kInt8, kInt4, kGguf };

// These have ggml's numbers.
enum GgufType : int32_t { kQ4_0 = 2, kQ8_0 = 8, kQ4_K = 12, kQ6_K = 14 };

struct GgufPanel {
    GgufType type;
    int32_t first_word;  // A word has four bytes for each of the panel's columns.
};

enum Activation : int32_t { kSilu, kGelu, kSigmoid, kIdentity };

// chatcore_kernels/contract.py says what each one computes.
enum OperationKind : int32_t {
    kEmbed, kProject, kProjectGated, kProjectAdd, kAttend, kKeepSampled,
    kConvolve, kDeltaRule, kAddNormalised, kGate, kScale, kCap, kColumns,
};

struct Operation {
    OperationKind kind;
    NumberType weights;
    int32_t sampled_only;  // The input holds the step's sampled rows, not all of them.
    int32_t input_width;   // Widths are those before padding.
    int32_t output_width;
    int32_t layer;
    int32_t rotates;
    int32_t skips_unsampled;  // For kAttend, where only the sampled rows of its output are read
    int32_t in_ring;
    Activation activation;
    int32_t offset;  // The first of the state's floats or, for kColumns, of the input's columns
    int32_t num_taps;
    int32_t num_key_heads;
    int32_t num_value_heads;
    int32_t key_dim;
    float factor;
    float* input;
    float* output;
    const void* matrix;
    const float* bias;
    const float* norm;  // RMSNorm weights of the input or, for kAttend, of each query head.
    const float* key_norm;
    const float* input_scales;  // A quantised matrix's inputs are multiplied by these first.
    const float* gates;         // A second input
    const float* coefficients;  // A convolution's taps, or a delta rule's decays
    const GgufPanel* gguf_panels;
};

// A model and a step each come twice: for the paged layers, and then for those with rings.
struct Model {
    NumberType kv_type;
    int32_t layers_per_block;
    int32_t num_heads;
    int32_t num_kv_heads;
    int32_t head_dim;
    int32_t num_frequencies;
    int32_t window;
    int32_t normalises_values;
    int32_t block_bytes;
    float norm_epsilon;
    float rope_scale;
    float score_gain;
    const float* rope_frequencies;  // [usual, long][frequency]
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

// One sequence's rows, where it has a state.
struct Segment {
    int32_t first_row;
    int32_t num_rows;
    int32_t num_kept;     // The state is left as it is after so many rows.
    int32_t first_block;  // Its floats begin at this one of the step's state blocks.
};

struct Step {
    int32_t num_rows;
    int32_t num_sampled;
    int32_t num_items;
    int32_t num_segments;
    const int32_t* tokens;     // [row]
    const int32_t* positions;  // [row]
    const int32_t* slots;      // [row] block * kBlockTokens + offset
    const int32_t* sampled_rows;
    const int32_t* long_rows;  // [row] 1 for the long frequencies. It is null without LongRoPE.
    const WorkItem* items;
    const int32_t* blocks;
    const int32_t* query_rows;      // [query]
    const int32_t* previous_query;  // [query] the same row's query in an earlier item, or -1
    const int32_t* last_query;      // [row]
    double* partials;               // Scratch: [query][head][header, weighted values padded to 32]
    const Segment* segments;
    const int32_t* state_blocks;  // In a ring's step, slots and blocks are indexes into these.
};

// A checkpoint's matrix, [output][input], and where its panels go.
struct Packing {
    NumberType weights;
    NumberType source_type;  // kFloat32 or kBFloat16
    int32_t num_inputs;
    int32_t num_columns;
    const int32_t* source_rows;  // [column], or -1 for padding
    const void* source;
    void* panels;
};

class ThreadPool;

struct InstructionSet {
    int32_t lanes;
    int64_t (*panel_bytes)(NumberType, int32_t num_inputs);
    void (*pack)(ThreadPool&, const Packing&);
    int64_t (*exercise)(NumberType weights, int32_t turns);
    uint32_t (*read)(const void* memory, int64_t num_bytes);
    void (*run)(ThreadPool&, const Model*, const Operation*, int32_t count, const Step*);
};

}  // namespace chatcore
