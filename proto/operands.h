// The messages of each operation, and which of their fields holds which operand.
#pragma once

#include <array>
#include <string>

#include "mxq/kernels/plan/operand.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/v1/quantization_service.pb.h"

namespace mxq {

// Input fields are in the order of Operand::slot. Output fields are
// in the order of Part.
struct QuantizeMessages {
  using Request = v1::QuantizeRequest;
  using Response = v1::QuantizeResponse;
  using StreamRequest = v1::StreamQuantizeRequest;
  using StreamResponse = v1::StreamQuantizeResponse;

  static constexpr char kName[] = "Quantize";
  static constexpr std::array<int, 6> kInputFields = {
      Request::kValuesFieldNumber,     Request::kActivationInputFieldNumber,
      Request::kRowWeightsFieldNumber, Request::kTensorScalesFieldNumber,
      Request::kGroupsFieldNumber,     Request::kColumnWeightsFieldNumber};
  static constexpr std::array<int, 6> kStreamFields = {
      StreamRequest::kValuesFieldNumber,     StreamRequest::kActivationInputFieldNumber,
      StreamRequest::kRowWeightsFieldNumber, StreamRequest::kTensorScalesFieldNumber,
      StreamRequest::kGroupsFieldNumber,     StreamRequest::kColumnWeightsFieldNumber};
  static constexpr std::array<int, 12> kOutputFields = {0,
                                                        0,
                                                        Response::kRowwiseDataFieldNumber,
                                                        Response::kRowwiseScalesFieldNumber,
                                                        Response::kColwiseDataFieldNumber,
                                                        Response::kColwiseScalesFieldNumber,
                                                        Response::kDbiasFieldNumber,
                                                        0,
                                                        Response::kRowWeightsGradientFieldNumber,
                                                        0,
                                                        Response::kTensorScalesFieldNumber,
                                                        Response::kMaximaFieldNumber};
};

struct DequantizeMessages {
  using Request = v1::DequantizeRequest;
  using Response = v1::DequantizeResponse;
  using StreamRequest = v1::StreamDequantizeRequest;
  using StreamResponse = v1::StreamDequantizeResponse;

  static constexpr char kName[] = "Dequantize";
  static constexpr std::array<int, 4> kInputFields = {
      Request::kDataFieldNumber, Request::kScalesFieldNumber, Request::kTensorScalesFieldNumber,
      Request::kGroupsFieldNumber};
  static constexpr std::array<int, 4> kStreamFields = {
      StreamRequest::kDataFieldNumber, StreamRequest::kScalesFieldNumber,
      StreamRequest::kTensorScalesFieldNumber, StreamRequest::kGroupsFieldNumber};
  static constexpr std::array<int, 1> kOutputFields = {Response::kValuesFieldNumber};
};

struct MatmulMessages {
  using Request = v1::MatmulRequest;
  using Response = v1::MatmulResponse;

  static constexpr char kName[] = "Matmul";
  static constexpr std::array<int, 6> kInputFields = {
      Request::kADataFieldNumber,  Request::kAScalesFieldNumber,
      Request::kBDataFieldNumber,  Request::kBScalesFieldNumber,
      Request::kGroupsFieldNumber, Request::kBTensorScalesFieldNumber};
  static constexpr std::array<int, 1> kOutputFields = {Response::kProductFieldNumber};
};

template <typename Messages>
constexpr int OutputField(Part part) {
  return Messages::kOutputFields[static_cast<size_t>(part)];
}

template <typename Messages>
concept HasStatistics = requires(typename Messages::Response response) { response.statistics(); };

// The field with this number: an Operand, or in a stream request, the ticket for some `bytes`.
const v1::Operand& OperandAt(const google::protobuf::Message& message, int field);
v1::Operand& MutableOperandAt(google::protobuf::Message& message, int field);
std::string TicketAt(const google::protobuf::Message& message, int field);

void AddInlineOperand(int field, grpc::Slice content, PayloadWriter& message);

// The error for a request that fills an input field which its plan does not read.
absl::Status UnreadInput(const google::protobuf::Message& request, int field);

}  // namespace mxq
