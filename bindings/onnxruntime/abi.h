// The parts of ONNX Runtime's C ABI whose layout a client sees. Its enumerations are ints.
#pragma once

#include <cstddef>
#include <cstdint>

namespace keel::ort {

constexpr uint32_t kNewestVersion = 32;
// Before these, CudaOptions ended ahead of its stream, and TensorRtOptions differed after its own.
constexpr uint32_t kFirstWithStreams = 7;
constexpr uint32_t kFirstWithTensorRtOptions = 9;

enum ErrorCode : int {
  kFail = 1,
  kInvalidArgument = 2,
  kNoSuchFile = 3,
  kInvalidProtobuf = 7,
  kNotImplemented = 9,
  kInvalidGraph = 10,
  kProviderFail = 11,
};

constexpr int kTensorType = 1;
constexpr int kWarningLevel = 2;
constexpr int kDefaultMemory = 0;
constexpr int kDeviceAllocator = 0;
constexpr int kCpuDevice = 0;
constexpr int kGpuDevice = 1;
constexpr int kHostAccessible = 5;
constexpr int kCpuOutputMemory = -1;
constexpr int kPreferGpu = 3;
constexpr int kMaxPerformance = 4;
constexpr uint32_t kNvidia = 0x10de;

struct MemoryInfo;
struct Status;
struct Value;

struct ApiBase {
  const void* (*get_api)(uint32_t version);
  const char* (*get_version_string)();
};

// A client's own may end after `info`, by its version, so no more is read.
struct Allocator {
  uint32_t version;
  void* (*alloc)(Allocator*, size_t);
  void (*free)(Allocator*, void*);
  const MemoryInfo* (*info)(const Allocator*);
  void* (*reserve)(Allocator*, size_t);
  Status* (*get_stats)(const Allocator*, void**);
  void* (*alloc_on_stream)(Allocator*, size_t, void*);
};

// These two have no size field and have grown, so they end here with the last field that is read.
struct CudaOptions {
  int device_id;
  int cudnn_conv_algo_search;
  size_t gpu_mem_limit;
  int arena_extend_strategy;
  int do_copy_in_default_stream;
  int has_user_compute_stream;
  void* user_compute_stream;
};

struct TensorRtOptions {
  int device_id;
  int has_user_compute_stream;
  void* user_compute_stream;
  int trt_max_partition_iterations;
  int trt_min_subgraph_size;
  size_t trt_max_workspace_size;
  int trt_fp16_enable;
  int trt_int8_enable;
  const char* trt_int8_calibration_table_name;
  int trt_int8_use_native_calibration_table;
  int trt_dla_enable;
  int trt_dla_core;
  int trt_dump_subgraphs;
  int trt_engine_cache_enable;
  const char* trt_engine_cache_path;
};

using LoggingFunction = void (*)(void* param, int severity, const char* category, const char* id,
                                 const char* location, const char* message);

// It owns the status.
using RunCallback = void (*)(void* param, Value** outputs, size_t count, Status* status);

}  // namespace keel::ort
