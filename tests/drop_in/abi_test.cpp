// Keel's declarations of ONNX Runtime's ABI, against its own header.
#include <gtest/gtest.h>
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <span>

#include "onnxruntime/table.h"
#include "onnxruntime/work_queue.h"

namespace keel::ort {
namespace {

struct Official {
  const char* name;
  bool is_marked_as_status;
  size_t slot = 0;
  std::string signature;  // Empty if the header is older than the entry.
  bool returns_status = false;
};

template <typename Result, typename... Args>
void fill(Official& entry, const OrtApi& api, Result (*const& member)(Args...) noexcept) {
  entry.slot = reinterpret_cast<void* const*>(&member) - reinterpret_cast<void* const*>(&api);
  entry.signature = signature_of(static_cast<Result (*)(Args...)>(member));
  entry.returns_status = std::is_same_v<Result, OrtStatus*>;
}

template <typename Result, typename... Args>
void fill(Official& entry, const OrtApi& api, Result (*const& member)(Args...)) {
  fill(entry, api, reinterpret_cast<Result (*const&)(Args...) noexcept>(member));
}

template <typename Api>
std::vector<Official> official_entries(const Api& api) {
  std::vector<Official> all;
#define SLOT(name, is_status)        \
  all.push_back({#name, is_status}); \
  if constexpr (requires { api.name; }) fill(all.back(), api, api.name);
#define ENTRY(name) SLOT(name, true)
#define PLAIN(name) SLOT(name, false)
#include "onnxruntime/slots.inc"
  return all;
}

const OrtApi& keels() { return *reinterpret_cast<const OrtApi*>(table().slots.data()); }

TEST(OnnxRuntimeAbi, EverySlotHasItsPlaceAndItsArguments) {
  const std::vector<Official> entries = official_entries(keels());
  ASSERT_GE(entries.size(), sizeof(OrtApi) / sizeof(void*));
  for (size_t slot = 0; slot < sizeof(OrtApi) / sizeof(void*); ++slot) {
    const Official& entry = entries[slot];
    SCOPED_TRACE(entry.name);
    EXPECT_FALSE(entry.signature.empty());
    EXPECT_EQ(entry.slot, slot);
    EXPECT_EQ(entry.is_marked_as_status, entry.returns_status);
    const std::string& own = table().signatures[slot];
    EXPECT_EQ(own.empty() ? entry.signature : own, entry.signature);
  }
}

#define SAME_FIELD(Ours, Theirs, ours, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs))
#define CUDA_FIELD(name) SAME_FIELD(CudaOptions, OrtCUDAProviderOptions, name, name)
#define TENSORRT_FIELD(name) SAME_FIELD(TensorRtOptions, OrtTensorRTProviderOptions, name, name)

// NOLINTBEGIN(bugprone-sizeof-expression)
static_assert(sizeof(ApiBase) == sizeof(OrtApiBase) && sizeof(Allocator) == sizeof(OrtAllocator));
SAME_FIELD(ApiBase, OrtApiBase, get_version_string, GetVersionString);
SAME_FIELD(Allocator, OrtAllocator, alloc, Alloc);
SAME_FIELD(Allocator, OrtAllocator, free, Free);
SAME_FIELD(Allocator, OrtAllocator, info, Info);
SAME_FIELD(Allocator, OrtAllocator, reserve, Reserve);
CUDA_FIELD(device_id);
CUDA_FIELD(gpu_mem_limit);
CUDA_FIELD(has_user_compute_stream);
CUDA_FIELD(user_compute_stream);
TENSORRT_FIELD(device_id);
TENSORRT_FIELD(has_user_compute_stream);
TENSORRT_FIELD(user_compute_stream);
TENSORRT_FIELD(trt_fp16_enable);
TENSORRT_FIELD(trt_int8_enable);
TENSORRT_FIELD(trt_engine_cache_enable);
TENSORRT_FIELD(trt_engine_cache_path);
// NOLINTEND(bugprone-sizeof-expression)

constexpr std::pair<int, int> kNumbers[] = {
    {kFail, ORT_FAIL},
    {kInvalidArgument, ORT_INVALID_ARGUMENT},
    {kNoSuchFile, ORT_NO_SUCHFILE},
    {kInvalidProtobuf, ORT_INVALID_PROTOBUF},
    {kNotImplemented, ORT_NOT_IMPLEMENTED},
    {kInvalidGraph, ORT_INVALID_GRAPH},
    {kProviderFail, ORT_EP_FAIL},
    {kTensorType, ONNX_TYPE_TENSOR},
    {kWarningLevel, ORT_LOGGING_LEVEL_WARNING},
    {kDefaultMemory, OrtMemTypeDefault},
    {kDeviceAllocator, OrtDeviceAllocator},
    {kCpuDevice, OrtMemoryInfoDeviceType_CPU},
    {kGpuDevice, OrtMemoryInfoDeviceType_GPU},
    {kHostAccessible, OrtDeviceMemoryType_HOST_ACCESSIBLE},
    {kCpuDevice, OrtHardwareDeviceType_CPU},
    {kGpuDevice, OrtHardwareDeviceType_GPU},
    {kCpuOutputMemory, OrtMemTypeCPUOutput},
    {kPreferGpu, OrtExecutionProviderDevicePolicy_PREFER_GPU},
    {kMaxPerformance, OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE},
};

TEST(OnnxRuntimeAbi, NumbersAgree) {
  for (const auto& [ours, theirs] : kNumbers) EXPECT_EQ(ours, theirs);
}

std::pair<OrtErrorCode, std::string> outcome(OrtStatus* status) {
  if (!status) return {ORT_OK, ""};
  std::pair result(keels().GetErrorCode(status), std::string(keels().GetErrorMessage(status)));
  keels().ReleaseStatus(status);
  return result;
}

TEST(OnnxRuntimeAbi, WhatKeelLacksIsNamed) {
  const auto [code, message] = outcome(keels().EnableOrtCustomOps(nullptr));
  EXPECT_EQ(code, ORT_NOT_IMPLEMENTED);
  EXPECT_TRUE(message.ends_with("EnableOrtCustomOps"));
  EXPECT_EQ(keels().GetTrainingApi(1), nullptr);
}

TEST(OnnxRuntimeAbi, TheOtherTablesHaveEverySlot) {
  const OrtCompileApi& compiler = *keels().GetCompileApi();
  compiler.ReleaseModelCompilationOptions(nullptr);
  EXPECT_EQ(outcome(compiler.CompileModel(nullptr, nullptr)).first, ORT_NOT_IMPLEMENTED);
  const std::span slots(reinterpret_cast<void* const*>(&compiler), sizeof compiler / sizeof(void*));
  EXPECT_EQ(std::ranges::count(slots, nullptr), 0);

  const OrtModelEditorApi& editor = *keels().GetModelEditorApi();
  EXPECT_EQ(outcome(editor.CreateGraph(nullptr)).first, ORT_NOT_IMPLEMENTED);
  EXPECT_EQ(outcome(editor.CreateTensorTypeInfo(nullptr, nullptr)).first, ORT_INVALID_ARGUMENT);
}

TEST(OnnxRuntimeAbi, PairsAreReplacedAndRemoved) {
  OrtKeyValuePairs* pairs = nullptr;
  keels().CreateKeyValuePairs(&pairs);
  for (const auto& [key, value] : {std::pair("a", "1"), {"b", "2"}, {"b", "3"}})
    keels().AddKeyValuePair(pairs, key, value);
  keels().RemoveKeyValuePair(pairs, "a");
  EXPECT_EQ(keels().GetKeyValue(pairs, "a"), nullptr);
  EXPECT_STREQ(keels().GetKeyValue(pairs, "b"), "3");
  keels().ReleaseKeyValuePairs(pairs);
}

// As when a client releases its session from a callback of RunAsync.
TEST(WorkQueue, AJobMayDestroyItsQueueAndTheOthersAreStillDone) {
  auto queue = std::make_unique<WorkQueue>();
  std::promise<void> all_are_pushed;
  const auto done_by_then = std::make_shared<std::promise<int>>();
  std::atomic<int> done = 0;
  queue->push([&, done_by_then] {
    all_are_pushed.get_future().wait();
    queue.reset();
    done_by_then->set_value(done);
  });
  for (int i = 0; i < 20; ++i) queue->push([&] { ++done; });
  all_are_pushed.set_value();
  EXPECT_EQ(done_by_then->get_future().get(), 20);
}

TEST(OnnxRuntimeAbi, TheShortOptionsOfRelease6AreNotOverrun) {
  const auto& api = *reinterpret_cast<const OrtApi*>(table(6).slots.data());
  OrtSessionOptions* options = nullptr;
  ASSERT_EQ(api.CreateSessionOptions(&options), nullptr);
  const std::vector<int64_t> given(3);  // The sanitizer guards its end.
  const auto code =
      outcome(api.SessionOptionsAppendExecutionProvider_CUDA(
                  options, reinterpret_cast<const OrtCUDAProviderOptions*>(given.data())))
          .first;
  EXPECT_TRUE(code == ORT_OK || code == ORT_EP_FAIL);
  api.ReleaseSessionOptions(options);
}

TEST(OnnxRuntimeAbi, EveryEntrySurvivesNullArguments) {
  const std::vector<Official> entries = official_entries(keels());
  for (size_t slot = 1; slot < Table::kSlots; ++slot) {
    using Nulls = OrtStatus* (*)(void*, void*, void*, void*, void*, void*, void*, void*);
    // Zero is a GPU's number.
    if (slot < entries.size() && entries[slot].name == std::string("SetCurrentGpuDeviceId"))
      continue;
    OrtStatus* status =
        reinterpret_cast<Nulls>(table().slots[slot])({}, {}, {}, {}, {}, {}, {}, {});
    if (slot < entries.size() && !entries[slot].is_marked_as_status) continue;
    const std::string_view name = slot < entries.size() ? entries[slot].name : "";
    const bool is_release = name.starts_with("ReleaseAvailable");
    EXPECT_EQ(outcome(status).first == ORT_OK, is_release) << slot;
  }
}

}  // namespace
}  // namespace keel::ort
