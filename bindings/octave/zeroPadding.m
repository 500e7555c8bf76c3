%ZEROPADDING Surrounds an array with zeros.
%   B = zeroPadding(A, padding) puts padding(d) zeros before and after A along
%   each dimension d. One number p stands for [p p], and dimensions that are
%   left out get none. A is a full, real array of class single or double.
%
%   Examples:
%     zeroPadding(A, 2)         % A is height x width x channels x images
%     zeroPadding(A, [0 2 2])   % A is channels x height x width x images
%
%   See also maxPooling, matrixExpansion.
