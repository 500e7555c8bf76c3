% zeroPadding and maxPooling.

%!function checkPadding(A, padding)
%!  count = max(ndims(A), numel(padding));
%!  sizes = size(A, 1:count);
%!  margins = postpad(padding, count);
%!  expected = zeros(sizes + 2 * margins, class(A));
%!  inside = arrayfun(@(m, n) m + (1:n), margins, sizes, 'UniformOutput', false);
%!  expected(inside{:}) = A;
%!  assert(zeroPadding(A, padding), expected);
%!endfunction

%!function checkPooling(A, window, stride)
%!  places = reshape(1:numel(A), size(A));
%!  taps = arrayfun(@(n) 1:n, window, 'UniformOutput', false);
%!  starts = arrayfun(@(n, w, s) 1:s:n - w + 1, size(A, 1:numel(window)), window, stride, 'UniformOutput', false);
%!  corners = places(starts{:});
%!  members = places(taps{:})(:) - 1 + corners(:)';
%!  [expected, choices] = max(reshape(A(members), size(members)), [], 1);
%!  [B, winners] = maxPooling(A, window, stride);
%!  assert(B, reshape(expected, size(corners)));
%!  assert(winners, reshape(members(choices + rows(members) * (0:numel(corners) - 1)), size(corners)));
%!  assert(maxPooling(A, window, stride), B);
%!endfunction

%!test
%! for precision = {'single', 'double'}
%!   for sizes = {[1 1], [3 4], [3 5 4 2], [16 33 31 9], [0 3], [2 0 2]}
%!     for padding = {[0 0], [1 2], [0 2 2], [1 0 0 1], [0 0 0 0 1]}
%!       checkPadding(randn(sizes{1}, precision{1}), padding{1});
%!     end
%!   end
%! end

%!assert(zeroPadding(NaN, uint8(1)), [0 0 0; 0 NaN 0; 0 0 0])
%!assert(zeroPadding(1:2, 0:1), [0 1 2 0])
%!assert(zeroPadding([], 1), zeros(2))

%!test % few distinct values, so that most windows have a tie
%! for precision = {'single', 'double'}
%!   for sizes = {[3 3 3 1], [4 7 6 2], [17 9 11 3], [32 33 20 5]}
%!     A = cast(randi(4, sizes{1}) - 5, precision{1});
%!     checkPooling(A, [1 2 2 1], [1 2 2 1]);
%!     checkPooling(A, [1 3 2 1], [1 1 2 1]);
%!     checkPooling(A, [2 3 1 1], [2 1 1 1]);
%!     checkPooling(A, [2 1 1 1], [3 1 1 1]);
%!     checkPooling(A, [1 1 3 1], [1 1 2 2]);
%!     checkPooling(A, [1 1 1 1], [1 1 1 1]);
%!     checkPooling(A, [1 1 1 sizes{1}(4)], [1 1 1 1]);
%!   end
%!   checkPooling(randn(1, 8, 8, 3, precision{1}), [1 2 2 1], [1 2 2 1]);
%!   checkPooling(-Inf(4, 4, precision{1}), [2 2], [2 2]);
%! end

%!assert(maxPooling(magic(4), 2), [16 13; 14 15])
%!assert(maxPooling(magic(4), 3, 1), [16 13; 15 15])
%!assert(maxPooling(1:5, [1 2]), [2 4])
%!assert(maxPooling(7, 1), 7)

%!test % NaN spreads
%! for precision = {'single', 'double'}
%!   A = repmat(cast([NaN 9 1 2; 1 NaN 3 Inf], precision{1})(:)', 19, 1);
%!   [B, winners] = maxPooling(reshape(A, 19, 2, 4), [1 2 2]);
%!   assert(B(:, :), repmat(cast([NaN Inf], precision{1}), 19, 1));
%!   assert(winners(:, :), (1:19)' + 19 * [3 7]);
%! end

%!test % an empty batch
%! [B, winners] = maxPooling(zeros(3, 4, 4, 0, 'single'), [1 2 2]);
%! assert(B, zeros(3, 2, 2, 0, 'single'));
%! assert(winners, zeros(3, 2, 2, 0));

%!error <padding\(2\) is -1,> zeroPadding(1, [1 -1])
%!error <padding has 0 elements> zeroPadding(1, [])
%!error <padding has 33 elements> zeroPadding(1, zeros(1, 33))
%!error <A has 33 dimensions> zeroPadding(ones([ones(1, 32) 2]), 1)
%!error id=spool:outOfMemory zeroPadding(1, 2^40)
%!error <window\(1\) is 0,> maxPooling(ones(4), 0)
%!error <stride\(1\) is 0,> maxPooling(ones(4), 2, 0)
%!error <a window of 5 does not fit in dimension 2 of A, whose size is 4> maxPooling(ones(4), [1 5])
%!error <does not fit in dimension 1> maxPooling([], 2)
%!error <dimensions 1 and 3> maxPooling(ones(4, 4, 4), [2 1 2])
