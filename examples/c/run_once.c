/* Runs a model of one input and one output: run_once MODEL INPUT.npy OUTPUT.npy */
#include <keel/keel.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: run_once MODEL INPUT.npy OUTPUT.npy\n", stderr);
    return 2;
  }
  keel_model* model = NULL;
  keel_engine* engine = NULL;
  keel_session* session = NULL;
  keel_tensor* input = NULL;
  keel_tensor* output = NULL;

  keel_status* status = keel_model_load(argv[1], &model);
  if (!status) status = keel_engine_create(model, NULL, &engine);
  if (!status) status = keel_session_create(engine, &session);
  if (!status) status = keel_tensor_load(argv[2], &input);
  if (!status)
    status = keel_session_run(session, NULL, (const keel_tensor*[]){input}, 1, &output, 1);
  if (!status) status = keel_tensor_save(output, argv[3]);

  const int failed = status != NULL;
  if (failed)
    fprintf(stderr, "%s: %s\n", keel_code_name(keel_status_code(status)),
            keel_status_message(status));
  keel_status_free(status);
  keel_tensor_free(output);
  keel_tensor_free(input);
  keel_session_free(session);
  keel_engine_free(engine);
  keel_model_free(model);
  return failed;
}
