%MAXPOOLING The largest element of each window, and where it was.
%   [B, winners] = maxPooling(A, window) divides A into windows of window(d)
%   elements along each dimension d. One number k stands for [k k], and
%   dimensions that are left out have 1. At most two dimensions can be pooled,
%   and they must be adjacent. Elements that fill no whole window are ignored.
%
%   [B, winners] = maxPooling(A, window, stride) starts a window every stride(d)
%   elements. stride is written as window is.
%
%   A is a full, real array of class single or double. winners has the size of
%   B and holds linear indices, so that B(:) is A(winners(:)). Of equal elements
%   the first wins. A window that holds NaN gives NaN, and its last NaN wins.
%
%   Examples:
%     maxPooling(A, 2);   % A is height x width x channels x images
%     [B, winners] = maxPooling(A, [1 2 2]);   % channels x height x width x images
%     dA = reshape(matrixExpansionTranspose(dB(:), winners, numel(A)), size(A));
%
%   See also zeroPadding, matrixExpansionTranspose.
