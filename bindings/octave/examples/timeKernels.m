function timeKernels()
%TIMEKERNELS Times each MEX function beside the plain code that it replaces.

  fprintf('%-58s %10s %10s %7s\n', 'function, and the plain code', 'plain, ms', 'spool, ms', 'ratio');
  for precision = {'single', 'double'}
    fprintf('%s\n', precision{1});
    A = cast(rand(1000, 1000), precision{1});
    a = randi(1000, 2000, 1);
    compare('matrixExpansion, A(a, :)', @() A(a, :), @() matrixExpansion(A, a));

    % accumarray's subscripts are made beforehand, which is its fastest use.
    B = A(a, :);
    subscripts = reshape(a + 1000 * (0:999), [], 1);
    compare('matrixExpansionTranspose, accumarray', ...
            @() reshape(accumarray(subscripts, B(:), [1e6 1]), 1000, 1000), ...
            @() matrixExpansionTranspose(B, a, 1000));

    Z = cast(rand(32, 32, 32, 64), precision{1});
    compare('zeroPadding, assignment into zeros', @() padByAssignment(Z), @() zeroPadding(Z, [0 2 2]));
    places = reshape(1:32^3, 32, 2, 16, 2, 16);
    windows = reshape(permute(places, [2 4 1 3 5]), [], 1);
    compare('maxPooling with winners, indexing and max', @() poolByIndexing(Z, windows), ...
            @() poolWithWinners(Z));
  end
end

function compare(name, plain, ours)
  if ~isequal(plain(), ours()), error('timeKernels: the results of %s differ', name); end
  % The two sides alternate, so that other load on the machine affects both alike.
  seconds = zeros(5, 2);
  for turn = 1:5
    seconds(turn, :) = [timeOf(plain), timeOf(ours)];
  end
  seconds = median(seconds);
  fprintf('  %-56s %10.2f %10.2f %7.1f\n', name, 1e3 * seconds, seconds(1) / seconds(2));
end

function seconds = timeOf(f)
  seconds = zeros(1, 9);
  for k = 1:numel(seconds)
    start = tic;
    result = f(); %#ok<NASGU>
    seconds(k) = toc(start);
  end
  seconds = median(seconds);
end

function padded = padByAssignment(Z)
  padded = zeros(32, 36, 36, 64, class(Z));
  padded(:, 3:34, 3:34, :) = Z;
end

function pooled = poolByIndexing(Z, windows)
  Z = reshape(Z, [], 64);
  [pooled, ~] = max(reshape(Z(windows, :), 4, []));
  pooled = reshape(pooled, 32, 16, 16, 64);
end

function pooled = poolWithWinners(Z)
  [pooled, ~] = maxPooling(Z, [1 2 2]);
end
