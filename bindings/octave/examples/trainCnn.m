function results = trainCnn(steps)
%TRAINCNN Trains a small CNN twice: with spool's kernels, and with plain indexing.
%   trainCnn(steps) prints each run's step time, loss and accuracy, and returns
%   them as a struct array. Both runs have the same start and the same batches.
%
%   Images are channels x height x width x batch. A convolution is one product:
%   the filters times a matrix whose columns are patches, gathered by an index
%   that is made once. The task is to tell four directions of noisy stripes.

  if nargin < 1, steps = 60; end
  rng(0);
  [images, labels] = stripes(2560, 32);
  batch = 64;
  net.layers = [convLayer(1, 16, 32, 5, batch), convLayer(16, 16, 16, 5, batch), ...
                convLayer(16, 32, 8, 3, batch)];
  net.weights = [arrayfun(@(layer) randomWeights(layer.filters, layer.patch), net.layers, ...
                          'UniformOutput', false), {randomWeights(4, 32 * 4 * 4) / 4}];
  net.biases = cellfun(@(W) zeros(size(W, 1), 1, 'single'), net.weights, 'UniformOutput', false);
  batches = randi(2048, batch, steps);
  heldOut = reshape(2049:2560, batch, []);

  runs = [train(net, spoolKernels(), images, labels, batches, heldOut), ...
          train(net, plainKernels(), images, labels, batches, heldOut)];
  for each = runs
    fprintf('%-16s %6.1f ms a step, loss %.3f to %.3f, held-out accuracy %.1f%%\n', each.name, ...
            1e3 * each.stepSeconds, each.losses(1), each.losses(end), 100 * each.accuracy);
  end
  if nargout > 0, results = runs; end
end

% The two versions of the index work.

function kernels = spoolKernels()
  kernels.name = 'spool''s kernels';
  kernels.pad = @(Z, layer) zeroPadding(Z, [0 layer.padding layer.padding]);
  kernels.expand = @(Z, layer) matrixExpansion(Z, layer.patches);
  kernels.collect = @(G, layer) matrixExpansionTranspose(G, layer.patches, prod(layer.padded));
  kernels.pool = @(Z, layer) maxPooling(Z, [1 2 2]);
  kernels.unpool = @(G, winners) matrixExpansionTranspose(G(:), winners, 4 * numel(G));
end

function kernels = plainKernels()
  kernels.name = 'plain indexing';
  kernels.pad = @plainPad;
  kernels.expand = @(Z, layer) Z(layer.patches, :);
  kernels.collect = @(G, layer) accumarray(layer.batchPatches, G(:), [prod(layer.padded) * layer.batch, 1]);
  kernels.pool = @plainPool;
  kernels.unpool = @plainUnpool;
end

function padded = plainPad(Z, layer)
  padded = zeros([layer.padded layer.batch], 'single');
  padded(:, layer.inside, layer.inside, :) = Z;
end

function [pooled, winners] = plainPool(Z, layer)
  Z = reshape(Z, [], layer.batch);
  [pooled, choices] = max(reshape(Z(layer.windows, :), 4, []));
  pooled = reshape(pooled, layer.filters, layer.side / 2, layer.side / 2, []);
  winners = layer.batchCorners + layer.windowSteps(choices);
end

function spread = plainUnpool(G, winners)
  spread = zeros(4 * numel(G), 1, 'single');
  spread(winners) = G;
end

% The network: convolution, 2 x 2 max pooling and ReLU in each layer, then a linear one.

function layer = convLayer(channels, filters, side, width, batch)
  padding = (width - 1) / 2;
  padded = [channels, side + 2 * padding, side + 2 * padding];
  layer = struct('filters', filters, 'side', side, 'padding', padding, 'padded', padded, ...
                 'inside', padding + (1:side), 'patch', channels * width^2, 'batch', batch);

  places = reshape(1:prod(padded), padded);
  firstPatch = places(:, 1:width, 1:width);
  corners = places(1, 1:side, 1:side) - 1;
  layer.patches = reshape(firstPatch(:) + corners(:)', [], 1);

  % Only plain indexing needs these.
  layer.batchPatches = reshape(layer.patches + prod(padded) * (0:batch - 1), [], 1);
  places = reshape(1:filters * side^2, filters, 2, side / 2, 2, side / 2);
  windows = reshape(permute(places, [2 4 1 3 5]), 4, []);
  layer.windows = windows(:);
  layer.windowSteps = windows(:, 1)' - 1;
  layer.batchCorners = reshape(windows(1, :)' + numel(places) * (0:batch - 1), 1, []);
end

function W = randomWeights(outputs, inputs)
  W = single(randn(outputs, inputs) * sqrt(2 / inputs));
end

function [scores, saved] = forward(net, kernels, Z)
  saved = cell(size(net.weights));
  for k = 1:numel(net.layers)
    layer = net.layers(k);
    Z = reshape(kernels.pad(Z, layer), [], layer.batch);
    patches = reshape(kernels.expand(Z, layer), layer.patch, []);
    Z = reshape(net.weights{k} * patches, layer.filters, layer.side, layer.side, []);
    [Z, winners] = kernels.pool(Z, layer);
    Z = max(Z + net.biases{k}, 0);
    saved{k} = struct('patches', patches, 'winners', winners, 'output', Z);
  end
  saved{end} = reshape(Z, [], size(Z, 4));
  scores = net.weights{end} * saved{end} + net.biases{end};
end

function [net, loss] = step(net, kernels, images, labels)
  rate = 0.02;
  [scores, saved] = forward(net, kernels, images);
  exponentials = exp(scores - max(scores));
  probabilities = exponentials ./ sum(exponentials);
  truth = (1:4)' == labels;
  loss = -mean(log(probabilities(truth)));

  dScores = (probabilities - truth) / numel(labels);
  G = net.weights{end}' * dScores;
  net.weights{end} = net.weights{end} - rate * (dScores * saved{end}');
  net.biases{end} = net.biases{end} - rate * sum(dScores, 2);
  for k = numel(net.layers):-1:1
    layer = net.layers(k);
    G = reshape(G(:) .* (saved{k}.output(:) > 0), layer.filters, []);
    net.biases{k} = net.biases{k} - rate * sum(G, 2);
    G = reshape(kernels.unpool(G, saved{k}.winners), layer.filters, []);
    patches = saved{k}.patches;
    dWeights = G * patches';
    if k > 1
      W = net.weights{k};
      G = kernels.collect(reshape(W' * G, [], layer.batch), layer);
      G = reshape(G, [layer.padded layer.batch]);
      G = G(:, layer.inside, layer.inside, :);
    end
    net.weights{k} = net.weights{k} - rate * dWeights;
  end
end

function result = train(net, kernels, images, labels, batches, heldOut)
  [losses, seconds] = deal(zeros(1, size(batches, 2)));
  for k = 1:size(batches, 2)
    start = tic;
    [net, losses(k)] = step(net, kernels, images(:, :, :, batches(:, k)), labels(batches(:, k)));
    seconds(k) = toc(start);
  end
  right = 0;
  for chosen = heldOut
    [~, guesses] = max(forward(net, kernels, images(:, :, :, chosen)));
    right = right + sum(guesses == labels(chosen));
  end
  result = struct('name', kernels.name, 'stepSeconds', median(seconds), 'losses', losses, ...
                  'accuracy', right / numel(heldOut));
end

function [images, labels] = stripes(count, side)
  labels = randi(4, 1, count);
  [x, y] = meshgrid(1:side);
  angles = labels * pi / 4;
  phases = (x(:) * cos(angles) + y(:) * sin(angles)) .* (0.5 + rand(1, count)) + 2 * pi * rand(1, count);
  images = single(reshape(0.5 * sin(phases) + 0.5 * randn(side^2, count), 1, side, side, count));
end
