#pragma once

#include <spool/tensor/device.h>

namespace spool::test {

/// Where the op table, the fixtures and the property test put their tensors: the first GPU under
/// SPOOL_TEST_DEVICE=cuda, and otherwise the CPU. It is not made the default device, so an op that
/// makes a helper tensor in the wrong place fails.
Device test_device();

}  // namespace spool::test
