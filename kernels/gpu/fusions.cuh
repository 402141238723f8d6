// What a thread does to each of its rows before it quantizes them.
//
// A fusion names the runs of its inputs that a row needs, in Fetch, and turns them into eight
// results, in Apply. Past an edge, inputs and results are zero.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/activation.cuh"
#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {

// Reads a thread's row of one step, or with kPrefetches, only asks for it.
template <Dtype kType, bool kAligned, bool kPrefetches = false>
struct RowReader {
  MXQ_DEVICE const Stored<kType>* Find(const Input& input, int col) const {
    return lane.Find(static_cast<const Stored<kType>*>(input.first), input.row_stride, step, col);
  }

  // `count` is what the row has from `col` on.
  template <int kCount = kLaneValues>
  MXQ_DEVICE Values<kType, kCount> Read(const Input& input, int col, int count) const {
    if (step >= lane.rows()) count = 0;
    if constexpr (!kPrefetches)
      return Values<kType, kCount>::template Load<kAligned>(Find(input, col), count);
    if (count > 0) Prefetch(Find(input, col));
    return {};
  }

  MXQ_DEVICE int count() const { return kAligned ? kLaneValues : lane.cols(); }

  MXQ_DEVICE Values<kType> Read(const Input& input) const {
    return Read(input, lane.tensor_col(), count());
  }

  // The thread's columns, in a row that starts again after `half` of them.
  MXQ_DEVICE Values<kType> ReadWrapped(const Input& input, int half) const {
    const auto col_of = [&](int col) { return col < half ? col : col - half; };
    if constexpr (kAligned) return Read(input, col_of(lane.tensor_col()), count());
    return Values<kType>::Gather(lane.ValuesIn<false>(step),
                                 [&](int i) { return Find(input, col_of(lane.tensor_col() + i)); });
  }

  MXQ_DEVICE float Weight(const float* weights) const {
    return weights != nullptr && step < lane.rows() ? *lane.Find(weights, 1, step, 0) : 1;
  }

  const Lane& lane;
  int step;
};

template <typename Function>
MXQ_DEVICE Floats EachValue(const Function& function) {
  Floats results;
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) results.at[i] = function(i);
  return results;
}

// `function(i, activated)` for each of `x`. Each kind of formula has a loop of its own, and with
// kIsQuick, so has a logistic without a cubic term.
template <bool kMayRectify, bool kIsQuick, typename Function>
MXQ_DEVICE Floats EachActivated(const ActivationFormula& formula, const Floats& x,
                                const Function& function) {
  if (kMayRectify && !formula.logistic) {
    return EachValue([&](int i) { return function(i, Rectified(formula, x.at[i])); });
  }
  if (kIsQuick && formula.cubic == 0) {
    return EachValue([&](int i) { return function(i, Logistic<false>(formula, x.at[i])); });
  }
  return EachValue([&](int i) { return function(i, Logistic(formula, x.at[i])); });
}

// Adds a row's terms of its weight's gradient, over the threads that have one run of columns.
MXQ_DEVICE void StoreGradientSum(const QuantizeArguments& arguments, const Lane& lane, int step,
                                 float sum) {
  constexpr int kRunLanes = kGradientRunCols / kLaneValues;
  if (arguments.gradient_sums == nullptr) return;
#pragma unroll
  for (int lanes = 1; lanes < kRunLanes; lanes *= 2) sum += ShuffleXor(sum, lanes);
  if (threadIdx.x % kRunLanes != 0 || step >= lane.rows()) return;
  float* run =
      arguments.gradient_sums + lane.tensor_col() / kGradientRunCols * arguments.matrix.rows;
  *lane.Find(run, 1, step, 0) = sum;
}

template <FusedStep kStep, Dtype kType, bool kAligned>
struct Fused;

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kActivation, kType, kAligned> {
  Values<kType> values;

  template <typename Reader>
  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments, const Reader& row) {
    return {row.Read(arguments.values)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int) const {
    const Floats x = Widen<kType>(values);
    return EachActivated<true, false>(arguments.activation, x, [&](int i, Activated activated) {
      return NanUnlessFinite(x.at[i], activated.value);
    });
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kBackward, kType, kAligned> {
  Values<kType> values;
  Values<kType> inputs;

  template <typename Reader>
  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments, const Reader& row) {
    return {row.Read(arguments.values), row.Read(arguments.activation_input)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int) const {
    const Floats x = Widen<kType>(values);
    return EachActivated<true, false>(arguments.activation, Widen<kType>(inputs),
                                      [&](int i, Activated activated) {
                                        return NanUnlessFinite(x.at[i], x.at[i] * activated.slope);
                                      });
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kGated, kType, kAligned> {
  Values<kType> gates;
  Values<kType> ups;
  float weight;

  template <typename Reader>
  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments, const Reader& row) {
    const int up_col = static_cast<int>(arguments.matrix.cols) + row.lane.tensor_col();
    return {row.Read(arguments.values), row.Read(arguments.values, up_col, row.count()),
            row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int) const {
    const Floats up = Widen<kType>(ups);
    return EachActivated<false, kAligned>(
        arguments.activation, Widen<kType>(gates),
        [&](int i, Activated gate) { return gate.value * up.at[i] * weight; });
  }
};

// Each half of the result is worked out by itself. The second finds its inputs in the L2 cache.
template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kGatedBackward, kType, kAligned> {
  Values<kType> values;
  Values<kType> gates;
  Values<kType> ups;
  float weight;

  static MXQ_DEVICE int Half(const QuantizeArguments& arguments) {
    return static_cast<int>(arguments.matrix.cols) / 2;
  }

  template <typename Reader>
  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments, const Reader& row) {
    const int half = Half(arguments);
    const int col = row.lane.tensor_col();
    return {row.ReadWrapped(arguments.values, half),
            row.ReadWrapped(arguments.activation_input, half),
            row.Read(arguments.activation_input, half + col, half - col),
            row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane& lane, int step) const {
    const Floats x = Widen<kType>(values);
    const Floats gate = Widen<kType>(gates);
    const int of_gates = Half(arguments) - lane.tensor_col();
    float sum = 0;
    Floats results;
    if (of_gates > 0) {
      const Floats up = Widen<kType>(ups);
      results = EachActivated<false, kAligned>(arguments.activation, gate,
                                               [&](int i, Activated activated) {
                                                 if (!kAligned && i >= of_gates)
                                                   return activated.value * x.at[i] * weight;
                                                 const float through_up = x.at[i] * up.at[i];
                                                 sum = fmaf(activated.value, through_up, sum);
                                                 return activated.slope * through_up * weight;
                                               });
    } else {
      results = EachActivated<false, kAligned>(
          arguments.activation, gate,
          [&](int i, Activated activated) { return activated.value * x.at[i] * weight; });
    }
    StoreGradientSum(arguments, lane, step, sum);
    return results;
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kOss, kType, kAligned> {
  Values<kType> pairs[2];
  float weight;

  template <typename Reader>
  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments, const Reader& row) {
    const int col = 2 * row.lane.tensor_col();
    const int count = 2 * row.count();
    return {{row.Read(arguments.values, col, count),
             row.Read(arguments.values, col + kLaneValues, count - kLaneValues)},
            row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int) const {
    return EachValue([&](int i) {
      const Floats four = Widen<kType>(pairs[i / 4]);
      const auto [gate, up] =
          OssFactors(arguments.activation, four.at[i % 4 * 2], four.at[i % 4 * 2 + 1]);
      return gate.value * up.value * weight;
    });
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kOssBackward, kType, kAligned> {
  static constexpr int kPairs = kLaneValues / 2;

  Values<kType, kPairs> values;
  Values<kType> pairs;
  float weight;

  template <typename Reader>
  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments, const Reader& row) {
    return {row.template Read<kPairs>(arguments.values, row.lane.tensor_col() / 2, row.count() / 2),
            row.Read(arguments.activation_input), row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane& lane, int step) const {
    const FloatsOf<kPairs> x = Widen<kType, kPairs>(values);
    Floats results = Widen<kType>(pairs);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const auto [gate, up] =
          OssFactors(arguments.activation, results.at[2 * i], results.at[2 * i + 1]);
      sum = fmaf(gate.value * up.value, x.at[i], sum);
      results.at[2 * i] = gate.slope * up.value * (x.at[i] * weight);
      results.at[2 * i + 1] = gate.value * up.slope * (x.at[i] * weight);
    }
    StoreGradientSum(arguments, lane, step, sum);
    return results;
  }
};

}  // namespace mxq::gpu
