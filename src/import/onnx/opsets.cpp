#include "import/onnx/opsets.h"

#include <algorithm>

#include "base/format.h"

namespace keel::core::onnx {
namespace {

// Operators, and the attributes that each of them takes.
constexpr std::pair<std::string_view, std::string_view> kAttributeNames[] = {
    {"AffineGrid", "align_corners"},
    {"ArgMax ArgMin", "axis keepdims select_last_index"},
    {"Attention",
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"BatchNormalization", "epsilon momentum training_mode"},
    {"Bernoulli", "dtype seed"},
    {"BitCast", "to"},
    {"BitShift", "direction"},
    {"BlackmanWindow HannWindow", "output_datatype periodic"},
    {"Cast", "round_mode saturate to"},
    {"CastLike", "round_mode saturate"},
    {"CausalConvWithState", "activation dilation"},
    {"Celu Elu LeakyRelu SwiGLU Swish ThresholdedRelu", "alpha"},
    {"CenterCropPad", "axes"},
    {"Col2Im", "dilations pads strides"},
    {"Compress Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Softmax", "axis"},
    {"ConcatFromSequence", "axis new_axis"},
    {"Constant",
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", "value"},
    {"Conv ConvInteger QLinearConv", "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose",
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumProd CumSum", "exclusive reverse"},
    {"DFT", "inverse onesided"},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace SpaceToDepth", "blocksize mode"},
    {"DequantizeLinear", "axis block_size output_dtype"},
    {"Dropout", "seed"},
    {"Einsum", "equation"},
    {"EyeLike", "dtype k"},
    {"GRU",
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset"},
    {"GatherND", "batch_dims"},
    {"GeGLU Gelu", "approximate"},
    {"Gemm", "alpha beta transA transB"},
    {"GlobalLpPool", "p"},
    {"GridSample", "align_corners mode padding_mode"},
    {"GroupNormalization", "epsilon num_groups stash_type"},
    {"HammingWindow", "alpha beta output_datatype periodic"},
    {"HardSigmoid", "alpha beta"},
    {"If", "else_branch then_branch"},
    {"InstanceNormalization", "epsilon"},
    {"IsInf", "detect_negative detect_positive"},
    {"LRN", "alpha beta bias size"},
    {"LSTM",
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"},
    {"LayerNormalization RMSNormalization", "axis epsilon stash_type"},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"Loop SequenceMap", "body"},
    {"LpNormalization", "axis p"},
    {"LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxRoiPool", "pooled_shape spatial_scale"},
    {"MaxUnpool", "kernel_shape pads strides"},
    {"MeanVarianceNormalization", "axes epsilon"},
    {"MelWeightMatrix", "output_datatype"},
    {"Mod", "fmod"},
    {"Multinomial", "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "ignore_index reduction"},
    {"NonMaxSuppression", "center_point_box"},
    {"Optional", "type"},
    {"Pad", "mode"},
    {"QuantizeLinear", "axis block_size output_dtype precision saturate"},
    {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout"},
    {"RandomNormal", "dtype mean scale seed shape"},
    {"RandomNormalLike", "dtype mean scale seed"},
    {"RandomUniform", "dtype high low seed shape"},
    {"RandomUniformLike", "dtype high low seed"},
    {"Range", "stash_type"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare",
     "keepdims noop_with_empty_axes"},
    {"Reshape", "allowzero"},
    {"Resize",
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"ReverseSequence", "batch_axis time_axis"},
    {"RoiAlign",
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
    {"STFT", "onesided"},
    {"Scan",
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
    {"ScatterElements", "axis reduction"},
    {"ScatterND", "reduction"},
    {"Selu", "alpha gamma"},
    {"SequenceEmpty", "dtype"},
    {"Shape", "end start"},
    {"Shrink", "bias lambd"},
    {"Split", "axis num_outputs"},
    {"SplitToSequence", "axis keepdims"},
    {"TensorScatter", "axis mode"},
    {"TfIdfVectorizer",
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "pool_strings weights"},
    {"TopK", "axis largest sorted"},
    {"Transpose", "perm"},
    {"Trilu", "upper"},
    {"Unique", "axis sorted"},
};

bool has_word(std::string_view words, std::string_view word) {
  return format(" {} ", words).find(format(" {} ", word)) != std::string::npos;
}

}  // namespace

bool is_known_attribute(std::string_view op, std::string_view attribute) {
  return std::ranges::any_of(kAttributeNames, [&](const auto& names) {
    return has_word(names.first, op) && has_word(names.second, attribute);
  });
}

}  // namespace keel::core::onnx
