// Chapter 16. From images to images: a U-Net that removes noise
//
// A classifier shrinks an image to a label. To answer with another image, a network has to grow
// back to the full size. This chapter builds one that does, and trains it to clean noisy images.

#include <spool/image.h>

#include "support/book.h"
#include "support/fashion_mnist.h"

namespace {

namespace nn = sp::nn;

constexpr double noise = 0.4;

void growing() {
  section("Growing an image");
  say("Pooling halves an image, and interpolate goes the other way. It can repeat each pixel, or "
      "blend between neighbours.");
  RUN(const sp::Tensor x = sp::tensor({{0.0, 4.0}, {8.0, 12.0}}).view({1, 1, 2, 2}));
  SHOW(sp::interpolate(x, {.scale_factor = 2})[0][0])
      .is({{0, 0, 4, 4}, {0, 0, 4, 4}, {8, 8, 12, 12}, {8, 8, 12, 12}});
  SHOW(sp::interpolate(x, {.scale_factor = 2, .mode = sp::Interpolation::bilinear})[0][0])
      .is({{0, 1, 3, 4}, {2, 3, 5, 6}, {6, 7, 9, 10}, {8, 9, 11, 12}});
}

/// Two convolutions that keep the size.
nn::Sequential block(int64_t in, int64_t out) {
  const nn::ConvLayerOptions options = {.padding = sp::Padding::same, .bias = false};
  return {nn::Conv2d(in, out, 3, options),  nn::BatchNorm2d(out), nn::ReLU(),
          nn::Conv2d(out, out, 3, options), nn::BatchNorm2d(out), nn::ReLU()};
}

/// Doubles the size of `coarse`, and sets the channels of `fine` beside its own.
sp::Tensor join(const sp::Tensor& coarse, const sp::Tensor& fine) {
  const sp::Tensor grown =
      sp::interpolate(coarse, {.scale_factor = 2, .mode = sp::Interpolation::bilinear});
  return sp::cat({grown, fine}, 1);
}

struct UNet {
  nn::Sequential down1 = block(1, 16);
  nn::Sequential down2 = block(16, 32);
  nn::Sequential bottom = block(32, 32);
  nn::Sequential up2 = block(32 + 32, 16);
  nn::Sequential up1 = block(16 + 16, 16);
  nn::Conv2d head{16, 1, 1};

  sp::Tensor operator()(const sp::Tensor& x) const {
    const sp::Tensor full = down1(x);                            // 28 by 28
    const sp::Tensor half = down2(sp::max_pool2d(full, 2));      // 14 by 14
    const sp::Tensor quarter = bottom(sp::max_pool2d(half, 2));  // 7 by 7
    return head(up1(join(up2(join(quarter, half)), full)));
  }

  void visit(nn::Visitor& v) {
    v("down1", down1);
    v("down2", down2);
    v("bottom", bottom);
    v("up2", up2);
    v("up1", up1);
    v("head", head);
  }
};

sp::Tensor with_noise(const sp::Tensor& clean) { return clean + noise * sp::randn_like(clean); }

/// The peak signal-to-noise ratio in decibels, for pixels from 0 to 1.
double psnr(const sp::Tensor& x, const sp::Tensor& clean) {
  return (-10 * sp::log10(sp::mse_loss(x, clean))).item<double>();
}

void train(UNet& net, const sp::Tensor& images) {
  const int steps = book::quick() ? 80 : 1000;
  const int batch = book::quick() ? 8 : 32;
  sp::optim::Adam optimizer(nn::parameters(net), {.lr = 0.01});
  sp::optim::CosineAnnealingLR schedule(optimizer, steps);
  const std::string path = book::output_path("loss.svg");
  sp::Progress progress(steps, {.label = "training the U-Net", .curve_path = path});
  for (int step = 1; step <= steps; ++step) {
    const sp::Tensor clean = images[sp::randint(0, images.size(0), {batch})];
    const sp::Tensor loss = sp::mse_loss(net(with_noise(clean)), clean);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    schedule.step();
    progress.step(loss);
  }
  fmt::print("\nThe loss curve is in {}\n", path);
}

void chapter() {
  growing();

  section("The U-Net");
  say("A U-Net halves the image twice, and then doubles it twice. Each halving lets a kernel see "
      "twice as far, but loses the exact places of edges. So after each doubling, a skip "
      "connection appends the earlier features of that size as more channels.");
  RUN(UNet net);
  SHOW(net(sp::zeros({2, 1, 28, 28})).shape()).is("[2, 1, 28, 28]");

  section("Training");
  say("It needs no labels. We add fresh noise to each batch, and ask for the clean images back. An "
      "sp::Progress shows how far the loop has come, and writes the loss curve.");
  const FashionMnist data =
      load_fashion_mnist(book::data_folder(fashion_mnist_folder), book::quick() ? 500 : 60000);
  train(net, data.train.pixels);

  section("Looking at the result");
  say("The peak signal-to-noise ratio rises by 3 decibels each time the squared error halves. A "
      "blur removes noise too, but takes the edges with it. These images were not trained on.");
  nn::eval(net);
  const sp::NoGrad no_grad;
  RUN(const sp::Tensor clean = data.test.pixels.narrow(0, 0, book::quick() ? 64 : 1000));
  RUN(const sp::Tensor noisy = with_noise(clean));
  RUN(const sp::Tensor blurred = sp::avg_pool2d(noisy, 3, {.stride = 1, .padding = 1}));
  RUN(const sp::Tensor restored = net(noisy).clamp(0, 1));
  SHOW(psnr(noisy, clean)).is(8, 0.2);
  SHOW(psnr(blurred, clean)).is(15.4, 0.5);
  CHECK(SHOW(psnr(restored, clean)).numbers.item<double>() > (book::quick() ? 15.6 : 18.2));

  say("The picture has a row each of noisy, blurred, restored and clean images.");
  RUN(const sp::Tensor rows = sp::stack({noisy, blurred, restored, clean}).narrow(1, 0, 12));
  RUN(const sp::Tensor large = sp::interpolate(rows.flatten(0, 1), {.scale_factor = 3}));
  const std::string path = book::output_path("denoised.png");
  RUN(sp::write_image(path, sp::make_grid(large.clamp(0, 1), {.nrow = 12, .pad_value = 1})));
  fmt::print("    wrote {}\n", path);

  section("Exercises");
  exercise(
      "Remove the skip connections, by passing zeros_like(fine) to cat in join. How do the result "
      "of psnr and the picture change?");
  exercise(
      "Train with a noise of 0.4, and test with 0.1 and 0.8. Does the network still do better than "
      "the blur?");
  exercise(
      "Have the network predict the noise, and subtract that from its input. Compare the two loss "
      "curves.");
}

}  // namespace

int main(int argc, char** argv) {
  return book::run(argc, argv, chapter, {"[FOLDER with Fashion-MNIST's four files]", 1});
}
