% matrixExpansion and its transpose.

%!function A = addRows(B, idx, m)
%!  A = zeros(m, columns(B(:, :)), class(B));
%!  for k = 1:numel(idx)
%!    A(idx(k), :) += B(k, :);
%!  end
%!endfunction

%!function checkBoth(A, idx)
%!  B = matrixExpansion(A, idx);
%!  assert(B, A(idx, :));
%!  if islogical(idx), places = find(idx); else, places = idx; end
%!  assert(matrixExpansionTranspose(B, idx, rows(A)), addRows(B, places, rows(A)));
%!endfunction

%!test % sizes on both sides of the kernels' thresholds, and N-d arrays
%! for precision = {'single', 'double'}
%!   for sizes = {[1 1], [1 7], [7 1], [5 3], [4 3 2], [3 1 2 2], [131 67], [1000 1000], [70001 3]}
%!     for count = [1 2 7 2000]
%!       checkBoth(randn(sizes{1}, precision{1}), randi(sizes{1}(1), count, 1));
%!     end
%!   end
%! end

%!test % indices of every class and shape
%! for name = {'double', 'single', 'int8', 'uint8', 'int16', 'uint16', 'int32', 'uint32', 'int64', 'uint64'}
%!   for sizes = {[1 1], [12 1], [1 12], [3 4], [2 3 2]}
%!     checkBoth(rand(127, 3), cast(randi(127, sizes{1}), name{1}));
%!   end
%! end
%! checkBoth(rand(65535, 1), intmax('uint16'));

%!test % masks may be short, or long if the rest is false
%! for mask = {true, false, logical([1 0 1]), logical([0 1; 1 1]), logical([0 1 0 1 0 0])}
%!   checkBoth(rand(4, 2), mask{1});
%! end

%!test % values that Octave keeps in forms of their own
%! for idx = {1:3, 4:-2:1, 1:0, 2:2, find([0 1 1 0])}
%!   for A = {rand(4), eye(4), eye(4)(:, [2 1 4 3]), eye(4, 'single')}
%!     assert(matrixExpansion(A{1}, idx{1}), full(A{1})(idx{1}, :));
%!   end
%! end
%! assert(matrixExpansion(1:3, [1 1]), [1:3; 1:3]);
%! assert(matrixExpansionTranspose(1:3, 2), [0 0 0; 1 2 3]);

%!test % empty arrays
%! for A = {[], zeros(0, 3), zeros(3, 0, 'single'), rand(3), zeros(2, 0, 4)}
%!   checkBoth(A{1}, []);
%! end
%! checkBoth(zeros(3, 0), [1 3]);
%! assert(matrixExpansionTranspose(zeros(0, 2), []), zeros(0, 2));

%!test % special values
%! B = matrixExpansion(single([NaN; Inf; -0; realmin('single') / 2]), 4:-1:1);
%! assert(B, single([realmin('single') / 2; 0; Inf; NaN]));
%! assert(1 / B(2), single(-Inf));
%! assert(matrixExpansionTranspose([Inf; -Inf; NaN; 1], [1 1 2 3]), [NaN; NaN; 1]);

%!assert(matrixExpansionTranspose([1; 2; 3], [4 2 4]), accumarray([4; 2; 4], [1; 2; 3]))
%!assert(matrixExpansionTranspose(ones(2, 2, 2), [1 1], uint8(2)), [2 2 2 2; 0 0 0 0])

%!test % a result is an ordinary array, and shares nothing with the input
%! A = magic(4);
%! idx = [1 2 3 4];
%! B = matrixExpansion(A, idx);
%! C = B;
%! B(1) = 0;
%! B(end + 1, :) = 1;
%! assert({A, C, idx}, {magic(4), magic(4), [1 2 3 4]});

%!error <idx\(2\) is 0, but must be a whole number from 1 to 3> matrixExpansion(ones(3), [1 0])
%!error <idx\(1\) is 4,> matrixExpansion(ones(3), 4)
%!error <idx\(1\) is 4,> matrixExpansion(zeros(3, 0), 4)
%!error <idx\(1\) is 1,> matrixExpansion([], 1)
%!error <idx\(1\) is -1,> matrixExpansion(ones(3), int8(-1))
%!error <idx\(1\) is 1.5,> matrixExpansion(ones(3), 1.5)
%!error <idx\(1\) is 1.0000000000000002,> matrixExpansion(ones(3), 1 + eps)
%!error <idx\(4\) is true> matrixExpansion(ones(3), logical([1 0 0 1]))
%!error <idx\(2\) is 3,> matrixExpansionTranspose(ones(2), [1 3], 2)
%!error <B has 2 rows and idx gives 3> matrixExpansionTranspose(ones(2), [1 1 1], 2)
%!error <m\(1\) is -1,> matrixExpansionTranspose(ones(2), [1 1], -1)
%!error <m must be one number> matrixExpansionTranspose(ones(2), [1 1], [2 2])
%!error <m must be one number> matrixExpansionTranspose(ones(2), [1 1], [])
%!error id=spool:outOfMemory matrixExpansionTranspose(1, 2^52)
%!error id=spool:outOfMemory matrixExpansionTranspose(ones(1, 4096), 1, 2^52)
