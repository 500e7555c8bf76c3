// ops/nn/. The benchmark's layers group has these at the shapes of real models.

const Input per_channel = {{channels}};
const Input filters_1d = {{channels, channels, 3}, {-0.1, 0.1}};
const Input filters_2d = {{channels, channels, 3, 3}, {-0.1, 0.1}};
const Input heads = {{batch, channels / 2, 2 * side, side}, below_one};
const Input labels = indices(vector, n);

OP("softmax last axis", softmax(a, 1), matrix);
OP("softmax first axis", softmax(a, 0), matrix);
OP("softmax rows of 4", softmax(a, 1), short_rows);
OP("log_softmax last axis", log_softmax(a, 1), matrix);
OP("log_softmax first axis", log_softmax(a, 0), matrix);
OP("cross_entropy", EITHER(cross_entropy(a, b), cross_entropy_loss(a, b)), matrix, labels);
OP("cross_entropy smoothed", EITHER(cross_entropy(a, b, {.label_smoothing = 0.1}), cross_entropy_loss(a, b, {}, Reduction::Mean, -100, 0.1)), matrix, labels).is(wide_dtypes);
OP("cross_entropy probabilities", EITHER(cross_entropy(a, b), cross_entropy_loss(a, b)), matrix, constant(with(matrix, {0, 0.002})));
OP("cross_entropy pixels", EITHER(cross_entropy(a, b), cross_entropy_loss(a, b)), images, indices({{batch, side, side}}, channels)).is(wide_dtypes);
OP("nll_loss", nll_loss(a, b), with(matrix, {-9, 0}), labels).is(cheap);
OP("mse_loss", mse_loss(a, b), matrix, constant(matrix));
OP("l1_loss", l1_loss(a, b), matrix, constant(matrix));
OP("huber_loss", huber_loss(a, b), matrix, constant(matrix));
OP("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits(a, b), matrix, constant(with(matrix, probability)));

OP("layer_norm", layer_norm(a, {n}, b, c), matrix, vector, vector);
OP("batch_norm training", EITHER(batch_norm(a, {}, {}, b, c, {.training = true}), batch_norm(a, b, c, {}, {}, true, 0.1, 1e-5, false)), images, per_channel, per_channel);
OP("batch_norm inference", EITHER(batch_norm(a, d, e, b, c), batch_norm(a, b, c, d, e, false, 0.1, 1e-5, false)), images, per_channel, per_channel, constant(per_channel), constant(with(per_channel, positive)));
OP("scaled_dot_product_attention", scaled_dot_product_attention(a, b, c), heads, heads, heads);

OP("conv1d", conv1d(a, b, c), signals, filters_1d, per_channel);
OP("conv2d", conv2d(a, b, c), images, filters_2d, per_channel);
OP("conv_transpose1d", conv_transpose1d(a, b, c), signals, filters_1d, per_channel);
OP("conv_transpose2d", conv_transpose2d(a, b, c), images, filters_2d, per_channel);
OP("im2col", EITHER(im2col(a, 3), im2col(a, {3, 3}, {1, 1}, {0, 0}, {1, 1})), {{batch, is_small ? 1 : 4, side, side}});
OP("col2im", EITHER(col2im(a, {b.numel() + 2, b.numel() + 2}, 3), col2im(a, {b.numel() + 2, b.numel() + 2}, {3, 3}, {1, 1}, {0, 0}, {1, 1})), {{batch, is_small ? 9 : 36, side * side}}, constant({{side}}));

OP("max_pool1d", max_pool1d(a, 2), signals).is(breaks_ties);
OP("max_pool2d", max_pool2d(a, 2), images).is(breaks_ties);
OP("max_pool1d_with_indices", max_pool1d_with_indices(a, 3), signals).is(breaks_ties);
OP("max_pool2d_with_indices", max_pool2d_with_indices(a, 3), images).is(breaks_ties);
OP("avg_pool1d", avg_pool1d(a, 2), signals);
OP("avg_pool2d", avg_pool2d(a, 2), images);
OP("adaptive_avg_pool1d", adaptive_avg_pool1d(a, 5), signals);
OP("adaptive_avg_pool2d", adaptive_avg_pool2d(a, {5, 5}), images);
OP("adaptive_avg_pool2d global", adaptive_avg_pool2d(a, {1, 1}), images);
