#include "mxq/checkpoint/compress/chunk_encoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/contest.h"
#include "mxq/checkpoint/compress/moments.h"
#include "mxq/checkpoint/compress/words.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

using Buffer = Worker::Buffer;

// What rounding a change would do.
struct ChangeSurvey {
  DirectionStatistics error;  // Of the change.
  double sum_squares = 0;     // Of the values.
  bool fills_a_zero = false;
};

ChangeSurvey SurveyChange(const ChunkBytes& chunk, std::span<const std::byte> decoded) {
  constexpr size_t kBatch = 1024;
  const Words<const float> values(chunk.values);
  const Words<const float> base(chunk.base);
  const Words<const float> restored(decoded);
  ChangeSurvey survey;
  for (size_t first = 0; first < values.size(); first += kBatch) {
    const size_t size = std::min(kBatch, values.size() - first);
    std::array<float, kBatch> change;
    std::array<float, kBatch> rounded;
    for (size_t i = 0; i < size; ++i) {
      const double value = values[first + i];
      change[i] = values[first + i] - base[first + i];
      rounded[i] = restored[first + i] - base[first + i];
      survey.sum_squares += value * value;
      survey.fills_a_zero |= value == 0 && restored[first + i] != 0;
    }
    survey.error += MeasureError({change.data(), size}, {rounded.data(), size});
  }
  return survey;
}

absl::StatusOr<ChunkEncoding> ExactEncodingOf(Worker& worker, const ChunkOrder& order,
                                              const ChunkBytes& chunk) {
  if (chunk.type == StoredType::kBf16) return ChunkEncoding::kRotated;
  if (!order.may_be_text) return ChunkEncoding::kExact;
  // A sample decides. It is from the middle, since a pickle starts and ends with text.
  const size_t bytes = std::min<size_t>(chunk.values.size(), 16 << 10);
  const std::span sample = chunk.values.subspan((chunk.values.size() - bytes) / 2, bytes);
  Contest trial(worker, {chunk.type, sample}, order.zstd);
  MXQ_RETURN_IF_ERROR(trial.Enter(ChunkEncoding::kText));
  MXQ_RETURN_IF_ERROR(trial.Enter(ChunkEncoding::kExact));
  return trial.winner().encoding;
}

class ChunkEncoder {
 public:
  ChunkEncoder(Worker& worker, const ChunkOrder& order, const ChunkBytes& chunk)
      : worker_(worker),
        order_(order),
        chunk_(chunk),
        contest_(worker, chunk, order.zstd, order.cost_of_base) {}

  absl::StatusOr<EncodedChunk> Encode() && {
    MXQ_ASSIGN_OR_RETURN(const ChunkEncoding exact, ExactEncodingOf(worker_, order_, chunk_));
    if (order_.rounding == ChunkEncoding::kMxfp8) MXQ_RETURN_IF_ERROR(EnterMxfp8());
    if (order_.rounding == ChunkEncoding::kE8M3) MXQ_RETURN_IF_ERROR(EnterMoment());
    if (order_.rounding == ChunkEncoding::kMxfp8Change) MXQ_RETURN_IF_ERROR(EnterChange());
    if (!chunk_.base.empty() && order_.zstd) {
      MXQ_RETURN_IF_ERROR(contest_.Enter(ChunkEncoding::kDifference));
    }
    // What would be stored with no base, so that a base never makes it larger.
    if (!order_.rounding || CodecOf(*order_.rounding).takes_base) {
      MXQ_RETURN_IF_ERROR(contest_.Enter(exact));
    }

    const auto& [encoding, bytes, packed] = contest_.winner();
    result_.bytes = bytes;
    result_.stored = {.encoding = encoding, .packed = packed, .checksum = ChecksumOf(bytes)};
    if (CodecOf(encoding).takes_base) result_.stored.base_checksum = ChecksumOf(chunk_.base);
    if (order_.rounding && encoding != order_.rounding) {
      result_.statistics = {};
      if (result_.reason_to_keep.empty()) result_.reason_to_keep = "no larger without loss";
    }
    return std::move(result_);
  }

 private:
  absl::Status EnterMxfp8() {
    MXQ_ASSIGN_OR_RETURN(const Contest::Entrant entrant, contest_.Encode(ChunkEncoding::kMxfp8));
    result_.survey = ValueSurvey(order_.tensor.original, chunk_.values);
    result_.statistics = entrant.statistics;
    return contest_.Enter(entrant);
  }

  absl::Status EnterMoment() {
    const auto& [is_second, partner, partner_is_rounded] = order_.pair;
    const MomentChunk own = {chunk_.type, chunk_.values, /*is_rounded=*/true};
    MomentChunk other;
    if (partner != nullptr) {
      const auto in_partner = [&](int64_t bytes) {
        return bytes / WidthOf(chunk_.type) * WidthOf(partner->type);
      };
      const std::span values = worker_.Borrow(Buffer::kBase, in_partner(order_.layout.bytes));
      MXQ_RETURN_IF_ERROR(partner->Read(in_partner(order_.layout.at), values));
      other = {partner->type, values, partner_is_rounded};
    }
    result_.statistics.rowwise = is_second ? MeasureStep(other, own) : MeasureStep(own, other);
    return contest_.Enter(ChunkEncoding::kE8M3);
  }

  absl::Status EnterChange() {
    MXQ_ASSIGN_OR_RETURN(const Contest::Entrant entrant,
                         contest_.Encode(ChunkEncoding::kMxfp8Change));
    const std::span decoded = worker_.Borrow(Buffer::kScratch, std::ssize(chunk_.base));
    std::ranges::copy(chunk_.base, decoded.begin());
    const ChunkBytes back = {chunk_.type, decoded, entrant.chunk.payload};
    MXQ_RETURN_IF_ERROR(CodecOf(entrant.encoding).decode(worker_, back).status());
    const ChangeSurvey change = SurveyChange(chunk_, decoded);
    result_.statistics.rowwise = change.error;
    result_.reason_to_keep = ReasonToKeep(change, entrant.statistics).value_or("");
    return result_.reason_to_keep.empty() ? contest_.Enter(entrant) : absl::OkStatus();
  }

  std::optional<std::string> ReasonToKeep(const ChangeSurvey& change,
                                          const Statistics& quantizing) const {
    const ValueSurvey values(order_.tensor.original, chunk_.values);
    if (auto reason = values.ReasonToKeep(quantizing)) return reason;
    if (change.error.sum_squares == 0) return "unchanged";
    if (!values.has_negative()) return "never negative, and so perhaps a divisor";
    if (change.error.sum_squares >= change.sum_squares) return "no nearer to the base than to zero";
    if (change.fills_a_zero) return "a value that has become zero would not stay so";
    if (change.error.nonfinite_blocks > 0 || change.error.RelativeRmsError() > kMostUpdateError) {
      return "the error would pass 3% of the update";
    }
    return std::nullopt;
  }

  Worker& worker_;
  const ChunkOrder& order_;
  const ChunkBytes chunk_;
  Contest contest_;
  EncodedChunk result_;
};

}  // namespace

absl::StatusOr<EncodedChunk> EncodeChunk(Worker& worker, const ChunkOrder& order) {
  const ChunkLayout& layout = order.layout;
  ChunkBytes chunk = {layout.type, worker.Borrow(Buffer::kValues, layout.bytes)};
  MXQ_RETURN_IF_ERROR(order.tensor.original.Read(layout.at, chunk.values));
  // A moment forgets its past within a few steps, so its base would be read for nothing.
  if (order.tensor.base && order.rounding != ChunkEncoding::kE8M3) {
    const std::span base = worker.Borrow(Buffer::kBase, layout.bytes);
    MXQ_RETURN_IF_ERROR(order.tensor.base->read(worker, layout.at, base));
    chunk.base = base;
  }
  return ChunkEncoder(worker, order, chunk).Encode();
}

}  // namespace mxq::checkpoint
