#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

using namespace spool;
using namespace spool::optim;
using doctest::Contains;

namespace {

const std::map<std::string, std::vector<double>> pytorch = {
#include "tests/nn/optim_expected.inc"
};

constexpr double metrics[] = {5, 4, 4, 4, 3.9, 3.9, 6, 6, 6, 2, 2, 2, 2, 2, 7, 7, 7, 7, 7, 1};

doctest::Approx near(double value) { return doctest::Approx(value).epsilon(1e-10).scale(0); }

SGD sgd(double lr = 0.1) { return SGD({ones({1})}, {.lr = lr}); }

void advance(LRScheduler& schedule, int steps) {
  for (int step = 0; step < steps; ++step) schedule.step();
}

/// The schedules of one optimiser.
struct Plan {
  std::vector<LRScheduler> timed;
  std::optional<ReduceLROnPlateau> plateau = {};

  void step(int index) {
    for (LRScheduler& schedule : timed) schedule.step();
    if (plateau) plateau->step(tensor(metrics[index], {.dtype = float64}));
  }
  std::vector<nn::CheckpointPart> parts(Optimizer& optimizer) {
    std::vector<nn::CheckpointPart> all{{"optimizer", optimizer}};
    for (LRScheduler& schedule : timed) all.emplace_back("schedule", schedule);
    if (plateau) all.emplace_back("plateau", *plateau);
    return all;
  }
};

const std::map<std::string, std::function<Plan(Optimizer&)>> plans = {
    {"step", [](Optimizer& o) { return Plan{{StepLR(o, 6, 0.5)}}; }},
    {"multi_step",
     [](Optimizer& o) {
       return Plan{{MultiStepLR(o, {12, 3, 12}, 0.5)}};
     }},
    {"exponential", [](Optimizer& o) { return Plan{{ExponentialLR(o, 0.9)}}; }},
    {"linear", [](Optimizer& o) { return Plan{{LinearLR(o)}}; }},
    {"cosine", [](Optimizer& o) { return Plan{{CosineAnnealingLR(o, 16, 0.01)}}; }},
    {"restarts", [](Optimizer& o) { return Plan{{CosineAnnealingWarmRestarts(o, 6)}}; }},
    {"longer_restarts",
     [](Optimizer& o) { return Plan{{CosineAnnealingWarmRestarts(o, 3, 2, 0.01)}}; }},
    {"one_cycle", [](Optimizer& o) { return Plan{{OneCycleLR(o, 0.5, 20)}}; }},
    {"three_phases",
     [](Optimizer& o) {
       const OneCycleLROptions options{.epochs = 3,
                                       .steps_per_epoch = 7,
                                       .anneal_strategy = AnnealStrategy::linear,
                                       .three_phase = true};
       return Plan{{OneCycleLR(o, 0.5, options)}};
     }},
    {"sequential",
     [](Optimizer& o) {
       LinearLR warm_up(o, {.start_factor = 0.01});
       CosineAnnealingLR wave(o, 10, 0.02);
       return Plan{{SequentialLR(o, {warm_up, wave, ExponentialLR(o, 0.5)}, {5, 14})}};
     }},
    {"plateau",
     [](Optimizer& o) {
       return Plan{{}, ReduceLROnPlateau(o, {.patience = 1})};
     }},
    {"plateau_max",
     [](Optimizer& o) {
       return Plan{
           {}, ReduceLROnPlateau(o, {PlateauMode::max, 0.5, 1, 1, ThresholdMode::abs, 2, 0.01})};
     }},
    {"warm_up_and_step",
     [](Optimizer& o) {
       return Plan{{LinearLR(o, {.start_factor = 0.01}), StepLR(o, 6, 0.5)}};
     }},
    {"decay_and_plateau", [](Optimizer& o) {
       return Plan{{ExponentialLR(o, 0.9)},
                   ReduceLROnPlateau(o, {.factor = 0.5, .patience = 1, .min_lr = 0.004})};
     }}};

}  // namespace

TEST_CASE("schedules follow PyTorch") {
  for (const auto& entry : plans) {
    SGD optimizer = sgd();
    Plan plan = entry.second(optimizer);
    const auto momenta = pytorch.find(entry.first + "_momentum");
    for (int step = 0; step < 20; ++step) {
      INFO(entry.first, " at step ", step);
      CHECK(optimizer.lr() == near(pytorch.at(entry.first)[step]));
      const double momentum = optimizer.options().momentum;
      CHECK((momenta == pytorch.end() ? momentum == 0 : momentum == near(momenta->second[step])));
      plan.step(step);
    }
  }
}

TEST_CASE("schedules resume exactly, whatever the order of loading") {
  for (const auto& entry : plans) {
    for (const int pause : {0, 4, 9, 17}) {
      for (const std::string order : {"forward", "backward", "without the optimiser"}) {
        INFO(entry.first, " after ", pause, " steps, ", order);
        SGD first = sgd(), second = sgd(7);
        Plan early = entry.second(first), late = entry.second(second);
        for (int step = 0; step < pause; ++step) {
          early.step(step);
          if (step == 8) first.set_lr(0.03);
        }
        const auto saved = early.parts(first), loaded = late.parts(second);
        for (size_t i = order == "without the optimiser" ? 1 : 0; i < saved.size(); ++i) {
          const size_t part = order == "backward" ? saved.size() - 1 - i : i;
          loaded[part].set(saved[part].get());
        }
        for (int step = pause; step < 20; ++step) {
          CHECK(second.lr() == first.lr());
          CHECK(second.options().momentum == first.options().momentum);
          early.step(step);
          late.step(step);
        }
      }
    }
  }
}

TEST_CASE("the factors of two schedules multiply") {
  for (const bool warm_up_is_first : {true, false}) {
    SGD optimizer = sgd();
    std::optional<StepLR> drops;
    if (!warm_up_is_first) drops.emplace(optimizer, 100);
    LinearLR warm_up(optimizer, {.start_factor = 0.01});
    if (warm_up_is_first) drops.emplace(optimizer, 100);
    CHECK(optimizer.lr() == near(0.001));
    advance(warm_up, 20);
    advance(*drops, 20);
    CHECK(optimizer.lr() == near(0.1));
  }

  SGD optimizer = sgd(1);
  ExponentialLR halving(optimizer, 0.5);
  halving.step();
  CosineAnnealingLR wave(optimizer, 2, 0.2);
  CHECK(optimizer.lr() == 0.5);
  wave.step();
  CHECK(optimizer.lr() == near(0.5 * 0.6));

  optimizer.add_param_group({ones({1})}, {.lr = 4});
  optimizer.add_param_group({ones({1})});
  CHECK(optimizer.lr(1) == near(0.5 * 2.1));
  halving.step();
  CHECK(wave.get_last_lr() == std::vector{optimizer.lr(0), optimizer.lr(1), optimizer.lr(0)});
  CHECK(optimizer.lr(1) == near(0.25 * 2.1));
}

TEST_CASE("a schedule starts from the initial rate after one that ended or was destroyed") {
  SGD optimizer = sgd(1);
  {
    ExponentialLR gone(optimizer, 0.5);
    advance(gone, 2);
  }
  CHECK(optimizer.lr() == 0.25);
  CosineAnnealingLR first(optimizer, 4, 0.01);
  CHECK(optimizer.lr() == 1);
  advance(first, 4);

  LRScheduler second = ExponentialLR(optimizer, 0.5);
  second.step();
  CHECK(optimizer.lr() == 0.5);
  first.load_state_dict(first.state_dict());
  CHECK(optimizer.lr() == 0.5);
  second = StepLR(optimizer, 1, 0.25);
  CHECK(optimizer.lr() == 1);
  second.step();

  SGD resumed = sgd(7);
  resumed.load_state_dict(optimizer.state_dict());
  CHECK(resumed.lr() == 0.25);
  const StepLR fresh(resumed, 1);
  CHECK(resumed.lr() == 1);
}

TEST_CASE("schedules continue from a rate that is set by hand") {
  SGD optimizer = sgd(1);
  {
    ExponentialLR halving(optimizer, 0.5);
    StepLR quartering(optimizer, 2, 0.25);
    advance(halving, 3);
    advance(quartering, 3);
    optimizer.set_lr(8);
    halving.step();
    CHECK(optimizer.lr() == 4);
    optimizer.set_options(0, {.momentum = 0.5});
    quartering.step();
    CHECK(optimizer.lr() == 1);
  }
  {
    LinearLR warm_up(optimizer, {.start_factor = 0.01});
    CHECK(optimizer.lr() == near(0.08));
    optimizer.set_options(0, {.lr = 2});
    advance(warm_up, 5);
    CHECK(optimizer.lr() == 2);
  }
  // A restart does not multiply it by the ratio of the peak to the trough.
  CosineAnnealingWarmRestarts restarts(optimizer, 100);
  restarts.step(99);
  optimizer.set_lr(1);
  restarts.step();
  CHECK(optimizer.lr() == near(2));
}

TEST_CASE("a cosine schedule can warm up, and one with restarts takes part of an epoch") {
  SGD optimizer = sgd(3);
  CosineAnnealingLR schedule(optimizer, 4, 1, 2);
  for (const double expected : {1, 2, 3, 2, 1}) {
    CHECK(optimizer.lr() == near(expected));
    schedule.step();
  }

  SGD other = sgd(2);
  CosineAnnealingWarmRestarts restarts(other, 1, 3);
  restarts.step(0.5);
  CHECK(other.lr() == near(1));
  restarts.load_state_dict(restarts.state_dict());
  advance(restarts, 2);
  CHECK(other.lr() == near(1));
}

TEST_CASE("OneCycleLR cycles Adam's first beta, with values for each group") {
  Adam adam({ones({1})});
  adam.add_param_group({ones({1})});
  OneCycleLR cycle(adam, {1, 2}, {.total_steps = 10, .base_momentum = {0.5, 0.6}});
  advance(cycle, 2);
  CHECK(cycle.get_last_lr() == std::vector<double>{1, 2});
  CHECK(adam.options(1).betas == std::pair(0.6, 0.999));
  CHECK_THROWS_WITH_AS(adam.add_param_group({ones({1})}), Contains("none for group 2"), Error);
  CHECK(adam.num_groups() == 2);
  advance(cycle, 8);
  CHECK_THROWS_WITH_AS(cycle.step(), Contains("past the 10 steps"), Error);

  Adagrad adagrad({ones({1})});
  CHECK_THROWS_WITH_AS(OneCycleLR(adagrad, 1, 10), Contains("Adagrad has no momentum"), Error);
  const OneCycleLR plain(adagrad, 1, 10, {.cycle_momentum = false});
  CHECK(adagrad.lr() == near(0.04));
}

TEST_CASE("a SequentialLR takes over its schedules, and nests") {
  SGD optimizer = sgd(1);
  ExponentialLR halving(optimizer, 0.5), doubling(optimizer, 2);
  SequentialLR inner(optimizer, {&halving, &doubling}, {2});
  SequentialLR outer(optimizer, {LinearLR(optimizer, {0.25, 1, 3}), inner}, {1});
  for (const double expected : {0.25, 1.0, 0.5, 1.0, 2.0}) {
    CHECK(optimizer.lr() == expected);
    outer.step();
  }
  CHECK_THROWS_WITH_AS(halving.step(), Contains("part of a SequentialLR"), Error);
}

TEST_CASE("a schedule follows an optimiser that is moved, and outlives one safely") {
  SGD first = sgd(1);
  ExponentialLR schedule(first, 0.5);
  auto second = std::make_unique<SGD>(std::move(first));
  LRScheduler moved = std::move(schedule);
  moved.step();
  CHECK(second->lr() == 0.5);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  CHECK_THROWS_WITH_AS(schedule.step(), Contains("moved from"), Error);
  const TensorMap state = moved.state_dict();
  second.reset();
  CHECK_THROWS_WITH_AS(moved.step(), Contains("was destroyed"), Error);
  CHECK_THROWS_WITH_AS(moved.load_state_dict(state), Contains("was destroyed"), Error);
}

TEST_CASE("schedules refuse bad arguments and states, and change nothing") {
  SGD o = sgd(1), other = sgd();
  StepLR step(o, 1), foreign(other, 1);
  ReduceLROnPlateau plateau(o);
  LambdaLR falling(o, [](int64_t t) { return 1.0 - 2.0 * static_cast<double>(t); });
  const auto refuses = [&](const char* words, const std::function<void()>& action) {
    CHECK_THROWS_WITH_AS(action(), Contains(words), Error);
    CHECK(o.lr() == 1);
  };
  const auto with = [&](const char* key, const Tensor& value) {
    TensorMap state = foreign.state_dict();
    state[key] = value;
    return state;
  };
  refuses("the rate at step 1 is -1", [&] { falling.step(); });
  refuses("function is empty", [&] { LambdaLR(o, nullptr).step(); });
  refuses("step_size is 0", [&] { StepLR(o, 0).step(); });
  refuses("gamma is -1", [&] { ExponentialLR(o, -1).step(); });
  refuses("a milestone is -1", [&] { MultiStepLR(o, {2, -1}).step(); });
  refuses("at step 0", [&] { CosineAnnealingLR(o, 0).step(); });
  refuses("t_mult 0", [&] { CosineAnnealingWarmRestarts(o, 1, 0).step(); });
  refuses("epoch is nan", [&] { CosineAnnealingWarmRestarts(o, 1).step(NAN); });
  refuses("give the first or both", [&] { OneCycleLR(o, 1, {.epochs = 2}).step(); });
  refuses("pct_start is 2", [&] { OneCycleLR(o, 1, 5, {.pct_start = 2}).step(); });
  refuses("2 values for 1 groups", [&] { OneCycleLR(o, {1, 2}, 5).step(); });
  refuses("2 schedules and 0 milestones", [&] { SequentialLR(o, {step, step}, {}).step(); });
  refuses("rising order", [&] { SequentialLR(o, {step, step, step}, {3, 2}).step(); });
  refuses("another optimiser", [&] { SequentialLR(o, {step, foreign}, {1}).step(); });
  refuses("needs a metric", [&] { SequentialLR(o, {step, plateau}, {1}).step(); });
  refuses("needs a metric", [&] { advance(plateau, 1); });
  refuses("factor is 1", [&] { ReduceLROnPlateau(o, {.factor = 1}).step(0); });
  refuses("shape [2]", [&] { plateau.step(ones({2})); });
  refuses("\"best\" is missing", [&] { plateau.load_state_dict(foreign.state_dict()); });
  refuses("version 3", [&] { step.load_state_dict(with("version", tensor(3))); });
  refuses("no count", [&] { step.load_state_dict(with("last_epoch", tensor(-1))); });
  refuses("of shape [1]", [&] { step.load_state_dict(with("base_lrs", ones({2}))); });
}
