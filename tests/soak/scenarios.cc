#include "mxq/tests/soak/scenarios.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"

namespace mxq::soak {
namespace {

using test::Bytes;
using test::Result;

constexpr int64_t kMostUnaryBytes = 2 << 20;

absl::Status Expect(bool holds, const char* otherwise) {
  return holds ? absl::OkStatus() : absl::DataLossError(otherwise);
}

// Up to `count` bytes.
std::string Piece(const Bytes& bytes, size_t offset = 0, size_t count = SIZE_MAX) {
  offset = std::min(offset, bytes.size());
  return {reinterpret_cast<const char*>(bytes.data()) + offset,
          std::min(count, bytes.size() - offset)};
}

// For a few messages, cut anywhere.
size_t DrawStep(Caller& caller, size_t bytes) {
  return std::min<size_t>(1 + bytes / 4 + caller.random()() % (bytes + 1), kChunkBytes - 1);
}

absl::Status Append(Bytes& bytes, int64_t offset, const std::string& content) {
  MXQ_RETURN_IF_ERROR(Expect(offset == std::ssize(bytes), "a reply is out of order"));
  bytes.insert(bytes.end(), content.begin(), content.end());
  return absl::OkStatus();
}

template <typename Request>
Messages Naming(const std::string& name) {
  Request request;
  request.set_name(name);
  return {Serialize(request)};
}

absl::StatusOr<std::string> Upload(Caller& caller, const Bytes& bytes) {
  v1::WriteTensorRequest request;
  request.mutable_allocation()->set_size_bytes(std::ssize(bytes));
  request.mutable_allocation()->set_ttl_seconds(kTimeToLive.count());
  Messages requests = {Serialize(request)};
  request.Clear();
  for (size_t at = 0, step = DrawStep(caller, bytes.size()); at < bytes.size(); at += step) {
    request.set_content(Piece(bytes, at, step));
    requests.push_back(Serialize(request));
  }
  MXQ_ASSIGN_OR_RETURN(const auto response,
                       caller.Ask<v1::WriteTensorResponse>("WriteTensor", requests));
  MXQ_RETURN_IF_ERROR(Expect(response.tensor().size_bytes() == std::ssize(bytes), "a wrong size"));
  return response.tensor().name();
}

absl::StatusOr<Bytes> Download(Caller& caller, const std::string& name) {
  MXQ_ASSIGN_OR_RETURN(const Messages replies,
                       caller.Call("ReadTensor", Naming<v1::ReadTensorRequest>(name)));
  Bytes bytes;
  for (const grpc::ByteBuffer& reply : replies) {
    v1::ReadTensorResponse response;
    MXQ_RETURN_IF_ERROR(Parse(reply, response));
    MXQ_RETURN_IF_ERROR(Append(bytes, response.offset(), response.content()));
  }
  return bytes;
}

absl::Status Delete(Caller& caller, const std::string& name) {
  return caller.Call("DeleteTensor", Naming<v1::DeleteTensorRequest>(name)).status();
}

// Insists, so that an output is checked even if a mishap befalls the first attempts to read it.
absl::StatusOr<Bytes> Take(Caller& caller, const std::string& name) {
  absl::StatusOr<Bytes> bytes = Download(caller, name);
  for (int tries = 1; tries < 10 && absl::IsAborted(bytes.status()); ++tries) {
    bytes = Download(caller, name);
  }
  MXQ_RETURN_IF_ERROR(bytes.status());
  if (absl::Status gone = Delete(caller, name); !gone.ok() && !absl::IsAborted(gone)) return gone;
  return bytes;
}

absl::Status TensorLife(Caller& caller, const Case& work) {
  const Bytes& bytes = work.input(work.plan().inputs().front());
  MXQ_ASSIGN_OR_RETURN(const std::string name, Upload(caller, bytes));
  const Messages get = Naming<v1::GetTensorRequest>(name);
  MXQ_ASSIGN_OR_RETURN(const auto got, caller.Ask<v1::GetTensorResponse>("GetTensor", get));
  MXQ_RETURN_IF_ERROR(Expect(got.tensor().size_bytes() == std::ssize(bytes), "a wrong size"));
  MXQ_ASSIGN_OR_RETURN(const Bytes back, Download(caller, name));
  MXQ_RETURN_IF_ERROR(Expect(back == bytes, "a tensor came back changed"));
  MXQ_RETURN_IF_ERROR(Delete(caller, name));
  return caller.Call("GetTensor", get, absl::StatusCode::kNotFound).status();
}

absl::Status Info(Caller& caller, const Case& /*work*/) {
  MXQ_ASSIGN_OR_RETURN(const auto info,
                       caller.Ask<v1::GetServerInfoResponse>(
                           "GetServerInfo", {Serialize(v1::GetServerInfoRequest())}));
  return Expect(info.version() == Version(), "a wrong version");
}

// Takes as much staging as any stream does, at times for long enough that others queue, and sends
// too little.
absl::Status Hog(Caller& caller, const Case& /*work*/) {
  v1::StreamQuantizeRequest first;
  ToProto(Plan::Create(QuantizeSpec{{{1 << 30}}}).value(), *first.mutable_spec());
  v1::StreamQuantizeRequest second;
  second.set_values("few");
  const Messages requests = {Serialize(first), Serialize(second)};
  constexpr absl::StatusCode kExpected = absl::StatusCode::kInvalidArgument;
  return caller.random()() % 8 == 0
             ? caller.CallSlowly("StreamQuantize", requests, kExpected).status()
             : caller.Call("StreamQuantize", requests, kExpected).status();
}

// The scenarios that quantize or dequantize.
template <typename Rpc>
class Computing {
 public:
  static absl::Status Unary(Caller& caller, const Case& work) {
    if (work.plan().total_bytes() > kMostUnaryBytes) return Stream(caller, work);
    MXQ_ASSIGN_OR_RETURN(const auto response,
                         caller.Ask<Response>(Rpc::kName, {Serialize(InlineRequest(work))}));
    Result result = {.statistics = StatisticsOf(response)};
    for (const Part part : work.plan().outputs()) {
      MXQ_RETURN_IF_ERROR(
          Append(result.parts[part], 0, OperandAt(response, OutputField<Rpc>(part)).content()));
    }
    return work.Check(result);
  }

  static absl::Status Stream(Caller& caller, const Case& work) {
    MXQ_ASSIGN_OR_RETURN(const Messages replies,
                         caller.Call(StreamName(), StreamRequests(caller, work)));
    Result result;
    for (const grpc::ByteBuffer& reply : replies) {
      typename Rpc::StreamResponse response;
      MXQ_RETURN_IF_ERROR(Parse(reply, response));
      result.statistics += StatisticsOf(response);
      if (!response.has_chunk()) continue;
      const v1::Chunk& chunk = response.chunk();
      MXQ_ASSIGN_OR_RETURN(const Part part, FromProto(chunk.part()));
      MXQ_RETURN_IF_ERROR(Append(result.parts[part], chunk.offset(), chunk.content()));
    }
    return work.Check(result);
  }

  static absl::Status Resident(Caller& caller, const Case& work) {
    Request request = InlineRequest(work);
    const Part first = work.plan().inputs().front();
    MXQ_ASSIGN_OR_RETURN(const std::string name, Upload(caller, work.input(first)));
    MutableOperandAt(request, Rpc::kInputFields[0]).set_tensor(name);
    request.set_keep_resident(true);
    request.set_ttl_seconds(kTimeToLive.count());
    MXQ_ASSIGN_OR_RETURN(const auto response,
                         caller.Ask<Response>(Rpc::kName, {Serialize(request)}));
    Result result = {.statistics = StatisticsOf(response)};
    for (const Part part : work.plan().outputs()) {
      MXQ_ASSIGN_OR_RETURN(result.parts[part],
                           Take(caller, OperandAt(response, OutputField<Rpc>(part)).tensor()));
    }
    MXQ_RETURN_IF_ERROR(work.Check(result));
    return Delete(caller, name);
  }

  static absl::Status BadUnary(Caller& caller, const Case& work) {
    if (work.plan().total_bytes() > kMostUnaryBytes) return BadStream(caller, work);
    Request request = InlineRequest(work);
    v1::Operand& first = MutableOperandAt(request, Rpc::kInputFields[0]);
    absl::StatusCode expected = absl::StatusCode::kInvalidArgument;
    switch (caller.random()() % 4) {
      case 0:
        request.clear_spec();
        break;
      case 1:
        request.mutable_spec()->mutable_encoding()->add_shape(-1);
        break;
      case 2:
        first.mutable_content()->push_back('x');
        break;
      default:
        first.set_tensor("absent");
        expected = absl::StatusCode::kNotFound;
    }
    return caller.Call(Rpc::kName, {Serialize(request)}, expected).status();
  }

  static absl::Status BadStream(Caller& caller, const Case& work) {
    Messages requests = StreamRequests(caller, work);
    const grpc::Slice garbage(std::string(9, '\xFF'));
    const uint64_t flaw = caller.random()() % 3;
    if (flaw == 0 && requests.size() > 1) {
      requests.pop_back();
    } else if (flaw == 1) {
      requests.push_back(grpc::ByteBuffer(requests.back()));  // Too many bytes, or a second spec.
    } else {
      requests[caller.random()() % requests.size()] = grpc::ByteBuffer(&garbage, 1);
    }
    return caller.Call(StreamName(), requests, absl::StatusCode::kInvalidArgument).status();
  }

 private:
  using Request = typename Rpc::Request;
  using Response = typename Rpc::Response;

  static std::string StreamName() { return std::string("Stream") + Rpc::kName; }

  static Statistics StatisticsOf(const auto& response) {
    if constexpr (HasStatistics<Rpc>) return FromProto(response.statistics());
    return {};
  }

  static Request InlineRequest(const Case& work) {
    Request request;
    ToProto(work.plan(), *request.mutable_spec());
    for (const Part part : work.plan().inputs()) {
      MutableOperandAt(request, Rpc::kInputFields[OperandOf(work.plan(), part).slot])
          .set_content(Piece(work.input(part)));
    }
    return request;
  }

  // Scales and row weights go with the spec, and an activation's input in step with the values.
  static Messages StreamRequests(Caller& caller, const Case& work) {
    const Plan& plan = work.plan();
    typename Rpc::StreamRequest request;
    const auto set = [&](Part part, std::string bytes) {
      const int field = Rpc::kStreamFields[OperandOf(plan, part).slot];
      request.GetReflection()->SetString(
          &request, request.GetDescriptor()->FindFieldByNumber(field), std::move(bytes));
    };
    std::span<const Part> in_step = plan.inputs();
    ToProto(plan, *request.mutable_spec());
    while (!IsMatrix(in_step.back())) {
      set(in_step.back(), Piece(work.input(in_step.back())));
      in_step = in_step.first(in_step.size() - 1);
    }
    Messages requests = {Serialize(request)};
    request.Clear();
    const size_t bytes = plan.bytes(in_step.front());
    for (size_t at = 0, step = DrawStep(caller, bytes); at < bytes; at += step) {
      for (const Part part : in_step) {
        const size_t times = plan.bytes(part) / bytes;
        set(part, Piece(work.input(part), at * times, step * times));
      }
      requests.push_back(Serialize(request));
    }
    return requests;
  }
};

struct Scenario {
  int percent;
  absl::Status (*play)(Caller&, const Case&);
};

template <typename Rpc>
constexpr std::array<Scenario, 9> kScenarios = {{{35, Computing<Rpc>::Unary},
                                                 {35, Computing<Rpc>::Stream},
                                                 {6, Computing<Rpc>::Resident},
                                                 {5, Computing<Rpc>::BadUnary},
                                                 {5, Computing<Rpc>::BadStream},
                                                 {5, TensorLife},
                                                 {4, Multiply},
                                                 {3, Hog},
                                                 {2, Info}}};

}  // namespace

absl::Status PlayAnyScenario(Caller& caller, const Case& work) {
  const auto& scenarios = work.plan().operation() == Operation::kQuantize
                              ? kScenarios<QuantizeMessages>
                              : kScenarios<DequantizeMessages>;
  auto scenario = scenarios.begin();
  for (int draw = caller.random()() % 100; draw >= scenario->percent; ++scenario) {
    draw -= scenario->percent;
  }
  caller.BeginScenario();
  absl::Status status = scenario->play(caller, work);
  if (absl::IsAborted(status)) status = caller.DeleteScenarioTensors();
  return absl::IsAborted(status) ? absl::OkStatus() : status;
}

}  // namespace mxq::soak
