#pragma once

// All of spool but the opt-in headers beside this one.

#include <spool/autograd/backward.h>
#include <spool/autograd/grad_mode.h>
#include <spool/autograd/hooks.h>
#include <spool/autograd/inspect.h>
#include <spool/autograd/record.h>
#include <spool/backends/runtime.h>
#include <spool/io/csv.h>
#include <spool/io/files.h>
#include <spool/io/preprocessor.h>
#include <spool/nn/optim.h>
#include <spool/nn/schedules.h>
#include <spool/ops/attention.h>
#include <spool/ops/convolution.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives.h>
#include <spool/ops/elementwise.h>
#include <spool/ops/indexing.h>
#include <spool/ops/losses.h>
#include <spool/ops/normalization.h>
#include <spool/ops/pooling.h>
#include <spool/ops/products.h>
#include <spool/ops/random.h>
#include <spool/ops/reductions.h>
#include <spool/ops/shaping.h>
#include <spool/ops/softmax.h>
#include <spool/ops/sorting.h>
#include <spool/ops/subscript.h>
#include <spool/ops/views.h>
#include <spool/tensor/index.h>
#include <spool/tensor/tensor.h>
