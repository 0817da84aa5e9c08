#include "backend/cuda/jpeg_decoder.h"
#include "runtime/handles.h"

using namespace keel::core;

struct keel_jpeg_decoder {
  std::unique_ptr<JpegDecoder> decoder;
};

keel_status* keel_jpeg_decoder_create(int gpu, keel_jpeg_decoder** decoder) {
  return guarded_work([&] {
    keel_jpeg_decoder*& result = required(decoder, "decoder");
    result = new keel_jpeg_decoder{make_jpeg_decoder(checked_gpu(gpu))};
  });
}

keel_status* keel_jpeg_decoder_decode(keel_jpeg_decoder* decoder, const void* file, size_t bytes,
                                      keel_tensor** pixels) {
  return guarded_work([&] {
    keel_tensor*& result = required(pixels, "pixels");
    const auto* const text = static_cast<const char*>(file);
    if (bytes > 0) required(text, "file");
    std::optional<Tensor> decoded = required(decoder, "decoder").decoder->decode({text, bytes});
    result = decoded ? new keel_tensor{{"", std::move(*decoded)}} : nullptr;
  });
}

void keel_jpeg_decoder_free(keel_jpeg_decoder* decoder) { delete decoder; }
