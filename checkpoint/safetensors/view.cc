#include "mxq/checkpoint/safetensors/view.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// Input rows that are turned at once, so that each write fills a cache line.
constexpr int64_t kStripRows = 32;

// Copies the values `from[row][col]` to `to[col][row]`. Steps and pitches are in bytes.
struct Turn {
  int64_t rows;
  int64_t cols;
  int64_t from_pitch;
  int64_t from_step;
  int64_t to_pitch;

  template <int kWidth>
  void Copy(const std::byte* from, std::byte* to) const {
    const Turn turn = *this;  // Bytes may alias the members.
    for (int64_t col = 0; col < turn.cols; ++col, from += turn.from_step, to += turn.to_pitch) {
      for (int64_t row = 0; row < turn.rows; ++row) {
        std::memcpy(to + row * kWidth, from + row * turn.from_pitch, kWidth);
      }
    }
  }
};

class Transposer {
 public:
  Transposer(View matrices, int64_t interleaved)
      : in_(std::move(matrices)),
        rows_(in_.shape[1]),
        cols_(in_.shape[2]),
        width_(WidthOf(in_.type)),
        interleaved_(interleaved) {}

  absl::Status operator()(int64_t at, std::span<std::byte> into) const {
    const int64_t line_bytes = rows_ * width_;
    if (at % line_bytes == 0 && into.size() % line_bytes == 0) {
      return ReadLines(at / line_bytes, into);
    }
    std::vector<std::byte> lines(RoundUp(at % line_bytes + into.size(), line_bytes));
    MXQ_RETURN_IF_ERROR(ReadLines(at / line_bytes, lines));
    std::copy_n(lines.begin() + at % line_bytes, into.size(), into.begin());
    return absl::OkStatus();
  }

 private:
  // A line is a row of the output. They are counted through all matrices.
  absl::Status ReadLines(int64_t line, std::span<std::byte> into) const {
    const int64_t run_lines = cols_ / interleaved_;
    while (!into.empty()) {
      const int64_t count =
          std::min<int64_t>(run_lines - line % run_lines, into.size() / (rows_ * width_));
      const int64_t first_col = line % run_lines * interleaved_ + line % cols_ / run_lines;
      MXQ_RETURN_IF_ERROR(ReadColumns(line / cols_, first_col, count, into.data()));
      line += count;
      into = into.subspan(count * rows_ * width_);
    }
    return absl::OkStatus();
  }

  absl::Status ReadColumns(int64_t matrix, int64_t first_col, int64_t count, std::byte* to) const {
    constexpr int64_t kCacheLine = 64;
    const int64_t row_bytes = ((count - 1) * interleaved_ + 1) * width_;
    // An odd number of cache lines, or the strip's rows would evict each other.
    const int64_t pitch = (CeilDiv(row_bytes, kCacheLine) | 1) * kCacheLine;
    std::vector<std::byte> strip(std::min(rows_, kStripRows) * pitch);
    for (int64_t top = 0; top < rows_; top += kStripRows) {
      const Turn turn = {.rows = std::min(kStripRows, rows_ - top),
                         .cols = count,
                         .from_pitch = pitch,
                         .from_step = interleaved_ * width_,
                         .to_pitch = rows_ * width_};
      for (int64_t row = 0; row < turn.rows; ++row) {
        const int64_t first = (matrix * rows_ + top + row) * cols_ + first_col;
        MXQ_RETURN_IF_ERROR(
            in_.read(first * width_, std::span(strip).subspan(row * pitch, row_bytes)));
      }
      const auto copy =
          width_ == 4 ? &Turn::Copy<4> : (width_ == 2 ? &Turn::Copy<2> : &Turn::Copy<1>);
      (turn.*copy)(strip.data(), to + top * width_);
    }
    return absl::OkStatus();
  }

  View in_;
  int64_t rows_;
  int64_t cols_;
  int64_t width_;
  int64_t interleaved_;
};

}  // namespace

View ViewOf(const StoredTensor& tensor) {
  const auto read = [file = tensor.file, start = tensor.offset](int64_t at,
                                                                std::span<std::byte> into) {
    return file->Read(start + at, into);
  };
  return {tensor, tensor.bytes, read};
}

View ViewOfFloats(std::vector<float> values) {
  const int64_t count = std::ssize(values);
  auto read = [values = std::move(values)](int64_t at, std::span<std::byte> into) {
    std::ranges::copy(std::as_bytes(std::span(values)).subspan(at, into.size()), into.begin());
    return absl::OkStatus();
  };
  return {{"", StoredType::kF32, {count}}, count * SizeOf(Dtype::kF32), std::move(read)};
}

View SliceOf(const View& whole, int64_t index, const TensorHeader& part) {
  const int64_t bytes = *part.CountBytes();
  const auto read = [read = whole.read, start = index * bytes](
                        int64_t at, std::span<std::byte> into) { return read(start + at, into); };
  return {part, bytes, read, whole.computed};
}

View Transposed(const View& matrices, int64_t interleaved) {
  View view = {matrices, matrices.bytes, Transposer(matrices, interleaved), /*computed=*/true};
  std::swap(view.shape[1], view.shape[2]);
  return view;
}

}  // namespace mxq::checkpoint
