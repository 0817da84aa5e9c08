// A program as users of ONNX Runtime write it. It is linked with the real library, and knows
// nothing of Keel.
//
//   client MODEL cpu|cuda|tensorrt[,KEY=VALUE...] RUNS [NAME TYPE SHAPE FILE]...
//
// It describes the model, and writes each output as output_N.bin. With RUNS, it times that many.
#ifdef _WIN32
#include <windows.h>

#include <shellapi.h>
#else
#include <dlfcn.h>
#endif

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <sstream>
#include <thread>

namespace {

using Bytes = std::string;
using Words = std::vector<std::string>;

#ifdef _WIN32
void* cuda_function(const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(LoadLibraryW(L"cudart64_12.dll"), name));
}

// In UTF-8, which `argv` is not.
Words arguments_of(int count, char**) {
  wchar_t** const wide = CommandLineToArgvW(GetCommandLineW(), &count);
  Words words;
  for (int i = 1; i < count; ++i) words.push_back(std::filesystem::path(wide[i]).string());
  return words;
}
#else
void* cuda_function(const char* name) { return dlsym(dlopen("libcudart.so", RTLD_NOW), name); }

Words arguments_of(int count, char** words) { return {words + 1, words + count}; }
#endif

std::filesystem::path path_of(const std::string& utf8) {
  return std::u8string(utf8.begin(), utf8.end());
}

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected that " + what);
}

template <typename Call>
void require_refusal(OrtErrorCode code, const std::string& what, const Call& call) {
  try {
    call();
  } catch (const Ort::Exception& error) {
    return require(error.GetOrtErrorCode() == code,
                   what + " has another code than: " + error.what());
  }
  require(false, what + " is refused");
}

Words split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

std::vector<const char*> pointers(const Words& words) {
  std::vector<const char*> all(words.size());
  std::transform(words.begin(), words.end(), all.begin(),
                 [](const std::string& word) { return word.c_str(); });
  return all;
}

Bytes read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void copy(void* to, const void* from, size_t bytes, bool has_gpu) {
  constexpr int kEitherWay = 4;
  if (!has_gpu) return static_cast<void>(std::memcpy(to, from, bytes));
  void* function = cuda_function("cudaMemcpy");
  require(function && reinterpret_cast<int (*)(void*, const void*, size_t, int)>(function)(
                          to, from, bytes, kEitherWay) == 0,
          "cudaMemcpy works");
}

std::vector<Bytes> contents(const std::vector<Ort::Value>& values, bool has_gpu = false) {
  std::vector<Bytes> all;
  for (const Ort::Value& value : values) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    const auto type = info.GetElementType();
    const size_t size = type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64     ? 8
                        : type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 ? 2
                                                                        : 4;
    Bytes& bytes = all.emplace_back(info.GetElementCount() * size, '\0');
    require((value.GetTensorMemoryInfo().GetAllocatorName() == "Cuda") == has_gpu,
            "it is where it was bound");
    if (!bytes.empty()) copy(bytes.data(), value.GetTensorData<void>(), bytes.size(), has_gpu);
  }
  return all;
}

std::vector<const void*> addresses(const std::vector<Ort::Value>& values) {
  std::vector<const void*> all(values.size());
  std::transform(values.begin(), values.end(), all.begin(),
                 [](const Ort::Value& value) { return value.GetTensorData<void>(); });
  return all;
}

bool is_pinned(const void* memory) {
  void* function = cuda_function("cudaHostGetFlags");
  unsigned flags = 0;
  return reinterpret_cast<int (*)(unsigned*, const void*)>(function)(&flags, memory) == 0;
}

void describe(const std::string& role, const char* name,
              const Ort::ConstTensorTypeAndShapeInfo& info) {
  std::cout << role << ' ' << name << ' ' << info.GetElementType();
  for (const int64_t size : info.GetShape()) std::cout << ' ' << size;
  std::cout << '\n';
}

Ort::SessionOptions options_for(const std::string& provider) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  const Words words = split(provider, ',');
  Words keys;
  Words values;
  for (size_t i = 1; i < words.size(); ++i) {
    keys.push_back(split(words[i], '=').front());
    values.push_back(split(words[i], '=').back());
    if (words[0] == "cpu") options.AddConfigEntry(keys.back().c_str(), values.back().c_str());
  }
  const OrtApi& api = Ort::GetApi();
  if (words[0] == "cuda") {
    OrtCUDAProviderOptions cuda;
    if (!keys.empty()) cuda.gpu_mem_limit = std::stoull(values.front());
    options.AppendExecutionProvider_CUDA(cuda);
  } else if (words[0] == "tensorrt") {
    OrtTensorRTProviderOptionsV2* keyed = nullptr;
    Ort::ThrowOnError(api.CreateTensorRTProviderOptions(&keyed));
    const std::unique_ptr<OrtTensorRTProviderOptionsV2,
                          decltype(api.ReleaseTensorRTProviderOptions)>
        owner(keyed, api.ReleaseTensorRTProviderOptions);
    Ort::ThrowOnError(api.UpdateTensorRTProviderOptions(keyed, pointers(keys).data(),
                                                        pointers(values).data(), keys.size()));
    options.AppendExecutionProvider_TensorRT_V2(*keyed);
  }
  return options;
}

class Client {
 public:
  explicit Client(const Words& arguments)
      : has_gpu_(!arguments[1].starts_with("cpu")),
        session_(env_, path_of(arguments[0]).c_str(), options_for(arguments[1])) {
    const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    buffers_.reserve(arguments.size());
    for (size_t i = 3; i + 3 < arguments.size(); i += 4) {
      std::vector<int64_t> shape;
      for (const std::string& size : split(arguments[i + 2], 'x'))
        shape.push_back(std::stoll(size));
      Bytes& bytes = buffers_.emplace_back(read_file(arguments[i + 3]));
      input_names_.push_back(arguments[i]);
      inputs_.push_back(Ort::Value::CreateTensor(
          host, bytes.data(), bytes.size(), shape.data(), shape.size(),
          static_cast<ONNXTensorElementDataType>(std::stoi(arguments[i + 1]))));
    }
    for (size_t i = 0; i < session_.GetOutputCount(); ++i)
      output_names_.emplace_back(session_.GetOutputNameAllocated(i, allocator_).get());
    input_pointers_ = pointers(input_names_);
    output_pointers_ = pointers(output_names_);
  }

  std::vector<Ort::Value> run(const Ort::RunOptions& options = Ort::RunOptions(nullptr)) {
    return session_.Run(options, input_pointers_.data(), inputs_.data(), inputs_.size(),
                        output_pointers_.data(), output_pointers_.size());
  }

  void describe_model() {
    for (size_t i = 0; i < session_.GetInputCount(); ++i)
      describe("input", session_.GetInputNameAllocated(i, allocator_).get(),
               session_.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo());
    const Ort::ModelMetadata metadata = session_.GetModelMetadata();
    std::cout << "about " << metadata.GetProducerNameAllocated(allocator_).get() << ' '
              << metadata.GetGraphNameAllocated(allocator_).get() << ' ' << metadata.GetVersion()
              << '\n';
    for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(allocator_))
      std::cout << "metadata " << key.get() << ' '
                << metadata.LookupCustomMetadataMapAllocated(key.get(), allocator_).get() << '\n';
  }

  std::vector<Bytes> write_outputs() {
    std::vector<Ort::Value> outputs = run();
    for (size_t i = 0; i < outputs.size(); ++i)
      describe("output", output_pointers_[i], outputs[i].GetTypeInfo().GetTensorTypeAndShapeInfo());
    std::vector<Bytes> all = contents(outputs);
    for (size_t i = 0; i < all.size(); ++i)
      std::ofstream("output_" + std::to_string(i) + ".bin", std::ios::binary) << all[i];
    return all;
  }

  void make_mistakes() {
    const int64_t shape[] = {1, 1, 1, 1, 1, 2};
    Ort::Value wrong =
        Ort::Value::CreateTensor(allocator_, shape, std::size(shape),
                                 inputs_[0].GetTensorTypeAndShapeInfo().GetElementType());
    std::swap(wrong, inputs_[0]);
    require_refusal(ORT_INVALID_ARGUMENT, "a wrong shape", [&] { run(); });
    std::swap(wrong, inputs_[0]);
    for (std::vector<const char*>* names : {&input_pointers_, &output_pointers_}) {
      const char* const right = std::exchange(names->front(), "nonesuch");
      require_refusal(ORT_INVALID_ARGUMENT, "a wrong name", [&] { run(); });
      names->front() = right;
    }
    require_refusal(ORT_NO_SUCHFILE, "a missing file",
                    [&] { Ort::Session(env_, ORT_TSTR("nonesuch.onnx"), {}); });
    require_refusal(ORT_INVALID_PROTOBUF, "text", [&] { Ort::Session(env_, "no model", 8, {}); });
    Ort::RunOptions stopped;
    require_refusal(ORT_FAIL, "a terminated run", [&] { run(stopped.SetTerminate()); });
    run(stopped.UnsetTerminate());
  }

  // With every tensor on the session's device.
  std::vector<Bytes> run_bound() {
    const Ort::MemoryInfo device(has_gpu_ ? "Cuda" : "Cpu", OrtDeviceAllocator, 0,
                                 OrtMemTypeDefault);
    Ort::Allocator allocator(session_, device);
    Ort::IoBinding binding(session_);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto info = inputs_[i].GetTensorTypeAndShapeInfo();
      const std::vector<int64_t> shape = info.GetShape();
      Ort::Value value =
          Ort::Value::CreateTensor(allocator, shape.data(), shape.size(), info.GetElementType());
      copy(value.GetTensorMutableData<void>(), buffers_[i].data(), buffers_[i].size(), has_gpu_);
      binding.BindInput(input_pointers_[i], value);
    }
    for (const char* name : output_pointers_) binding.BindOutput(name, device);
    binding.SynchronizeInputs();
    session_.Run({}, binding);
    require(binding.GetOutputNames() == output_names_, "the bound outputs have their names");

    const std::vector<Ort::Value> made = binding.GetOutputValues();
    session_.Run({}, binding);
    require(addresses(binding.GetOutputValues()) == addresses(made), "outputs stay in place");
    for (size_t i = 0; i < made.size(); ++i) binding.BindOutput(output_pointers_[i], made[i]);
    session_.Run({}, binding);
    binding.SynchronizeOutputs();
    return contents(binding.GetOutputValues(), has_gpu_);
  }

  // A GPU's session copies the host's tensors as they are bound, so a client may refill them.
  std::vector<Bytes> run_bound_from_host() {
    const Ort::MemoryInfo pinned("CudaPinned", OrtDeviceAllocator, 0, OrtMemTypeCPUOutput);
    require(is_pinned(Ort::Allocator(session_, pinned).GetAllocation(1).get()),
            "a block is pinned");
    Ort::IoBinding binding(session_);
    for (size_t i = 0; i < inputs_.size(); ++i) binding.BindInput(input_pointers_[i], inputs_[i]);
    for (const char* name : output_pointers_) binding.BindOutput(name, pinned);
    const std::vector<Bytes> saved = buffers_;
    for (Bytes& bytes : buffers_) std::fill(bytes.begin(), bytes.end(), '\0');
    session_.Run({}, binding);
    for (size_t i = 0; i < saved.size(); ++i) saved[i].copy(buffers_[i].data(), saved[i].size());
    require(is_pinned(addresses(binding.GetOutputValues()).front()), "an output is pinned");
    return contents(binding.GetOutputValues());
  }

#if ORT_API_VERSION >= 23
  // Each is called back on another thread. The last asks for an output that there is not.
  void check_async_runs(const std::vector<Bytes>& expected) {
    struct Call {
      std::vector<Ort::Value> outputs;
      std::atomic<int> code = -1;
      std::thread::id thread;
    };
    std::array<Call, 6> calls;
    std::vector<const char*> wrong = output_pointers_;
    wrong.front() = "nonesuch";
    const Ort::RunOptions options;
    for (Call& call : calls) {
      call.outputs.resize(wrong.size());
      session_.RunAsync(
          options, input_pointers_.data(), inputs_.data(), inputs_.size(),
          (&call == &calls.back() ? wrong : output_pointers_).data(), call.outputs.data(),
          wrong.size(),
          [](void* param, OrtValue**, size_t, OrtStatus* status) {
            Call& ended = *static_cast<Call*>(param);
            ended.thread = std::this_thread::get_id();
            ended.code = status ? Ort::Status(status).GetErrorCode() : ORT_OK;
          },
          &call);
    }
    for (Call& call : calls) {
      while (call.code < 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const int code = call.code;
      require(call.thread != std::this_thread::get_id(), "RunAsync uses another thread");
      require(&call == &calls.back() ? code == ORT_INVALID_ARGUMENT
                                     : code == ORT_OK && contents(call.outputs) == expected,
              "RunAsync gives what Run does");
    }
  }

  void check_ports() {
    const std::vector<Ort::ValueInfo> inputs = session_.GetInputs();
    require(inputs.size() == session_.GetInputCount(), "GetInputs gives every input");
    for (size_t i = 0; i < inputs.size(); ++i)
      require(inputs[i].GetName() == session_.GetInputNames()[i] &&
                  inputs[i].TypeInfo().GetTensorTypeAndShapeInfo().GetShape() ==
                      session_.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetShape(),
              "GetInputs gives names and shapes");
    require(session_.GetOutputs().back().GetName() == output_names_.back(), "outputs have names");
    for (const auto& all : {session_.GetMemoryInfoForInputs(), session_.GetMemoryInfoForOutputs()})
      require(all.back().GetAllocatorName() == (has_gpu_ ? "Cuda" : "Cpu"),
              "tensors belong on the session's device");
  }

  void check_devices() {
    const std::string provider = has_gpu_ ? "CUDAExecutionProvider" : "CPUExecutionProvider";
    const std::vector<Ort::ConstEpDevice> all = env_.GetEpDevices();
    const auto found = std::find_if(all.begin(), all.end(), [&](const Ort::ConstEpDevice& each) {
      return each.EpName() == provider;
    });
    require(found != all.end() && found->EpMetadata().GetValue("version") &&
                found->Device().Type() ==
                    (has_gpu_ ? OrtHardwareDeviceType_GPU : OrtHardwareDeviceType_CPU),
            "the session's device is listed");
    Ort::SessionOptions().AppendExecutionProvider_V2(env_, {*found}, Ort::KeyValuePairs());
    require(session_.GetEpDeviceForInputs().front().EpName() == provider, "inputs have a device");

    const OrtApi& api = Ort::GetApi();
    require_refusal(ORT_FAIL, "a missing GPU",
                    [&] { Ort::ThrowOnError(api.SetCurrentGpuDeviceId(999)); });
    if (!has_gpu_) return;
    int gpu = -1;
    Ort::ThrowOnError(api.SetCurrentGpuDeviceId(0));
    Ort::ThrowOnError(api.GetCurrentGpuDeviceId(&gpu));
    require(gpu == 0, "the current GPU is the one that was set");
  }
#endif

  void check_alignment() {
    std::vector<const void*> blocks;
    std::vector<Ort::MemoryAllocation> held;
    for (size_t bytes = 1; bytes < 100; bytes += 7)
      blocks.push_back(held.emplace_back(allocator_.GetAllocation(bytes)).get());
    const std::vector<Ort::Value> outputs = run();
    blocks.push_back(addresses(outputs).front());
    for (const void* block : blocks)
      require(reinterpret_cast<uintptr_t>(block) % 64 == 0, "memory is aligned to 64 bytes");
  }

  bool has_gpu() const { return has_gpu_; }

 private:
  bool has_gpu_;
  Ort::Env env_{ORT_LOGGING_LEVEL_FATAL, "client"};
  Ort::Session session_;
  Ort::AllocatorWithDefaultOptions allocator_;
  std::vector<Bytes> buffers_;
  std::vector<Ort::Value> inputs_;
  Words input_names_;
  Words output_names_;
  std::vector<const char*> input_pointers_;
  std::vector<const char*> output_pointers_;
};

}  // namespace

int main(int argc, char** argv) try {
  require(argc > 3, "there are more arguments");
  Client client(arguments_of(argc, argv));
  std::cout << "version " << OrtGetApiBase()->GetVersionString() << '\n';
  client.describe_model();
  client.make_mistakes();
  const std::vector<Bytes> expected = client.write_outputs();
  require(client.run_bound() == expected, "a bound run gives the same");
  require(!client.has_gpu() || client.run_bound_from_host() == expected,
          "a run gives the same for inputs that were refilled after binding");
  client.check_alignment();
#if ORT_API_VERSION >= 23
  client.check_ports();
  client.check_devices();
  client.check_async_runs(expected);
#endif
  auto other = std::async(std::launch::async, [&] { return contents(client.run()); });
  require(contents(client.run()) == expected && other.get() == expected,
          "two runs at once give the same");

  const int runs = std::stoi(argv[3]);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < runs; ++i) client.run();
  if (runs > 0)
    std::cout << "microseconds "
              << std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                         .count() /
                     runs
              << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
