// The commands that run a model. They need transformers, so the Python package has them.
#pragma once

#include <array>
#include <utility>

#include "absl/status/status.h"

namespace mxq::cli {

// Each one's name, and its line of help.
inline constexpr std::array kPythonCommands = {
    std::pair("calibrate", "Measure how a model uses its weights, for convert --calibration"),
    std::pair("evaluate", "Measure how far a conversion has moved a model's answers")};

// If the arguments name one, this process becomes the program that has it, or else that is an
// error.
absl::Status HandOverToPython(int argc, char** argv);

}  // namespace mxq::cli
