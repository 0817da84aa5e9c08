/* Keel's C API. Entries are only ever appended.
 *
 * A call that can fail returns a status: NULL for success, otherwise an object to pass to
 * keel_status_free. After a failure no output argument has been written. Whatever a call hands out
 * through a `**` argument belongs to the caller; a returned `const` pointer is borrowed from the
 * object it was asked of. The free functions accept NULL, and objects may be freed in any order.
 *
 * Models, engines, tensors, budgets and cancellations may be shared by threads. Options and
 * sessions take one call at a time, and any other function may be called from any thread. Arguments
 * are only read during the call, unless it says otherwise. Strings are UTF-8. Reports are JSON
 * objects, described in docs/api.md, that may gain keys.
 */
#ifndef KEEL_KEEL_H
#define KEEL_KEEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define KEEL_API /* The DLL's exports are listed apart, so its callers need no attribute. */
#else
#define KEEL_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct keel_status keel_status;
typedef struct keel_tensor keel_tensor;
typedef struct keel_options keel_options;
typedef struct keel_model keel_model;
typedef struct keel_engine keel_engine;
typedef struct keel_session keel_session;
typedef struct keel_cancellation keel_cancellation;
typedef struct keel_budget keel_budget;
typedef struct keel_jpeg_decoder keel_jpeg_decoder;

typedef enum keel_code {
  KEEL_OK = 0,
  KEEL_INVALID_MODEL = 1,
  KEEL_UNSUPPORTED = 2,
  KEEL_INVALID_INPUT = 3, /* Also a bad argument or option. */
  KEEL_OUT_OF_MEMORY = 4,
  KEEL_DEVICE_UNAVAILABLE = 5,
  KEEL_DEVICE_LOST = 6,
  KEEL_CANCELLED = 7,
  KEEL_IO = 8,
  KEEL_INTERNAL = 9
} keel_code;

/* Numbered as in ONNX's TensorProto.DataType. */
typedef enum keel_dtype {
  KEEL_FLOAT32 = 1,
  KEEL_UINT8 = 2,
  KEEL_INT8 = 3,
  KEEL_UINT16 = 4,
  KEEL_INT16 = 5,
  KEEL_INT32 = 6,
  KEEL_INT64 = 7,
  KEEL_BOOL = 9,
  KEEL_FLOAT16 = 10,
  KEEL_FLOAT64 = 11,
  KEEL_UINT32 = 12,
  KEEL_UINT64 = 13,
  KEEL_BFLOAT16 = 16
} keel_dtype;

KEEL_API const char* keel_version(void);
KEEL_API void keel_string_free(char* text);

/* "invalid_model" and so on. */
KEEL_API const char* keel_code_name(keel_code code);
KEEL_API keel_code keel_status_code(const keel_status* status);
KEEL_API const char* keel_status_message(const keel_status* status);
KEEL_API void keel_status_free(keel_status* status);

/* "float32" and so on; NULL for a number that is no keel_dtype. */
KEEL_API const char* keel_dtype_name(keel_dtype dtype);

/* A tensor is dense and row-major, and in host memory unless it is said to be on a GPU. */

/* A tensor of zeros that owns its memory. */
KEEL_API keel_status* keel_tensor_create(keel_dtype dtype, const int64_t* shape, size_t rank,
                                         keel_tensor** tensor);
/* A tensor over the caller's `bytes` bytes, which must outlive it and match the shape. */
KEEL_API keel_status* keel_tensor_borrow(keel_dtype dtype, const int64_t* shape, size_t rank,
                                         void* data, size_t bytes, keel_tensor** tensor);
/* Reads a NumPy .npy file or an ONNX TensorProto. */
KEEL_API keel_status* keel_tensor_load(const char* path, keel_tensor** tensor);
/* Writes a .npy file, whole or not at all. NumPy has no bfloat16, which is widened to float32. */
KEEL_API keel_status* keel_tensor_save(const keel_tensor* tensor, const char* path);
/* A copy with another element type, converted as ONNX's Cast does. */
KEEL_API keel_status* keel_tensor_cast(const keel_tensor* tensor, keel_dtype dtype,
                                       keel_tensor** copy);
/* The name in the TensorProto it was read from, or of the output it is; otherwise "". */
KEEL_API const char* keel_tensor_name(const keel_tensor* tensor);
KEEL_API keel_dtype keel_tensor_dtype(const keel_tensor* tensor);
KEEL_API size_t keel_tensor_rank(const keel_tensor* tensor);
KEEL_API const int64_t* keel_tensor_shape(const keel_tensor* tensor);
KEEL_API size_t keel_tensor_bytes(const keel_tensor* tensor);
KEEL_API void* keel_tensor_data(const keel_tensor* tensor);
KEEL_API void keel_tensor_free(keel_tensor* tensor);

/* Options are set by key, and a value is checked as it is set:
 *   device     cpu, cuda, cuda:N or reference. Default: cuda if there is a GPU, otherwise cpu.
 *   precision  fp32 (default), tf32, fp16, bf16, int8 or fp8.
 *   calibration  A folder of samples, which int8 and fp8 need: see docs/quantisation.md.
 *   max-error  What int8 or fp8 may lose of the results, from 0 to 1. Default: 0.04 or 0.15.
 *   memory     The budget on the device, in bytes or with a unit: 1.5GiB, 800MB. Default: what
 *              is free. A run that needs more is tiled.
 *   threads    CPU threads. Default: the cores that this process may use.
 *   seed       Of a model's random operators, from 0 to 2^64 - 1. Default: a new one each time.
 *   isolate    true or false (default). If true, the engine lives in a worker process. A fault or
 *              a kill there gives KEEL_DEVICE_LOST, and the next run starts a new worker. */
KEEL_API keel_status* keel_options_create(keel_options** options);
KEEL_API keel_status* keel_options_set(keel_options* options, const char* key, const char* value);
/* Adds a copy of one run's inputs to those of the calibration folder, which is then optional. They
 * are given as to keel_session_run. */
KEEL_API keel_status* keel_options_add_sample(keel_options* options, const char* const* names,
                                              const keel_tensor* const* inputs, size_t input_count);
KEEL_API void keel_options_free(keel_options* options);

/* Reports on a model file, also on one that Keel cannot run. */
KEEL_API keel_status* keel_inspect(const char* path, char** report);

/* Reads and checks a model: ONNX, Darknet or a saved engine. `path` is its file, or a folder that
 * has one. Its files are not needed afterwards. */
KEEL_API keel_status* keel_model_load(const char* path, keel_model** model);
/* A Darknet model whose weights are not beside its .cfg, with the same stem. */
KEEL_API keel_status* keel_model_load_darknet(const char* config_path, const char* weights_path,
                                              keel_model** model);
/* Inputs are those that must be fed. An index past the count gives NULL, or 0 for a number. */
KEEL_API size_t keel_model_input_count(const keel_model* model);
KEEL_API const char* keel_model_input_name(const keel_model* model, size_t index);
KEEL_API keel_dtype keel_model_input_dtype(const keel_model* model, size_t index);
KEEL_API size_t keel_model_input_rank(const keel_model* model, size_t index);
/* A dynamic dimension is -1. */
KEEL_API const int64_t* keel_model_input_shape(const keel_model* model, size_t index);
/* The same, with the sizes that the model was meant for where its file gives them. */
KEEL_API const int64_t* keel_model_input_usual_shape(const keel_model* model, size_t index);
KEEL_API size_t keel_model_output_count(const keel_model* model);
KEEL_API const char* keel_model_output_name(const keel_model* model, size_t index);
KEEL_API void keel_model_free(keel_model* model);

/* Optimises a model for one device and precision. `options` may be NULL. */
KEEL_API keel_status* keel_engine_create(const keel_model* model, const keel_options* options,
                                         keel_engine** engine);
/* "cpu", "cuda:0" or "reference". */
KEEL_API const char* keel_engine_device(const keel_engine* engine);
/* Reports what a run would need, without allocating on the device. There is a shape for each of
 * the model's inputs, in order. Fails as that run would if it exceeds the budget. */
KEEL_API keel_status* keel_engine_plan(const keel_engine* engine, const int64_t* const* shapes,
                                       const size_t* ranks, size_t input_count, char** report);
KEEL_API void keel_engine_free(keel_engine* engine);

/* The sessions of an engine share its weights, its plans and its budget. Between its runs a session
 * holds nothing of the budget. */
KEEL_API keel_status* keel_session_create(const keel_engine* engine, keel_session** session);
/* One run. `names` says which input each tensor is; if NULL, they are in the model's order.
 * `outputs` receives a new tensor for each of the model's `output_count` outputs. */
KEEL_API keel_status* keel_session_run(keel_session* session, const char* const* names,
                                       const keel_tensor* const* inputs, size_t input_count,
                                       keel_tensor** outputs, size_t output_count);
/* Repeats the last run with inputs and outputs staying on the device, timed by its clock. It reads
 * the inputs again, untimed, if the run was tiled or enqueued, if it used device tensors or left an
 * input on the host, or if it borrowed them and another session has run since. It then gives
 * KEEL_INVALID_INPUT if they have been freed. */
KEEL_API keel_status* keel_session_time(keel_session* session, double* milliseconds);
/* Repeats the last run kernel by kernel, and reports the time of each. */
KEEL_API keel_status* keel_session_profile(keel_session* session, char** report);
/* Reports the engine's memory use so far. */
KEEL_API keel_status* keel_session_statistics(const keel_session* session, char** report);
KEEL_API void keel_session_free(keel_session* session);

/* A cancellation takes effect, for good, when it is requested or `seconds` after it was created.
 * INFINITY is no time limit. */
KEEL_API keel_status* keel_cancellation_create(double seconds, keel_cancellation** cancellation);
/* The calling thread obeys this cancellation from now on, in place of any other; NULL is none. Once
 * it takes effect, the thread's calls that read a model or use an engine or a session end with
 * KEEL_CANCELLED, the one in progress too. Their objects stay usable. */
KEEL_API void keel_cancellation_obey(const keel_cancellation* cancellation);
/* Returns at once. Any thread may call it, and so may a signal handler. */
KEEL_API void keel_cancellation_request(keel_cancellation* cancellation);
KEEL_API void keel_cancellation_free(keel_cancellation* cancellation);

/* A tensor of zeros that the engine's device copies at full speed: page-locked for a GPU, and plain
 * memory for any other or an isolated engine. It is slow to make, so it is for reuse. */
KEEL_API keel_status* keel_tensor_create_pinned(const keel_engine* engine, keel_dtype dtype,
                                                const int64_t* shape, size_t rank,
                                                keel_tensor** tensor);
/* As keel_tensor_borrow, over GPU memory. It serves only as an input or output of an engine that is
 * on that GPU and not isolated. Each run checks the address with the driver. */
KEEL_API keel_status* keel_tensor_borrow_device(keel_dtype dtype, const int64_t* shape, size_t rank,
                                                void* data, size_t bytes, keel_tensor** tensor);
/* As keel_session_run, but only a NULL entry of `outputs` receives a new tensor. Any other must
 * have its output's type and shape, and memory of its own. A failure may leave its elements half
 * written.
 *
 * The run starts after the work that is queued on `cuda_stream`, a cudaStream_t or CUstream, and
 * has ended when the call returns. NULL is CUDA's default stream if a tensor is on the GPU, and
 * otherwise none. */
KEEL_API keel_status* keel_session_run_into(keel_session* session, const char* const* names,
                                            const keel_tensor* const* inputs, size_t input_count,
                                            keel_tensor** outputs, size_t output_count,
                                            void* cuda_stream);

/* Writes a .keel file, whole or not at all: the model that the engine was made from, its options,
 * and the kernels that its runs have compiled and chosen so far. An engine that is made from that
 * file starts with them, and with those options that it is not given. */
KEEL_API keel_status* keel_engine_save(const keel_engine* engine, const keel_model* model,
                                       const char* path);

/* Reads an ONNX model from memory, which is copied. Its `ai.keel.Call` nodes run `callees` as part
 * of one graph (docs/api.md); those may call no others. */
KEEL_API keel_status* keel_model_parse(const void* onnx, size_t bytes,
                                       const keel_model* const* callees, size_t callee_count,
                                       keel_model** model);
/* As keel_inspect, and with the model's nodes and the outputs' inferred shapes. */
KEEL_API keel_status* keel_model_inspect(const keel_model* model, char** report);
/* Reports on the processor, and on the GPUs, driver and libraries that are found. */
KEEL_API keel_status* keel_inspect_system(char** report);

/* A tensor that owns memory on GPU number `gpu`, outside any budget. Its elements are not set. */
KEEL_API keel_status* keel_tensor_create_device(int gpu, keel_dtype dtype, const int64_t* shape,
                                                size_t rank, keel_tensor** tensor);
/* Waits for all of the process's work on that GPU, on any stream. */
KEEL_API keel_status* keel_await_device(int gpu);
KEEL_API bool keel_tensor_is_on_device(const keel_tensor* tensor);
/* Between two tensors of one type and shape, wherever each is. A copy from or to a GPU follows the
 * work on its default stream, and has ended when the call returns. */
KEEL_API keel_status* keel_tensor_copy(const keel_tensor* from, keel_tensor* to);
/* As keel_session_run_into, but each new tensor whose entry in `on_device` is true is in the memory
 * of the engine's GPU, as if from keel_tensor_create_device. `on_device` may be NULL. */
KEEL_API keel_status* keel_session_run_placed(keel_session* session, const char* const* names,
                                              const keel_tensor* const* inputs, size_t input_count,
                                              keel_tensor** outputs, const bool* on_device,
                                              size_t output_count, void* cuda_stream);

/* The file that the model was read from, or "(memory)". */
KEEL_API const char* keel_model_path(const keel_model* model);
/* A file that says how to use the model: preprocessor_config.json, processor_config.json,
 * config.json, labels.txt, or model.names, which stands for the model's own stem with that ending.
 * It lay beside the model or above its `onnx` folder, or was saved with the engine. `content` is
 * borrowed from the model, and is NULL if there is no such file. */
KEEL_API keel_status* keel_model_attachment(const keel_model* model, const char* name,
                                            const char** content, size_t* bytes);
/* Reports whether a GPU seems usable, without starting CUDA, so that the process may still fork. */
KEEL_API keel_status* keel_inspect_gpu(char** report);
/* As keel_tensor_create_pinned, with no engine. Kernels on GPU number `gpu` can address it. */
KEEL_API keel_status* keel_tensor_create_pinned_for(int gpu, keel_dtype dtype, const int64_t* shape,
                                                    size_t rank, keel_tensor** tensor);

/* As keel_session_run_placed, but it only queues the run on `cuda_stream` and returns. The tensors'
 * memory must stay as it is until the stream has done the run. A session's runs follow one another,
 * on whichever streams they are. A fault in the data, such as an index out of range, is reported by
 * keel_session_wait or by a later run of the session.
 *
 * The stream may be being captured. The graph then stays valid until the session is freed, and must
 * not be replayed during another run of that session.
 *
 * The first call for new shapes blocks while it prepares them. A run blocks to its end, and cannot
 * be captured, if it is tiled, if it pauses to read the data (as its plan says), if the data decide
 * an output's shape, or if the engine is on the CPU or isolated. */
KEEL_API keel_status* keel_session_enqueue(keel_session* session, const char* const* names,
                                           const keel_tensor* const* inputs, size_t input_count,
                                           keel_tensor** outputs, const bool* on_device,
                                           size_t output_count, void* cuda_stream);
/* Waits for the session's enqueued runs, and reports the first fault among them, or in the last
 * replay of a captured run that has ended. */
KEEL_API keel_status* keel_session_wait(keel_session* session);
/* Does ahead of time what a first run of these shapes would: plans, allocates, compiles and times.
 * It takes shapes as keel_engine_plan does. If the run pauses, it stops at the first pause. */
KEEL_API keel_status* keel_engine_prepare(const keel_engine* engine, const int64_t* const* shapes,
                                          const size_t* ranks, size_t input_count);

/* A memory budget for several engines on one device. `size` is written as the `memory` option is.
 */
KEEL_API keel_status* keel_budget_create(const char* size, keel_budget** budget);
/* Sets the `memory` option to that budget. An isolated engine cannot share one. */
KEEL_API keel_status* keel_options_share_budget(keel_options* options, const keel_budget* budget);
/* What its engines hold now. */
KEEL_API size_t keel_budget_held_bytes(const keel_budget* budget);
KEEL_API void keel_budget_free(keel_budget* budget);

/* Makes one run of these inputs, given as to keel_session_run, and times it as keel_session_time
 * does. Copying the inputs to the device is not counted; planning for a size that their data decide
 * is. The outputs are dropped, and the session is left with no run to repeat. */
KEEL_API keel_status* keel_session_time_run(keel_session* session, const char* const* names,
                                            const keel_tensor* const* inputs, size_t input_count,
                                            double* milliseconds);

/* As keel_model_parse, for a model that has external data. Each of its files is the one of
 * `contents` whose entry in `locations` is what the model calls it, which is copied, or else is in
 * `folder`. That may be NULL. */
KEEL_API keel_status* keel_model_parse_with_data(const void* onnx, size_t bytes, const char* folder,
                                                 const char* const* locations,
                                                 const void* const* contents, const size_t* sizes,
                                                 size_t file_count, keel_model** model);
/* A model that gives only these outputs of an ONNX model, in this order, and computes nothing that
 * they do not need. It takes the same inputs. */
KEEL_API keel_status* keel_model_select_outputs(const keel_model* model, const char* const* names,
                                                size_t count, keel_model** selected);
/* Of the graph, weights and saved options as they were read, wherever from. It is not
 * cryptographic, and may differ in another release. */
KEEL_API keel_status* keel_model_hash(const keel_model* model, uint64_t* hash);

/* Receives some rows of output number `output`, which has this type and shape. A row is one index
 * of its first axis that is longer than 1. `data` is only valid during the call. It returns false
 * to end the run with KEEL_CANCELLED, and may not use an engine of the run's budget. */
typedef bool (*keel_row_sink)(void* context, size_t output, keel_dtype dtype, const int64_t* shape,
                              size_t rank, int64_t first_row, int64_t rows, const void* data);
/* As keel_session_run, but hands each output's rows to `sink`, in order. A tiled run does that as
 * its tiles complete them, and then holds only a few bands of an output such as [height, width, 3].
 * It holds most of one whose rows are channels, and all of any if the engine is isolated or the
 * model pauses. An output may not be larger than the host's free memory. */
KEEL_API keel_status* keel_session_run_by_rows(keel_session* session, const char* const* names,
                                               const keel_tensor* const* inputs, size_t input_count,
                                               keel_row_sink sink, void* context);

/* The JPEG decoder that GPU number `gpu` has in hardware, through nvJPEG. Without either it is
 * KEEL_DEVICE_UNAVAILABLE. Its memory is outside any budget. */
KEEL_API keel_status* keel_jpeg_decoder_create(int gpu, keel_jpeg_decoder** decoder);
/* Gives uint8 [height, width, 3] on the host: RGB as the file stores it, not turned upright. For a
 * file that is damaged, progressive, over 2^25 pixels or of an unusual form, or for which memory is
 * short, it succeeds and gives NULL. Any thread may call it, and about 24 at once keep the decoder
 * busy. */
KEEL_API keel_status* keel_jpeg_decoder_decode(keel_jpeg_decoder* decoder, const void* file,
                                               size_t bytes, keel_tensor** pixels);
KEEL_API void keel_jpeg_decoder_free(keel_jpeg_decoder* decoder);

#ifdef __cplusplus
}
#endif

#endif
