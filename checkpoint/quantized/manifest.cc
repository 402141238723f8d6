#include "mxq/checkpoint/quantized/manifest.h"

#include <algorithm>
#include <utility>

#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::checkpoint {
namespace {

constexpr char kTransposed[] = "transposed";

Json EncodeSpec(const QuantizeSpec& spec) {
  const Encoding& encoding = spec.encoding;
  Json json = {{"shape", encoding.shape},
               {"dtype", NameOf(spec.dtype)},
               {"direction", NameOf(encoding.direction)},
               {"scale_layout", NameOf(encoding.scale_layout)},
               {"rule", NameOf(spec.rule)}};
  if (encoding.format == Format::kMxfp8) {
    json["element"] = NameOf(encoding.element);
  } else {
    json["format"] = NameOf(encoding.format);
  }
  if (encoding.group_rows.size() > 1) json["group_rows"] = encoding.group_rows;
  if (encoding.transpose_colwise) json["colwise_order"] = kTransposed;
  if (spec.block != ScaleBlock::k1x32) json["block"] = NameOf(spec.block);
  if (spec.fusion.activation != Activation::kNone) {
    json[spec.fusion.backward ? "dact" : "act"] = NameOf(spec.fusion.activation);
  }
  return json;
}

absl::Status DecodeSpec(const Json& json, QuantizeSpec& spec) {
  Encoding& encoding = spec.encoding;
  MXQ_ASSIGN_OR_RETURN(encoding.shape, CountsMember(json, "shape"));
  MXQ_ASSIGN_OR_RETURN(spec.dtype, EnumMember<Dtype>(json, "dtype"));
  if (json.contains("format")) {
    MXQ_ASSIGN_OR_RETURN(encoding.format, EnumMember<Format>(json, "format"));
  }
  if (encoding.format == Format::kMxfp8) {
    MXQ_ASSIGN_OR_RETURN(encoding.element, EnumMember<Element>(json, "element"));
  }
  MXQ_ASSIGN_OR_RETURN(encoding.direction, EnumMember<Direction>(json, "direction"));
  MXQ_ASSIGN_OR_RETURN(encoding.scale_layout, EnumMember<ScaleLayout>(json, "scale_layout"));
  for (const char* key : {"act", "dact"}) {
    if (!json.contains(key)) continue;
    MXQ_ASSIGN_OR_RETURN(spec.fusion.activation, EnumMember<Activation>(json, key));
  }
  if (json.contains("colwise_order")) {
    encoding.transpose_colwise = Member(json, "colwise_order") == kTransposed;
    if (!encoding.transpose_colwise)
      return InvalidArgument("\"colwise_order\" must be \"transposed\"");
  }
  if (json.contains("block")) {
    MXQ_ASSIGN_OR_RETURN(spec.block, EnumMember<ScaleBlock>(json, "block"));
  }
  if (json.contains("group_rows")) {
    MXQ_ASSIGN_OR_RETURN(encoding.group_rows, CountsMember(json, "group_rows"));
  }
  return absl::OkStatus();
}

}  // namespace

std::string EncodeManifest(const Manifest& manifest) {
  Json tensors = Json::object();
  int version = 1;
  for (const auto& [name, spec] : manifest) {
    tensors[name] = EncodeSpec(spec);
    if (spec.encoding.transpose_colwise) version = std::max(version, 2);
    if (spec.encoding.format != Format::kMxfp8) version = 3;
  }
  return Dump({{"version", version}, {"tensors", std::move(tensors)}});
}

absl::StatusOr<Manifest> DecodeManifest(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kManifestVersion));
  const Json& tensors = Member(json, "tensors");
  if (!tensors.is_object()) return InvalidArgument("\"tensors\" must be an object");
  Manifest manifest;
  for (const auto& entry : tensors.items()) {
    MXQ_RETURN_IF_ERROR(AboutTensor(DecodeSpec(entry.value(), manifest[entry.key()]), entry.key()));
  }
  return manifest;
}

std::string NameOfPart(const std::string& tensor, Part part) { return tensor + "." + NameOf(part); }

}  // namespace mxq::checkpoint
