%MATRIXEXPANSIONTRANSPOSE Adds rows at indices that may repeat.
%   A = matrixExpansionTranspose(B, idx, m) has m rows. Row i is the sum of the
%   rows k of B with idx(k) == i, or zeros if there is none. That is the
%   gradient of matrixExpansion, and accumarray applied to every column.
%
%   A = matrixExpansionTranspose(B, idx) takes the largest index for m.
%
%   B is a full, real array of class single or double, whose dimensions after
%   the first count as one. idx is as for matrixExpansion, and gives one index
%   for each row of B. Rows are added in their order, in the class of B, so the
%   result does not depend on the number of threads.
%
%   Example:
%     matrixExpansionTranspose([1 2; 3 4; 5 6], [2 2 1], 3)   % [5 6; 4 6; 0 0]
%
%   See also matrixExpansion, accumarray.
