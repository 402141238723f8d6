// What a thread does to each of its rows before it quantizes them.
//
// A fusion loads what a row needs, in Fetch, and turns that into eight results, in Apply. Most need
// a Second run of eight values too, which the kernel fetches for them. Past an edge, inputs and
// results are zero.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/activation.cuh"
#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {

// Eight values in each row of an input, which has `count` from `col` on.
struct RowRun {
  Input input;
  uint32_t col;
  int count;
};

MXQ_DEVICE int HalfCols(const QuantizeArguments& arguments) {
  return static_cast<int>(arguments.matrix.cols) / 2;
}

// Reads a thread's row of one step.
template <Dtype kType, bool kAligned>
struct RowReader {
  MXQ_DEVICE const Stored<kType>* Find(const Input& input, int col) const {
    return lane.Find(static_cast<const Stored<kType>*>(input.first), input.row_stride, step, col);
  }

  // `count` is what the row has from `col` on.
  template <int kCount = kLaneValues>
  MXQ_DEVICE Values<kType, kCount> Read(const Input& input, int col, int count) const {
    return Values<kType, kCount>::template Load<kAligned>(Find(input, col),
                                                          step < lane.rows() ? count : 0);
  }

  MXQ_DEVICE Values<kType> Read(const RowRun& run) const {
    return Read(run.input, run.col, run.count);
  }

  // It is in `shared` after AwaitCopies.
  MXQ_DEVICE void StartCopy(const RowRun& run, Values<kType>& shared) const {
    static_assert(kAligned && sizeof(shared) == sizeof(uint4));
    StartCopyOrZero(reinterpret_cast<uint4*>(&shared),
                    reinterpret_cast<const uint4*>(Find(run.input, run.col)),
                    step < lane.rows() && run.count > 0);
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

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    return {row.Read(arguments.values)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int,
                          const Values<kType>&) const {
    const Floats x = Widen<kType>(values);
    return EachActivated<true, false>(arguments.activation, x, [&](int i, Activated activated) {
      return NanUnlessFinite(x.at[i], activated.value);
    });
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kBackward, kType, kAligned> {
  Values<kType> values;

  static MXQ_DEVICE RowRun Second(const QuantizeArguments& arguments, const Lane& lane) {
    return {arguments.activation_input, lane.tensor_col(), lane.cols()};
  }

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    return {row.Read(arguments.values)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int,
                          const Values<kType>& second) const {
    const Floats x = Widen<kType>(values);
    return EachActivated<true, false>(arguments.activation, Widen<kType>(second),
                                      [&](int i, Activated activated) {
                                        return NanUnlessFinite(x.at[i], x.at[i] * activated.slope);
                                      });
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kGated, kType, kAligned> {
  Values<kType> gates;
  float weight;

  static MXQ_DEVICE RowRun Second(const QuantizeArguments& arguments, const Lane& lane) {
    return {arguments.values, static_cast<uint32_t>(arguments.matrix.cols) + lane.tensor_col(),
            lane.cols()};
  }

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    return {row.Read(arguments.values), row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int,
                          const Values<kType>& second) const {
    const Floats up = Widen<kType>(second);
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
  float weight;

  static MXQ_DEVICE RowRun Second(const QuantizeArguments& arguments, const Lane& lane) {
    return {arguments.activation_input, HalfCols(arguments) + lane.tensor_col(),
            HalfCols(arguments) - static_cast<int>(lane.tensor_col())};
  }

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    const int half = HalfCols(arguments);
    return {row.ReadWrapped(arguments.values, half),
            row.ReadWrapped(arguments.activation_input, half), row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane& lane, int step,
                          const Values<kType>& second) const {
    const Floats x = Widen<kType>(values);
    const Floats gate = Widen<kType>(gates);
    const int of_gates = HalfCols(arguments) - lane.tensor_col();
    float sum = 0;
    Floats results;
    if (of_gates > 0) {
      const Floats up = Widen<kType>(second);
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

// Both halves at once. It has no dbias, so it needs no unrounded values of the second.
template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kPairedBackward, kType, kAligned> {
  Values<kType> values;
  Values<kType> gates;
  float weight;

  static MXQ_DEVICE RowRun Second(const QuantizeArguments& arguments, const Lane& lane) {
    return {arguments.activation_input, HalfCols(arguments) + lane.tensor_col(), lane.cols()};
  }

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    return {row.Read(arguments.values), row.Read(arguments.activation_input),
            row.Weight(arguments.row_weights)};
  }

  // The gates' gradients. Those of the ups take the place of `second`.
  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane& lane, int step,
                          Values<kType>& second) const {
    const Floats x = Widen<kType>(values);
    const Floats up = Widen<kType>(second);
    float sum = 0;
    Floats of_ups;
    const Floats of_gates = EachActivated<false, true>(
        arguments.activation, Widen<kType>(gates), [&](int i, Activated gate) {
          const float through_gate = gate.value * x.at[i];
          sum = fmaf(through_gate, up.at[i], sum);
          of_ups.at[i] = through_gate * weight;
          return gate.slope * (x.at[i] * up.at[i]) * weight;
        });
    second = Narrow<kType>(of_ups);
    StoreGradientSum(arguments, lane, step, sum);
    return of_gates;
  }
};

template <Dtype kType, bool kAligned>
struct Fused<FusedStep::kOss, kType, kAligned> {
  Values<kType> first;  // Four pairs. The second has the other four.
  float weight;

  static MXQ_DEVICE RowRun Second(const QuantizeArguments& arguments, const Lane& lane) {
    return {arguments.values, 2 * lane.tensor_col() + kLaneValues, 2 * lane.cols() - kLaneValues};
  }

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    return {row.Read(arguments.values, 2 * row.lane.tensor_col(), 2 * row.count()),
            row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane&, int,
                          const Values<kType>& second) const {
    return EachValue([&](int i) {
      const Floats four = Widen<kType>(i < 4 ? first : second);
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
  float weight;

  static MXQ_DEVICE RowRun Second(const QuantizeArguments& arguments, const Lane& lane) {
    return {arguments.activation_input, lane.tensor_col(), lane.cols()};
  }

  static MXQ_DEVICE Fused Fetch(const QuantizeArguments& arguments,
                                const RowReader<kType, kAligned>& row) {
    return {row.template Read<kPairs>(arguments.values, row.lane.tensor_col() / 2, row.count() / 2),
            row.Weight(arguments.row_weights)};
  }

  MXQ_DEVICE Floats Apply(const QuantizeArguments& arguments, const Lane& lane, int step,
                          const Values<kType>& second) const {
    const FloatsOf<kPairs> x = Widen<kType, kPairs>(values);
    Floats results = Widen<kType>(second);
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
