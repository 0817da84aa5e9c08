// The flags of the commands that take pictures.
#include "cli/flags.h"

namespace keel::cli {
namespace {

class Command {
 public:
  Command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& summary,
          const std::string& example)
      : self(add_command(app, arguments, name, summary, example)), arguments_(arguments) {
    self.add_option("MODEL", arguments.model,
                    "An .onnx file, a Darknet .cfg, a .keel engine, or a folder that has one")
        ->required()
        ->type_name("PATH");
    add_engine_options(self, arguments);
    self.get_option("--calibration")
        ->description("Images for int8 and fp8 (default: the first input)");
  }

  CLI::Option* files(const std::string& name, const std::string& help) {
    return self.add_option(name, arguments_.files, help)->required()->type_name("PATH");
  }
  CLI::Option* output(const std::string& help) {
    CLI::Option* option = self.add_option("-o,--output", arguments_.output, help);
    add_overwrite(self, arguments_);
    return option->type_name("PATH");
  }
  // The pipeline checks its value.
  void setting(const std::string& key, const std::string& type, const std::string& help,
               const std::string& group = "Options") {
    const auto set = [&options = arguments_.options, key](const std::string& value) {
      options[key] = value;
    };
    self.add_option_function<std::string>("--" + key, set, help)->type_name(type)->group(group);
  }

  void colours() {
    setting("channels", "rgb|bgr", "The order of the model's channels", kPreprocessing);
    setting("range", "NUMBER", "What white is before the next two, usually 1 or 255",
            kPreprocessing);
    setting("mean", "A[,B,C]", "Subtracted from each channel", kPreprocessing);
    setting("std", "A[,B,C]", "Then each channel is divided by this", kPreprocessing);
    setting("multiple", "N", "Pad each side to a multiple of this", kPreprocessing);
  }
  void geometry() {
    setting("size", "WxH", "The input's size, if the model does not fix it", kPreprocessing);
    setting("resize", "MODE", "stretch, cover, letterbox, corner, fit, shrink or none",
            kPreprocessing);
    setting("crop", "SHARE", "The centre share that stretch and cover keep", kPreprocessing);
    setting("fill", "0..255|mean", "The grey of padding, or the colour of --mean", kPreprocessing);
    setting("filter", "NAME",
            "linear or cubic (OpenCV's); nearest, box, bilinear, hamming, bicubic or lanczos "
            "(Pillow's); torch-cubic, gaussian or darknet",
            kPreprocessing);
    colours();
  }
  void classes() {
    setting("weights", "FILE", "A Darknet model's weights (default: beside it, with its stem)");
    setting("labels", "FILE", "Class names: a line each, a .json file, `coco` or `numbers`");
    geometry();
  }
  void detection(const std::string& threshold) {
    setting("threshold", "SCORE", "Keep what scores above this (default: " + threshold + ")");
    setting("iou", "SHARE", "Suppress a box that overlaps a better one by more (default: 0.45)");
    setting("max-boxes", "N",
            "The most for one image (default: 300, or all that score above 0.25)");
    setting(
        "head", "FORM",
        "darknet, yolov5, yolov7, yolov8, yolov10, yolox, boxes, ssd, queries, top-queries, detr, "
        "detr-sigmoid, lists, rt-detr, torchvision or tensorflow (default: by the model)");
    setting("units", "pixels|shares", "What the model's boxes are in (default: by the model)");
    classes();
  }
  void video() {
    self.add_option("--codec", arguments_.codec,
                    "FFmpeg's encoder, such as ffv1 (default: the container's)")
        ->type_name("NAME");
    self.add_flag("--tolerate-damage", arguments_.tolerates_damage,
                  "Use what is left of a damaged video");
    self.add_option_function<bool>(
            "--live", [&is_live = arguments_.is_live](bool value) { is_live = value; },
            "Whether a stream's stale frames are dropped (default: for a camera, and an address "
            "with no duration)")
        ->type_name("yes|no");
    add_amount(self, "--reconnect", arguments_.reconnect_seconds,
               "For how many seconds to try to get a live source back (default: 30)");
  }
  void concurrency() {
    setting("concurrency", "N",
            "How many images to run at once (default: 4 on a GPU, otherwise 1)");
  }

  CLI::App& self;

 private:
  static constexpr const char* kPreprocessing =
      "Preprocessing (default: the model's, or a guess that is printed)";

  Arguments& arguments_;
};

constexpr const char* kPictures =
    "Images, videos or folders; rtsp:// or http:// addresses; camera:0; or - for standard input";

}  // namespace

void add_pipeline_commands(CLI::App& app, Arguments& arguments, int& status) {
  Command classify(app, arguments, "classify", "Say what images show",
                   "vit-base-patch16-224/ cat.jpg");
  classify.files("IMAGE", kPictures);
  classify.output("Draw the classes into this file or folder");
  classify.setting("top", "N", "How many classes to give (default: 5)");
  classify.setting("scores", "KIND",
                   "What the model gives: logits, independent (logits) or probabilities");
  classify.classes();
  classify.video();
  classify.concurrency();
  classify.self.callback([&] { status = status_of(classify_command(arguments)); });

  Command detect(app, arguments, "detect", "Find objects in images and videos",
                 "yolov4.cfg street.jpg --labels coco.names -o boxes.jpg");
  detect.files("IMAGE", kPictures);
  detect.output("Draw the boxes into this file or folder");
  detect.detection("0.25");
  detect.video();
  detect.concurrency();
  detect.self.callback([&] { status = status_of(detect_command(arguments)); });

  Command match(app, arguments, "match", "Match keypoints between two images",
                "xfeat.onnx left.jpg right.jpg --matcher lighterglue.onnx -o matches.jpg");
  match.files("IMAGE", "Two images")->expected(2, 3);
  match.output("Draw the matches into this file");
  match.setting("matcher", "FILE",
                "The matcher, if MODEL is only an extractor. It may also follow MODEL");
  match.setting("threshold", "SCORE", "Keep matches that score at least this (default: 0)");
  match.geometry();
  match.self.callback([&] { match_command(arguments); });

  Command interpolate(app, arguments, "interpolate",
                      "Make frames between two images, or all through a video",
                      "rife.onnx clip.mp4 -o smooth.mp4 --precision fp16 --memory 1.5GiB");
  interpolate.files("INPUT", "Two images, or one video")->expected(1, 2);
  interpolate.output("The image or video to write")->required();
  interpolate.self
      .add_option("--time", arguments.time, "Where between two images, from 0 to 1 (default: 0.5)")
      ->check(CLI::Range(0.0, 1.0).description(""));
  interpolate.self
      .add_option("--factor", arguments.factor,
                  "Multiply a video's frame rate by this (default: 2)")
      ->check(CLI::Range(2, 64).description(""));
  interpolate.self
      .add_option("--cut", arguments.cut,
                  "Frames that differ by more are not blended; 1 is never (default: 0.1)")
      ->check(CLI::Range(0.0, 1.0).description(""));
  interpolate.video();
  interpolate.colours();
  interpolate.self.callback([&, &command = interpolate.self] {
    const bool is_video = arguments.files.size() == 1;
    for (const std::string flag : {"--time", "--factor", "--cut", "--codec"})
      if (command.count(flag) > 0 && (flag == "--time") == is_video)
        throw CLI::ValidationError(flag, is_video ? "is for two images" : "is for a video");
    arguments.factor = std::max<int64_t>(arguments.factor, 2);
    interpolate_command(arguments);
  });

  Command upscale(app, arguments, "upscale", "Run an image-to-image model at any size",
                  "esrgan.onnx photo.jpg -o large.png --memory 1GiB");
  upscale.files("IMAGE", kPictures);
  upscale.output("The file or folder to write")->required();
  upscale.video();
  upscale.colours();
  upscale.self.callback([&] { status = status_of(upscale_command(arguments)); });

  Command eval(app, arguments, "eval", "Measure a detector's COCO mAP on an annotated folder",
               "yolov4.cfg val2017 --annotations instances_val2017.json");
  eval.self.get_option("MODEL")->description(
      "A detector, or a .json file of results in COCO's format");
  eval.files("FOLDER", "The images")->expected(1);
  eval.self
      .add_option("--annotations", arguments.annotations,
                  "In COCO's format (default: the folder's .json file)")
      ->type_name("FILE");
  eval.output("Also write the detections, as COCO's results");
  eval.detection("0.001");
  eval.concurrency();
  eval.self.callback([&] { status = status_of(eval_command(arguments)); });
}

}  // namespace keel::cli
