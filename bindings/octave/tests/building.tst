% make.m, and users' own functions on spool_mex.h.

%!shared source, build, folder
%! source = fileparts(fileparts(which('runTests')));
%! build = fileparts(fileparts(fileparts(which('maxPooling'))));
%! folder = [tempname() ' it''s spaced'];

%!function makeFrom(source, varargin)
%!  before = addpath(source, '-end');
%!  cleanup = onCleanup(@() path(before));
%!  make(varargin{:});
%!endfunction

%!error <no libspool.so> makeFrom(source, 'spool', tempname())
%!error <no file missing.cpp> makeFrom(source, 'source', 'missing.cpp')

%!test % make builds the four functions, with their help
%! makeFrom(source, 'spool', build, 'output', folder);
%! [status, output] = inNewOctave(folder, ...
%!   ['B = matrixExpansionTranspose(matrixExpansion(magic(4), [1 1]), [2 2]);' ...
%!    'disp(mat2str(maxPooling(zeroPadding(B, 1), 2))); help zeroPadding'], 2);
%! assert(status, 0);
%! assert(startsWith(output, '[0 0 0;32 6 26]'));
%! assert(~isempty(strfind(output, 'B = zeroPadding(A, padding)')));

%!test % the example of a user's function
%! makeFrom(source, 'spool', build, 'output', folder, 'source', fullfile(source, 'examples', 'logSumExp.cpp'));
%! addpath(folder, '-end');
%! x = randn(3, 4, 2);
%! [y, gradient] = logSumExp(x);
%! assert(y, log(sum(exp(x(:)))), 1e-12);
%! assert(gradient, exp(x - y), 1e-12);
%! assert(logSumExp(single([1000 1000])), single(1000 + log(2)), 1e-3);
%! fail('logSumExp(int8(1))', 'x must be single or double, but its class is int8');

%!test % the header alone, which makes its results as it does in MATLAB
%! built = fullfile(build, 'bindings', 'octave', 'tests');
%! addpath(built);
%! for name = {'double', 'single', 'logical', 'uint8', 'int8', 'int16', 'int32', 'int64'}
%!   x = cast(randi([0 3], 3, 4, 2), name{1});
%!   [copy, element] = roundTrip(x);
%!   assert(copy, x);
%!   assert(element, squeeze(x(2, 1, :)));
%!   assert(roundTrip(x(:, [])), x(:, []));
%! end
%! fail('roundTrip(x, true)', 'read-only');
%! fail('roundTrip(uint16(1))', 'its class is uint16');
%! fail('roundTrip()', 'the input x is missing');
%! assert(inNewOctave(built, 'roundTrip(rand(999)); clear all; roundTrip(rand(999));', 2), 0);

%!test
%! rmpath(folder);
%! confirm_recursive_rmdir(false, 'local');
%! assert(rmdir(folder, 's'));
