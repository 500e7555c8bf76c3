#pragma once

// Every rank runs every test. A failed REQUIRE would leave the ranks out of step, so there is none.

#include <doctest/doctest.h>
#include <spool/distributed/distributed.h>
#include <spool/spool.h>

#include <functional>
#include <string>
#include <vector>

namespace sp = spool;
namespace dist = spool::distributed;

inline int64_t rank() { return dist::get_rank(); }
inline int64_t ranks() { return dist::get_world_size(); }

/// `action` must throw an Error that holds `words`.
inline void check_refused(const std::string& words, const std::function<void()>& action) {
  std::string message = "nothing was thrown";
  try {
    action();
  } catch (const sp::Error& error) {
    message = error.message();
  }
  CHECK_MESSAGE(message.find(words) != std::string::npos, message);
}

inline void check_same_on_all_ranks(const std::vector<sp::Tensor>& tensors) {
  for (const sp::Tensor& tensor : tensors) {
    for (const sp::Tensor& other : dist::all_gather(tensor.detach()))
      CHECK(sp::equal(other, tensor));
  }
}

struct Tensors {
  std::vector<sp::Tensor> list;
  void visit(sp::nn::Visitor& v) { v("list", list); }
};

inline sp::Tensor parameter(const sp::Shape& shape, sp::DType dtype = sp::float32) {
  return sp::ones(shape, {.dtype = dtype, .requires_grad = true});
}
