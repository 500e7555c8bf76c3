% What holds for every function: arguments, help, and the life of the process.

%!shared calls
%! calls = {@matrixExpansion, {ones(2), [1 2]}
%!          @matrixExpansionTranspose, {ones(2), [1 2], 2}
%!          @zeroPadding, {ones(2), [1 1]}
%!          @maxPooling, {ones(2), [2 2], [1 1]}};

%!function checkRefused(f, inputs, pattern)
%!  try
%!    f(inputs{:});
%!  catch refusal
%!    assert(refusal.identifier, 'spool:error');
%!    assert(~isempty(regexp(refusal.message, pattern)), refusal.message);
%!    return
%!  end
%!  error('%s accepted a bad input', func2str(f));
%!endfunction

%!test % each wrong kind of value in each place
%! wrong = {{1}, {}, struct('a', 1), @sin, 'a', sparse(1), sparse(true), 1i, single(1i), inputParser};
%! arrays = {int32(ones(2)), uint16(ones(2)), true(2)};
%! numbers = {NaN, NA, Inf, -Inf, -1, 0.5, 1e300, 2^63, intmax('uint64'), intmin('int64'), single(NaN)};
%! for each = calls'
%!   [f, good] = each{:};
%!   for place = 1:numel(good)
%!     if place == 1, bad = [wrong, arrays]; else, bad = [wrong, numbers]; end
%!     for value = bad
%!       inputs = good;
%!       inputs(place) = value;
%!       checkRefused(f, inputs, 'must be|is sparse|is complex|has 0 elements');
%!     end
%!   end
%! end

%!test % the numbers of inputs and outputs
%! for each = calls'
%!   [f, good] = each{:};
%!   checkRefused(f, {}, ['too few inputs; call it as .*' func2str(f)]);
%!   checkRefused(f, good(1), 'too few inputs');
%!   checkRefused(f, [good {1}], 'too many inputs');
%!   fail('[a, b, c] = f(good{:})', 'too many outputs');
%! end

%!test % no input is written to
%! for each = calls'
%!   [f, good] = each{:};
%!   copies = cellfun(@(x) x + 0, good, 'UniformOutput', false);
%!   result = f(good{:});
%!   result(:) = -1;
%!   assert(good, copies);
%! end

%!test
%! for name = cellfun(@func2str, calls(:, 1)', 'UniformOutput', false)
%!   assert(~isempty(strfind(get_help_text(name{1}), ['= ' name{1} '('])));
%! end

%!test % clear all between threaded calls, then exit; every thread count gives the same bits
%! code = ['for k = 1:3, rand("state", 0); A = rand(600, "single"); idx = randi(600, 900, 1);' ...
%!         'B = matrixExpansionTranspose(matrixExpansion(A, idx), idx);' ...
%!         '[B, winners] = maxPooling(zeroPadding(B, 1), 2);' ...
%!         'disp(hash("md5", num2hex([B(:); winners(:)])(:).'')); clear all; end'];
%! outputs = {};
%! for threads = [1 3]
%!   [status, outputs{end + 1}] = inNewOctave(fileparts(which('maxPooling')), code, threads);
%!   assert(status, 0);
%! end
%! assert(numel(outputs{1}), 3 * 33);
%! assert(outputs{2}, outputs{1});

%!test % the example learns, and both of its versions take the same steps
%! evalc('runs = trainCnn(30);');
%! assert(runs(1).losses, runs(2).losses, 1e-3);
%! assert(runs(1).accuracy > 0.5);  % chance is 0.25
