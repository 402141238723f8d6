// Each takes any bytes, and aborts if a parser breaks a promise. seeds.py gives examples of each.
#pragma once

#include <string_view>

namespace mxq::fuzz {

void FuzzChunk(std::string_view input);
void FuzzManifest(std::string_view input);
void FuzzModel(std::string_view input);
void FuzzOptions(std::string_view input);
void FuzzPayload(std::string_view input);
void FuzzSafetensors(std::string_view input);
void FuzzSpec(std::string_view input);
void FuzzText(std::string_view input);

}  // namespace mxq::fuzz
