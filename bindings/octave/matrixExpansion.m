%MATRIXEXPANSION Rows of a matrix, picked by several threads.
%   B = matrixExpansion(A, idx) equals A(idx, :).
%
%   A is a full, real array of class single or double. As in A(idx, :), its
%   dimensions after the first count as one. idx is an array of any shape and
%   numeric class with whole numbers from 1 to size(A, 1), or a logical mask.
%
%   Example:
%     matrixExpansion([1 2; 3 4], [2 2 1])   % [3 4; 3 4; 1 2]
%
%   See also matrixExpansionTranspose, zeroPadding, maxPooling.
