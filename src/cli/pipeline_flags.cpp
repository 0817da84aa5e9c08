// The flags of the commands that take pictures.
#include "cli/flags.h"

namespace keel::cli {
namespace {

using Settings = std::map<std::string, std::string>;

constexpr const char* kPreprocessing =
    "Preprocessing (default: the model's, or a guess that is printed)";

// The pipeline checks its value.
void add_setting(CLI::App& command, Settings& settings, const std::string& key,
                 const std::string& type, const std::string& help, const std::string& group) {
  const auto set = [&settings, key](const std::string& value) { settings[key] = value; };
  command.add_option_function<std::string>("--" + key, set, help)->type_name(type)->group(group);
}

void add_colours(CLI::App& command, Settings& settings) {
  add_setting(command, settings, "channels", "rgb|bgr", "The order of the model's channels",
              kPreprocessing);
  add_setting(command, settings, "range", "NUMBER",
              "What white is before the next two, usually 1 or 255", kPreprocessing);
  add_setting(command, settings, "mean", "A[,B,C]", "Subtracted from each channel", kPreprocessing);
  add_setting(command, settings, "std", "A[,B,C]", "Then each channel is divided by this",
              kPreprocessing);
  add_setting(command, settings, "multiple", "N", "Pad each side to a multiple of this",
              kPreprocessing);
}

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
  void setting(const std::string& key, const std::string& type, const std::string& help) {
    add_setting(self, arguments_.options, key, type, help, "Options");
  }
  void flag(const std::string& key, const std::string& help) {
    self.add_flag_callback(
        "--" + key, [&options = arguments_.options, key] { options[key] = "true"; }, help);
  }
  void font() {
    self.add_option("--font", arguments_.font,
                    "A .ttf or .otf file for labels (default: DejaVu Sans)")
        ->type_name("FILE");
  }
  void forms(const std::vector<std::string>& names, const std::string& help) {
    self.add_option("--write", arguments_.form, help)
        ->check(CLI::IsMember(names).description(""))
        ->type_name("FORM");
  }

  void colours() { add_colours(self, arguments_.options); }
  void geometry() { add_preprocessing(self, arguments_.options); }
  void classes() {
    setting("weights", "FILE", "A Darknet model's weights (default: beside it, with its stem)");
    setting("labels", "FILE", "Class names: a line each, a .json file, `coco` or `numbers`");
    geometry();
  }
  void detection(const std::string& threshold) {
    setting("threshold", "SCORE", "Keep what scores above this (default: " + threshold + ")");
    setting("iou", "SHARE", "Suppress a box that overlaps a better one by more (default: 0.45)");
    flag("agnostic", "Suppress across classes, and not only within each");
    setting("classes", "A[,B...]", "Keep only these classes, by name or number");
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
  void throughput() {
    setting("concurrency", "N",
            "How many images are worked on at once (default: 1 on the CPU, and 4 or 12 on a GPU; "
            "more with --batch)");
    setting("batch", "N",
            "How many images go through the model in one run, for speed on a GPU (default: 1)");
    self.add_option("--decoder", arguments_.decoder,
                    "What decodes JPEG files (default: the GPU, if it can and there are many)")
        ->check(CLI::IsMember({"cpu", "gpu"}).description(""))
        ->type_name("cpu|gpu");
  }

  CLI::App& self;

 private:
  Arguments& arguments_;
};

constexpr const char* kPictures =
    "Images, videos or folders; rtsp:// or http:// addresses; camera:0; or - for standard input";

}  // namespace

void add_preprocessing(CLI::App& command, Settings& settings) {
  add_setting(command, settings, "size", "WxH", "The input's size, if the model does not fix it",
              kPreprocessing);
  add_setting(command, settings, "resize", "MODE",
              "stretch, cover, letterbox, corner, fit, shrink or none", kPreprocessing);
  add_setting(command, settings, "crop", "SHARE", "The centre share that stretch and cover keep",
              kPreprocessing);
  add_setting(command, settings, "fill", "0..255|mean",
              "The grey of padding, or the colour of --mean", kPreprocessing);
  add_setting(command, settings, "filter", "NAME",
              "linear or cubic (OpenCV's); nearest, box, bilinear, hamming, bicubic or lanczos "
              "(Pillow's); torch-cubic, gaussian or darknet",
              kPreprocessing);
  add_colours(command, settings);
}

void add_pipeline_commands(CLI::App& app, Arguments& arguments, int& status) {
  Command classify(app, arguments, "classify", "Say what images show",
                   "vit-base-patch16-224/ cat.jpg");
  classify.files("IMAGE", kPictures);
  classify.output("Draw the classes into this file or folder");
  classify.setting("top", "N", "How many classes to give (default: 5)");
  classify.setting("scores", "KIND",
                   "What the model gives: logits, independent (logits) or probabilities");
  classify.classes();
  classify.font();
  classify.video();
  classify.throughput();
  classify.self.callback([&] { status = status_of(classify_command(arguments)); });

  Command detect(app, arguments, "detect",
                 "Find objects, with their masks, poses or oriented boxes",
                 "yolov4.cfg street.jpg --labels coco.names -o boxes.jpg");
  detect.files("IMAGE", kPictures);
  detect.output("Draw the objects into this file or folder");
  detect.detection("0.25");
  detect.self.add_flag("--track", arguments.tracks,
                       "Give each object a number that it keeps from frame to frame");
  detect.font();
  detect.video();
  detect.throughput();
  detect.self.callback([&] { status = status_of(detect_command(arguments)); });

  Command segment(app, arguments, "segment", "Give each pixel a class, or cut out the foreground",
                  "selfie.onnx portrait.jpg -o cutout.png");
  segment.files("IMAGE", kPictures);
  segment.output("The file or folder to write");
  segment.forms({"overlay", "cutout", "grey", "array"},
                "overlay, cutout, grey (the matte or the classes' numbers) or array (.npy) "
                "(default: cutout for a matte, and overlay for classes)");
  segment.setting("classes", "A[,B...]", "Give a matte of these classes, by name or number");
  segment.setting("scores", "KIND",
                  "What a matte is made from: logits or probabilities (default: auto)");
  segment.self
      .add_option("--background", arguments.background,
                  "The colour behind a cut-out (default: none, or white in a JPEG or a video)")
      ->type_name("RRGGBB");
  segment.classes();
  segment.font();
  segment.video();
  segment.throughput();
  segment.self.callback([&] { status = status_of(segment_command(arguments)); });

  Command depth(app, arguments, "depth", "Estimate each pixel's depth",
                "depth-anything-v2-small/ room.jpg -o depth.png");
  depth.files("IMAGE", kPictures);
  depth.output("The file or folder to write");
  depth.forms({"colours", "grey", "array"}, "colours (default), grey (16 bits) or array (.npy)");
  depth.geometry();
  depth.video();
  depth.throughput();
  depth.self.callback([&] { status = status_of(depth_command(arguments)); });

  Command embed(app, arguments, "embed", "Give each image a vector of features",
                "dinov2-small/ photos/ -o embeddings.npy --normalise --json");
  embed.files("IMAGE", kPictures);
  embed.output("A .npy file for all the vectors, a row each");
  embed.setting("features", "NAME", "The model's output to take (default: by the outputs' names)");
  embed.setting("pool", "first|mean", "How tokens become one vector (default: by the model)");
  embed.flag("normalise", "Scale each vector to a length of 1");
  embed.geometry();
  embed.video();
  embed.self.remove_option(embed.self.get_option("--codec"));
  embed.throughput();
  embed.self.callback([&] { status = status_of(embed_command(arguments)); });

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
                  "COCO's .json file, or a folder of YOLO's labels (default: those of FOLDER)")
      ->type_name("PATH");
  eval.output("Also write the detections, as COCO's results");
  eval.detection("0.001");
  eval.throughput();
  eval.self.callback([&] { status = status_of(eval_command(arguments)); });
}

}  // namespace keel::cli
