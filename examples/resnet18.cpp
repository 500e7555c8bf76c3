// Classifies a picture with the published ResNet-18 of timm/resnet18.a1_in1k.
//
//   resnet18 FOLDER IMAGE [LOGITS]
//
// FOLDER holds model.safetensors, and IMAGE is a JPEG or PNG file. The logits are saved to LOGITS.

#include <spool/image.h>

#include <optional>

#include "common.h"

nn::Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride) {
  return {in, out, size, {.stride = stride, .padding = size / 2, .bias = false}};
}

struct BasicBlock {
  BasicBlock(int64_t in, int64_t out, int64_t stride)
      : conv1(conv(in, out, 3, stride)), bn1(out), conv2(conv(out, out, 3, 1)), bn2(out) {
    if (in != out) downsample = nn::Sequential{conv(in, out, 1, stride), nn::BatchNorm2d(out)};
  }

  Tensor operator()(const Tensor& x) const {
    return sp::relu(bn2(conv2(sp::relu(bn1(conv1(x))))) + (downsample ? (*downsample)(x) : x));
  }

  void visit(nn::Visitor& v) {
    v("conv1", conv1);
    v("bn1", bn1);
    v("conv2", conv2);
    v("bn2", bn2);
    v("downsample", downsample);
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  std::optional<nn::Sequential> downsample;
};

nn::Sequential stage(int64_t in, int64_t out, int64_t stride) {
  return {BasicBlock(in, out, stride), BasicBlock(out, out, 1)};
}

struct ResNet18 {
  Tensor operator()(const Tensor& images) const {
    Tensor x = sp::max_pool2d(sp::relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    x = layer4(layer3(layer2(layer1(x))));
    return fc(sp::adaptive_avg_pool2d(x, 1).flatten(1));
  }

  void visit(nn::Visitor& v) {
    v("conv1", conv1);
    v("bn1", bn1);
    v("layer1", layer1);
    v("layer2", layer2);
    v("layer3", layer3);
    v("layer4", layer4);
    v("fc", fc);
  }

  nn::Conv2d conv1 = conv(3, 64, 7, 2);
  nn::BatchNorm2d bn1{64};
  nn::Sequential layer1 = stage(64, 64, 1);
  nn::Sequential layer2 = stage(64, 128, 2);
  nn::Sequential layer3 = stage(128, 256, 2);
  nn::Sequential layer4 = stage(256, 512, 2);
  nn::Linear fc{512, 1000};
};

ResNet18 load_model(const std::string& folder) {
  const nn::NoInit no_init;
  ResNet18 net;
  nn::load_state_dict(net, sp::load(folder + "/model.safetensors"), {.assign = true});
  nn::eval(net);
  return net;
}

/// From a file to [1, 3, 224, 224], by the steps that the model's config.json gives.
Tensor prepare(const std::string& path) {
  namespace T = sp::transforms;
  Tensor pixels = sp::read_image(path);
  pixels = T::resize(pixels, 235, {.interpolation = T::InterpolationMode::bicubic});
  pixels = T::convert_image_dtype(T::center_crop(pixels, 224));
  return T::normalize(pixels, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}).unsqueeze(0);
}

void print_best_classes(const Tensor& logits) {
  const auto [probabilities, classes] = logits.softmax(0).topk(5);
  for (int64_t rank = 0; rank < 5; ++rank) {
    std::cout << "ImageNet class " << classes[rank].item<int64_t>() << ": "
              << probabilities[rank].item<double>() << '\n';
  }
}

/// From the file to the logits, once the first call has packed the weights.
void print_speed(const ResNet18& net, const std::string& path) {
  constexpr int repeats = 20;
  const Stopwatch stopwatch;
  for (int i = 0; i < repeats; ++i) net(prepare(path)).wait_to_read();
  stopwatch.print_rate(repeats, "images");
}

int main(int argc, char** argv) {
  return run_example("resnet18 FOLDER IMAGE [LOGITS]", argc == 3 || argc == 4, [&] {
    const ResNet18 net = load_model(argv[1]);
    const Tensor logits = net(prepare(argv[2]))[0];
    print_best_classes(logits);
    print_speed(net, argv[2]);
    if (argc == 4) sp::save(argv[3], logits);
  });
}
