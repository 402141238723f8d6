// gpu::Launch, as a program with its own memory and streams calls it.

#include "mxq/kernels/gpu/launch.h"

#include <vector>

#include "mxq/tests/harness/backend_test.h"

#define MXQ_ASSERT_CALL(name, ...) ASSERT_EQ(MXQ_GPU(name)(__VA_ARGS__), gpu::kSuccess)

namespace mxq::test {
namespace {

MXQ_BACKEND_SUITE(OwnStream, std::vector{Devices().back()});

// A strict capture fails on any allocation or wait, and its graph shows all that was enqueued.
TEST_P(OwnStream, IsCapturedAsKernelsAloneAndOutlivesItsPlan) {
  for (const int64_t groups : {1, 256, 65536}) {
    QuantizeSpec spec = {.encoding = {.shape = {300, 136},
                                      .group_rows = std::vector<int64_t>(groups),
                                      .direction = Direction::kBoth,
                                      .scale_layout = ScaleLayout::kSwizzled},
                         .fusion = {.dbias = true}};
    spec.encoding.group_rows.front() += 131;
    spec.encoding.group_rows.back() += 169;
    const Plan plan = MakePlan(spec);
    const Parts inputs = InputsFor(plan, 1);

    PerPart<Memory> memory;
    for (const Part part : kAllParts) memory[part] = device_->Allocate(plan.bytes(part)).value();
    const Memory workspace = device_->Allocate(plan.workspace_bytes()).value();
    Buffers buffers = {.workspace = workspace.get()};
    buffers.inputs[Part::kValues] = memory[Part::kValues].get();
    for (const Part part : plan.outputs()) buffers.outputs[part] = memory[part].get();

    gpu::Stream stream = nullptr;
    MXQ_GPU(Graph_t) graph = nullptr;
    MXQ_ASSERT_CALL(StreamCreate, &stream);
    MXQ_ASSERT_CALL(StreamBeginCapture, stream, MXQ_GPU(StreamCaptureModeGlobal));
    MXQ_ASSERT_OK(gpu::Launch(MakePlan(spec), buffers, stream));
    MXQ_ASSERT_CALL(StreamEndCapture, stream, &graph);

    std::vector<MXQ_GPU(GraphNode_t)> nodes(1000);
    size_t count = nodes.size();
    MXQ_ASSERT_CALL(GraphGetNodes, graph, nodes.data(), &count);
    if (groups == 1) {
      EXPECT_EQ(count, 2);  // The pass over the tensor, and the sum of dbias.
    }
    for (size_t i = 0; i < count; ++i) {
      MXQ_GPU(GraphNodeType) type{};
      MXQ_ASSERT_CALL(GraphNodeGetType, nodes[i], &type);
      EXPECT_EQ(type, MXQ_GPU(GraphNodeTypeKernel));
    }

    MXQ_GPU(GraphExec_t) replay = nullptr;
    MXQ_ASSERT_CALL(GraphInstantiateWithFlags, &replay, graph, 0);
    MXQ_ASSERT_CALL(Memcpy, memory[Part::kValues].get(), inputs[Part::kValues].data(),
                    plan.bytes(Part::kValues), MXQ_GPU(MemcpyHostToDevice));
    MXQ_ASSERT_CALL(GraphLaunch, replay, stream);
    Result result;
    for (const Part part : plan.outputs()) {
      result.parts[part].resize(plan.bytes(part));
      MXQ_ASSERT_CALL(Memcpy, result.parts[part].data(), memory[part].get(), plan.bytes(part),
                      MXQ_GPU(MemcpyDeviceToHost));
    }
    MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, result));
    MXQ_ASSERT_CALL(GraphExecDestroy, replay);
    MXQ_ASSERT_CALL(GraphDestroy, graph);
    MXQ_ASSERT_CALL(StreamDestroy, stream);
  }
}

}  // namespace
}  // namespace mxq::test
