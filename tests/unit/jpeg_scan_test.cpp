#include "import/jpeg_scan.h"

#include <csetjmp>
#include <cstdio>
// This needs the one above.
#include <gtest/gtest.h>
#include <jpeglib.h>

#include <functional>
#include <random>

namespace keel::core::test {
namespace {

using JpegChange = std::function<void(jpeg_compress_struct&)>;

// Smooth at the top and noisy at the bottom, so that its blocks end both with a code and without.
std::string jpeg_of(int width, int height, const JpegChange& change) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct codec{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&codec);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&codec, &bytes, &size);
  codec.image_width = width;
  codec.image_height = height;
  codec.input_components = 3;
  codec.in_color_space = JCS_RGB;
  jpeg_set_defaults(&codec);
  change(codec);
  jpeg_start_compress(&codec, TRUE);
  std::mt19937 random(1);
  std::vector<JSAMPLE> samples(3 * size_t{codec.image_width});
  for (int y = 0; y < height; ++y) {
    for (JSAMPLE& sample : samples) sample = y + random() % (1 + 255 * y * y / height / height);
    JSAMPROW row = samples.data();
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  std::string file(bytes, bytes + size);
  jpeg_destroy_compress(&codec);
  std::free(bytes);
  return file;
}

bool libjpeg_complains_of(const std::string& file) {
  std::jmp_buf back;
  jpeg_error_mgr errors{};
  jpeg_decompress_struct codec{.err = jpeg_std_error(&errors), .client_data = &back};
  errors.error_exit = [](j_common_ptr own) {
    std::longjmp(*static_cast<std::jmp_buf*>(own->client_data), 1);
  };
  errors.output_message = [](j_common_ptr) {};
  jpeg_create_decompress(&codec);
  if (setjmp(back) == 0) {
    jpeg_mem_src(&codec, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&codec, TRUE);
    jpeg_read_coefficients(&codec);
  } else {
    ++errors.num_warnings;
  }
  jpeg_destroy_decompress(&codec);
  return errors.num_warnings > 0;
}

JpegChange sampled(int across, int down) {
  return [=](jpeg_compress_struct& codec) {
    codec.comp_info[0].h_samp_factor = across;
    codec.comp_info[0].v_samp_factor = down;
  };
}

std::vector<JpegChange> plain_jpeg_forms() {
  return {sampled(1, 1),
          sampled(2, 1),
          sampled(2, 2),
          [](jpeg_compress_struct& codec) { jpeg_set_colorspace(&codec, JCS_GRAYSCALE); },
          [](jpeg_compress_struct& codec) { jpeg_set_quality(&codec, 100, TRUE); },
          [](jpeg_compress_struct& codec) { jpeg_set_quality(&codec, 3, TRUE); },
          [](jpeg_compress_struct& codec) { codec.optimize_coding = TRUE; },
          [](jpeg_compress_struct& codec) { codec.restart_interval = 2; }};
}

TEST(JpegScan, TakesPlainFilesOfAnySize) {
  for (const JpegChange& form : plain_jpeg_forms())
    for (const auto& [width, height] : {std::pair{1, 1}, {16, 32}, {129, 97}})
      EXPECT_EQ(shape_of_intact_jpeg(jpeg_of(width, height, form)), (Extents{height, width, 3}));
}

TEST(JpegScan, LeavesOtherForms) {
  for (const JpegChange& form :
       {sampled(4, 1), sampled(1, 2),
        JpegChange([](jpeg_compress_struct& codec) { jpeg_simple_progression(&codec); }),
        JpegChange([](jpeg_compress_struct& codec) { jpeg_set_colorspace(&codec, JCS_RGB); })})
    EXPECT_FALSE(shape_of_intact_jpeg(jpeg_of(40, 40, form)));
}

TEST(JpegScan, LeavesAFileThatIsCutAnywhere) {
  const std::string file = jpeg_of(40, 40, sampled(2, 2));
  for (size_t size = 0; size + 2 < file.size(); ++size) {
    EXPECT_FALSE(shape_of_intact_jpeg(file.substr(0, size))) << size;
    EXPECT_FALSE(shape_of_intact_jpeg(file.substr(0, size) + "\xff\xd9")) << size;
  }
}

TEST(JpegScan, TakesNoDamageThatLibjpegNotices) {
  std::mt19937 random(2);
  int noticed = 0;
  for (const JpegChange& form : plain_jpeg_forms()) {
    const std::string intact = jpeg_of(65, 49, form);
    const size_t scan = intact.find("\xff\xda");
    for (int trial = 0; trial < 200; ++trial) {
      std::string file = intact;
      file.replace(scan + random() % (file.size() - scan), random() % 8, random() % 4,
                   static_cast<char>(random()));
      if (!libjpeg_complains_of(file)) continue;
      ++noticed;
      EXPECT_FALSE(shape_of_intact_jpeg(file)) << trial;
    }
  }
  EXPECT_GT(noticed, 500);
}

}  // namespace
}  // namespace keel::core::test
