// Runs a recorded list of operations. Compiled once for each instruction set.
#include "attention.h"
#include "byte_linear.h"
#include "elementwise.h"
#include "gguf_linear.h"
#include "linear.h"
#include "probes.h"
#include "recurrence.h"

namespace chatcore {
namespace {

void keep_sampled(const Operation& operation, const Step& step) {
    const size_t width = padded(operation.input_width);
    for (int row = 0; row < step.num_sampled; ++row)
        __builtin_memcpy(operation.output + row * width, operation.input + step.sampled_rows[row] * width,
                         width * sizeof(float));
}

// The formats for bfloat16 weights, and for float32 weights or 8-bit KV where this build runs those.
#if defined(CHATCORE_INT16_PRODUCT)
using UsualFormat = Format<int16_t, int16_t>;
using WideFormat = UsualFormat;
using OtherKv = Format<int8_t, int16_t>;
#elif defined(CHATCORE_BFLOAT16_PRODUCT)
using UsualFormat = Format<BFloat16, BFloat16>;
using WideFormat = UsualFormat;
using OtherKv = UsualFormat;
#else
using UsualFormat = Format<BFloat16, float>;
using WideFormat = Format<float, float>;
using OtherKv = WideFormat;
#endif

void use_matrix(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    const int num_rows = operation.sampled_only ? step.num_sampled : step.num_rows;
    const bool embeds = operation.kind == kEmbed;
    switch (operation.weights) {
#if defined(CHATCORE_INT16_PRODUCT)
        case kGguf:
            return embeds ? embed_gguf(pool, operation, step) : project_gguf(pool, model, operation, num_rows);
        case kInt4:
            return ByteProjection<4>(model, operation, num_rows).run(pool);
        case kInt8:
            return embeds ? embed_bytes(pool, operation, step) : ByteProjection<8>(model, operation, num_rows).run(pool);
#endif
        case kFloat32:
            return embeds ? embed<WideFormat>(pool, operation, step) : Projection<WideFormat>(model, operation, num_rows).run(pool);
        default:
            return embeds ? embed<UsualFormat>(pool, operation, step) : Projection<UsualFormat>(model, operation, num_rows).run(pool);
    }
}

void run_operation(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    const bool has_usual_kv = model.kv_type == kInt16 || model.kv_type == kBFloat16;
    switch (operation.kind) {
        case kEmbed:
        case kProject:
        case kProjectGated:
        case kProjectAdd:
            return use_matrix(pool, model, operation, step);
        case kAttend:
            return (has_usual_kv ? attend<UsualFormat> : attend<OtherKv>)(pool, model, operation, step);
        case kKeepSampled:
            return keep_sampled(operation, step);
        case kConvolve:
            return convolve(pool, model, operation, step);
        case kDeltaRule:
            return apply_delta_rule(pool, model, operation, step);
        default:
            return transform_rows(pool, model, operation, step);
    }
}

void replay(ThreadPool& pool, const Model* models, const Operation* operations, int32_t count, const Step* steps) {
    for (int index = 0; index < 2; ++index) compute_rotations(pool, models[index], steps[index]);
    for (const Operation* operation = operations; operation != operations + count; ++operation)
        run_operation(pool, models[operation->in_ring], *operation, steps[operation->in_ring]);
}

int64_t exercise_for([[maybe_unused]] NumberType weights, int32_t turns) {
#if defined(CHATCORE_INT16_PRODUCT)
    if (weights == kInt8 || weights == kInt4 || weights == kGguf) return exercise_bytes(turns);
#endif
    return exercise<UsualFormat>(turns);
}

template <class F>
int64_t bytes_of_panel(int num_inputs) {
    return PanelLayout<F>{padded(num_inputs)}.size() * sizeof(typename F::Stored);
}

int64_t panel_bytes(NumberType weights, int32_t num_inputs) {
    return (weights == kBFloat16 ? bytes_of_panel<UsualFormat> : bytes_of_panel<WideFormat>)(num_inputs);
}

void pack_matrix(ThreadPool& pool, const Packing& packing) {
    (packing.weights == kBFloat16 ? pack<UsualFormat> : pack<WideFormat>)(pool, packing);
}

}  // namespace

extern const InstructionSet CHATCORE_INSTRUCTION_SET = {
    kLanes, panel_bytes, pack_matrix, exercise_for, read, replay};

}  // namespace chatcore
