// Checkpoints that were saved after three steps by the release of their version, and that are never
// written again.

#include "stored_runs.h"

#include <doctest/doctest.h>

#include <algorithm>

using namespace spool;
using namespace spool::test;

TEST_CASE("a state of float16 weights resumes with steps of the right size") {
  for (const std::string version : {"1", "2"}) {
    HalfRun resumed(float16);
    nn::load_checkpoint(STORED "half_weights_" + version + ".safetensors", resumed,
                        resumed.parts());
    HalfRun uninterrupted(float32);
    for (int step = 0; step < 3; ++step) uninterrupted.step(1);
    // From 0, so that float16 can show how far each goes.
    for (HalfRun* run : {&resumed, &uninterrupted}) {
      for (const Tensor& weight : run->weights) weight.zero_();
      for (const double scale : {0, 1, 0}) run->step(scale);
    }
    for (size_t i = 0; i < resumed.weights.size(); ++i) {
      const Tensor ratio = resumed.weights[i] / uninterrupted.weights[i];
      INFO("version ", version, ", optimiser ", i, ": ", ratio);
      // SGD's rate is so low that float16 shows only its step for the largest gradient. For the
      // others, version 1 lost the squares of all but the third.
      const int64_t exact = i == 0 ? 3 : 2;
      CHECK(ratio[exact].item<double>() == doctest::Approx(1).epsilon(0.002));
      if (i > 0) CHECK(((ratio > 0.5) & (ratio < 3)).all().item<bool>());
    }
  }
}

TEST_CASE("two schedules on an optimiser resume with the product of their factors") {
  for (const std::string version : {"1", "2"}) {
    for (const bool is_reversed : {false, true}) {
      INFO("version ", version, is_reversed ? ", reversed" : "");
      ScheduledRun run;
      run.start_second_phase();
      run.add_group();
      std::vector<nn::CheckpointPart> parts = run.parts();
      if (is_reversed) std::reverse(parts.begin(), parts.end());
      nn::load_checkpoint(STORED "two_schedules_" + version + ".safetensors", run.net, parts);

      double by_hand = 0.005;
      for (const double factor : {0.604 / 2, 0.802 / 4, 1.0 / 4, 1.0 / 8}) {
        CHECK(run.together.lr(0) / 0.1 == doctest::Approx(factor));
        CHECK(run.together.lr(1) / 0.2 == doctest::Approx(factor));
        CHECK(run.in_turn.lr() / by_hand == doctest::Approx(1));
        run.step();
        by_hand /= 2;
      }
    }
  }
}

TEST_CASE("a ReduceLROnPlateau of version 2, saved after metrics of 1, 2, 2 and 2") {
  optim::SGD optimizer({ones({1})}, {.lr = 7});
  optim::ReduceLROnPlateau plateau(optimizer, {.factor = 0.5, .patience = 1});
  plateau.load_state_dict(load(STORED "plateau_2.safetensors"));
  CHECK(optimizer.lr() == 0.5);
  plateau.step(1.5);
  CHECK(optimizer.lr() == 0.25);
}

TEST_CASE("the kinds of state that are new in 0.2.0 resume like an uninterrupted run") {
  AdapterRun uninterrupted;
  for (int step = 0; step < 3; ++step) uninterrupted.step();
  AdapterRun resumed;
  resumed.net.base.quantized.values.zero_();
  nn::load_checkpoint(STORED "adapter_1.safetensors", resumed.net, resumed.parts());
  for (int step = 0; step < 2; ++step) {
    uninterrupted.step();
    resumed.step();
  }
  CHECK(resumed.scaler.get_scale() == 4 * 65536);
  CHECK(resumed.average.num_updates() == 5);
  const TensorMap expected = uninterrupted.average.weights();
  const TensorMap actual = resumed.average.weights();
  for (const std::string& name : expected.names()) {
    CAPTURE(name);
    CHECK(allclose(actual.at(name), expected.at(name), {.rtol = 1e-3}));
  }
}
