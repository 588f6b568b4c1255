// Runs a recorded list of operations. Compiled once for each instruction set.
#include "attention.h"
#include "linear.h"
#include "probes.h"

namespace chatcore {
namespace {

void keep_sampled(const Operation& operation, const Step& step) {
    const size_t width = padded(operation.input_width);
    for (int row = 0; row < step.num_sampled; ++row)
        __builtin_memcpy(operation.output + row * width, operation.input + step.sampled_rows[row] * width,
                         width * sizeof(float));
}

template <class F>
void run_operation(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    switch (operation.kind) {
        case kEmbed:
            return embed<F>(pool, operation, step);
        case kProject:
        case kProjectGated:
        case kProjectAdd:
            return Projection<F>(model, operation, operation.sampled_only ? step.num_sampled : step.num_rows).run(pool);
        case kAttend:
            return attend<typename F::Kv>(pool, model, operation, step);
        case kKeepSampled:
            return keep_sampled(operation, step);
    }
}

// The formats for bfloat16 weights, and for the one other type that this build runs, if any.
#if defined(CHATCORE_INT16_PRODUCT)
using UsualFormat = Format<int16_t, int16_t>;
using OtherFormat = Format<int8_t, int16_t>;
#elif defined(CHATCORE_BFLOAT16_PRODUCT)
using UsualFormat = Format<BFloat16, BFloat16>;
using OtherFormat = UsualFormat;
#else
using UsualFormat = Format<BFloat16, float>;
using OtherFormat = Format<float, float>;
#endif

void replay(ThreadPool& pool, const Model& model, const Operation* operations, int32_t count, const Step& step) {
    const auto run = model.weights == kBFloat16 ? run_operation<UsualFormat> : run_operation<OtherFormat>;
    compute_rotations(pool, model, step);
    for (int index = 0; index < count; ++index) run(pool, model, operations[index], step);
}

template <class F>
int64_t bytes_of_panel(int num_inputs) {
    return PanelLayout<F>{padded(num_inputs)}.size() * sizeof(typename F::Stored);
}

int64_t panel_bytes(WeightType weights, int32_t num_inputs) {
    return (weights == kBFloat16 ? bytes_of_panel<UsualFormat> : bytes_of_panel<OtherFormat>)(num_inputs);
}

void pack_matrix(ThreadPool& pool, const Packing& packing) {
    (packing.weights == kBFloat16 ? pack<UsualFormat> : pack<OtherFormat>)(pool, packing);
}

}  // namespace

extern const InstructionSet CHATCORE_INSTRUCTION_SET = {
    kLanes, panel_bytes, pack_matrix, exercise<UsualFormat>, read, replay};

}  // namespace chatcore
