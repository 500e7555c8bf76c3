// Classifies images with the published ResNet-18 of timm/resnet18.a1_in1k.
//
//   resnet18 FOLDER IMAGES [LOGITS]
//
// FOLDER holds model.safetensors. IMAGES is a tensor file, such as .npy, of uint8 RGB pixels:
// [H, W, 3] or [N, H, W, 3], best at 224 by 224. The logits are saved to LOGITS.

#include <spool/spool.h>

#include <iostream>
#include <optional>
#include <string>

namespace sp = spool;
namespace nn = spool::nn;
using sp::Tensor;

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

/// From pixels to [N, 3, H, W], scaled by ImageNet's statistics as the training images were.
Tensor prepare(const Tensor& pixels) {
  if (pixels.dtype() != sp::uint8 || pixels.ndim() < 3 || pixels.ndim() > 4 ||
      pixels.size(-1) != 3) {
    throw sp::Error("the images must be uint8 [H, W, 3] or [N, H, W, 3], but they are " +
                    to_string(pixels.dtype()) + " " + to_string(pixels.shape()));
  }
  const Tensor batch = pixels.ndim() == 3 ? pixels.unsqueeze(0) : pixels;
  const Tensor mean = sp::tensor({0.485, 0.456, 0.406});
  const Tensor deviation = sp::tensor({0.229, 0.224, 0.225});
  return ((batch / 255 - mean) / deviation).permute({0, 3, 1, 2});
}

void print_best_classes(const Tensor& logits) {
  const auto [probabilities, classes] = logits.softmax(1).topk(5);
  for (int64_t image = 0; image < logits.size(0); ++image) {
    std::cout << "image " << image << ":";
    for (int64_t rank = 0; rank < 5; ++rank) {
      std::cout << "  class " << classes[{image, rank}].item<int64_t>() << " ("
                << probabilities[{image, rank}].item<double>() << ")";
    }
    std::cout << '\n';
  }
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    std::cerr << "usage: resnet18 FOLDER IMAGES [LOGITS]\n";
    return 2;
  }
  try {
    const ResNet18 net = load_model(argv[1]);
    const sp::NoGrad no_grad;
    const Tensor logits = net(prepare(sp::load_tensor(argv[2])));
    print_best_classes(logits);
    if (argc == 4) sp::save(argv[3], logits);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
