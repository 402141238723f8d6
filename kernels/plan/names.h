// The names of the enums that specs are made of.
#pragma once

#include "mxq/base/enum_names.h"
#include "mxq/kernels/format/block_format.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/spec.h"

MXQ_ENUM_NAMES(mxq::Format, "format", "mxfp8", "mxfp4", "nvfp4", "fp8-channel", "fp8-block");
MXQ_ENUM_NAMES(mxq::Dtype, "dtype", "bf16", "f16", "f32");
MXQ_ENUM_NAMES(mxq::Element, "element type", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz");
MXQ_ENUM_NAMES(mxq::ScaleRule, "scale rule", "rceil", "floor", "ceil", "even", "compressed-tensors",
               "nearest", "search");
MXQ_ENUM_NAMES(mxq::Direction, "direction", "rowwise", "colwise", "both");
MXQ_ENUM_NAMES(mxq::ScaleLayout, "scale layout", "compact", "swizzled", "gfx950");
MXQ_ENUM_NAMES(mxq::Activation, "activation", "none", "gelu", "qgelu", "silu", "relu", "srelu",
               "swiglu", "geglu", "swiglu-oss");
MXQ_ENUM_NAMES(mxq::ScaleBlock, "block", "1x32", "32x32");
MXQ_ENUM_NAMES(mxq::IndexType, "index type", "i32", "i64");
MXQ_ENUM_NAMES(mxq::Part, "part", "values", "activation_input", "rowwise_data", "rowwise_scales",
               "colwise_data", "colwise_scales", "dbias", "row_weights", "row_weights_gradient",
               "groups", "tensor_scales", "maxima", "column_weights");
MXQ_ENUM_NAMES(mxq::TensorScales, "source of tensor scales", "found", "given", "maxima");
