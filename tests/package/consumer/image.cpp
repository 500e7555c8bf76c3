#include <spool/image.h>
#include <spool/spool.h>

#include <cstdlib>

namespace sp = spool;

int main() {
  const sp::Tensor pixels = sp::randint(0, 256, {3, 4, 5}, {.dtype = sp::uint8});
  const sp::Tensor again = sp::decode_image(sp::encode_image(pixels, sp::ImageFormat::png));
  return sp::equal(again, pixels) ? EXIT_SUCCESS : EXIT_FAILURE;
}
