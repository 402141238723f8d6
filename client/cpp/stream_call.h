// One streaming call to a server.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <optional>
#include <string>
#include <thread>
#include <type_traits>

#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/slabs.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/status.h"

namespace mxq {

// Writes on a thread of its own while the caller's reads, as the server requires.
template <typename Request, typename Response>
class StreamCall {
 public:
  using Stream = grpc::ClientReaderWriter<Request, Response>;

  StreamCall(grpc::ClientContext& context, Stream& stream, const Plan& plan)
      : context_(context), stream_(stream), plan_(plan) {}

  // Errors from the far side are said to come from `server`.
  absl::StatusOr<Statistics> Run(const Source& source, const Sink& sink,
                                 const std::string& server) {
    absl::Status sent;
    std::thread writer([&] { sent = CancelOnError(Send(source)); });
    const absl::Status received = CancelOnError(Receive(sink, server));
    writer.join();
    const absl::Status status = FromGrpc(stream_.Finish());
    MXQ_RETURN_IF_ERROR(sent);
    MXQ_RETURN_IF_ERROR(received);
    MXQ_RETURN_IF_ERROR(WithContext(status.ok() ? CheckComplete() : status, server));
    return *statistics_;
  }

 private:
  static constexpr bool kQuantizes = std::is_same_v<Request, v1::StreamQuantizeRequest>;

  absl::Status CancelOnError(absl::Status status) {
    if (!status.ok()) context_.TryCancel();
    return status;
  }

  // A write that fails is no error here: the call has ended, and Finish says why.
  absl::Status Send(const Source& source) {
    Request request;
    ToProto(plan_, *request.mutable_spec());
    open_ = stream_.Write(request);
    request.clear_spec();
    if constexpr (kQuantizes) {
      MXQ_RETURN_IF_ERROR(SendValues(source, request));
    } else {
      MXQ_RETURN_IF_ERROR(SendScalesAndData(source, request));
    }
    if (open_) stream_.WritesDone();
    return absl::OkStatus();
  }

  absl::Status SendValues(const Source& source, Request& request) {
    const int64_t end = plan_.bytes(Part::kValues);
    for (int64_t offset = 0; offset < end && open_; offset += kChunkBytes) {
      MXQ_RETURN_IF_ERROR(Read(source, Part::kValues, offset, end, *request.mutable_values()));
      if (plan_.spec().fusion.backward) {
        MXQ_RETURN_IF_ERROR(
            Read(source, Part::kActivationInput, offset, end, *request.mutable_activation_input()));
      }
      open_ = stream_.Write(request);
    }
    return absl::OkStatus();
  }

  // Slab by slab, which keeps the scales just ahead of their data.
  absl::Status SendScalesAndData(const Source& source, Request& request) {
    PerPart<int64_t> sent;
    const auto send_until = [&](Part part, int64_t end, std::string& field) {
      for (; sent[part] < end && open_; sent[part] += std::ssize(field)) {
        MXQ_RETURN_IF_ERROR(Read(source, part, sent[part], end, field));
        open_ = stream_.Write(request);
      }
      field.clear();
      return absl::OkStatus();
    };
    const Part data = plan_.inputs().front();
    const Part scales = plan_.second_input();
    for (SlabCutter cutter(plan_, 16 * kChunkBytes); !cutter.done() && open_;) {
      const Slab slab = cutter.Next();
      MXQ_RETURN_IF_ERROR(
          send_until(scales, slab.extents[scales].end(), *request.mutable_scales()));
      MXQ_RETURN_IF_ERROR(send_until(data, slab.extents[data].end(), *request.mutable_data()));
    }
    return absl::OkStatus();
  }

  // Fills `field` with one message's worth of [offset, end).
  static absl::Status Read(const Source& source, Part part, int64_t offset, int64_t end,
                           std::string& field) {
    field.resize(std::min(end - offset, kChunkBytes));
    return source(part, offset, std::as_writable_bytes(std::span(field)));
  }

  absl::Status Receive(const Sink& sink, const std::string& server) {
    for (Response response; stream_.Read(&response);) {
      if constexpr (kQuantizes) {
        if (response.has_statistics()) statistics_ = FromProto(response.statistics());
      }
      if (!response.has_chunk()) continue;
      const v1::Chunk& chunk = response.chunk();
      const absl::StatusOr<Part> part = Expect(chunk);
      MXQ_RETURN_IF_ERROR(WithContext(part.status(), server));
      MXQ_RETURN_IF_ERROR(sink(*part, chunk.offset(), BytesOf(chunk.content())));
    }
    return absl::OkStatus();
  }

  // A sink may write where it is told to, so it is told only what the plan allows.
  absl::StatusOr<Part> Expect(const v1::Chunk& chunk) {
    MXQ_ASSIGN_OR_RETURN(const Part part, FromProto(chunk.part()));
    const bool follows = chunk.offset() == received_[part];
    received_[part] += std::ssize(chunk.content());
    if (follows && received_[part] <= plan_.bytes(part) &&
        std::ranges::count(plan_.outputs(), part)) {
      return part;
    }
    return absl::DataLossError(absl::StrFormat("unexpected chunk of %s: %d bytes at offset %d",
                                               NameOf(part), chunk.content().size(),
                                               chunk.offset()));
  }

  absl::Status CheckComplete() const {
    for (const Part part : plan_.outputs()) {
      if (received_[part] == plan_.bytes(part)) continue;
      return absl::DataLossError(absl::StrFormat("the reply has %d of the %d bytes of %s",
                                                 received_[part], plan_.bytes(part), NameOf(part)));
    }
    return statistics_ ? absl::OkStatus() : absl::DataLossError("the reply has no statistics");
  }

  grpc::ClientContext& context_;
  Stream& stream_;
  const Plan& plan_;
  bool open_ = true;  // The writer's.
  PerPart<int64_t> received_;
  std::optional<Statistics> statistics_ = kQuantizes ? std::nullopt : std::optional(Statistics{});
};

}  // namespace mxq
