// ops/complex/.

OP("complex", lib::complex(a, b), matrix, matrix);
OP("polar", polar(a, b), with(matrix, positive), matrix);
OP("real", real(a), matrix).is(cheap);
OP("imag", imag(a), matrix).is(cheap);
OP("view_as_real", view_as_real(a), matrix).is(cheap);
OP("view_as_complex", view_as_complex(a), {{n * n / 2, 2}}).is(cheap);
// libtorch conjugates lazily, so these rows go on to read the result.
OP("conj", conj(a) * b, matrix, matrix);
OP("mH", EITHER(mH(a), a.mH()) + b, matrix, matrix);
OP("adjoint", mv(adjoint(a), b), matrix, vector);
OP("angle", angle(a), with(matrix, divisor));
OP("sgn", sgn(a), with(matrix, divisor));
OP("vdot", vdot(a, b), long_vector, long_vector);
