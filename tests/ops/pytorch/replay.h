#pragma once

// Replays a group of calls from tests/fixtures, and expects PyTorch's values, dtypes, shapes,
// gradients and refusals. Each op takes the arguments of its entry in the group's `operators`.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <span>

#include "tests/support/device.h"
#include "tests/support/fixtures.h"

namespace spool::test {

struct Results {
  Results(const Tensor& only) : tensors{only} {}
  Results(bool truth) : tensors{tensor(truth, {.device = test_device()})} {}
  Results(const ValuesAndIndices& pair) : tensors{pair.values, pair.indices} {}
  Results(const UniqueResult& all) : tensors{all.values, all.inverse_indices, all.counts} {}
  Results(Tensors many) : tensors(std::move(many)) {}
  Tensors tensors;
};

struct Replay {
  const char* op;
  Results (*call)(const Arguments&);
};

/// Checks every call in tests/fixtures/`group`.txt.gz, and that each of `replays` has one.
void check_fixtures(const std::string& group, std::span<const Replay> replays);

}  // namespace spool::test

// Shorthands for a table of replays, in which `a` holds the arguments.
#define X a[0].tensor
#define T(i) a[i].tensor
#define O(i) a[i].operand()
#define I(i) a[i].integer()
#define R(i) a[i].real()
#define B(i) a[i].flag()
#define S(i) a[i].shape()
#define OP(name, ...) {#name, [](const Arguments& a) -> Results { return __VA_ARGS__; }},
#define CALL(name, ...) OP(name, spool::name(__VA_ARGS__))
