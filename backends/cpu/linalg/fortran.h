#pragma once

// The BLAS and LAPACK routines that spool calls, overloaded by type. OpenBLAS has no C header for
// LAPACK. Fortran takes every argument by reference, and then the length of each string.
//
// Note [Spare column]
// OpenBLAS's complex gemv reads one step past the end of its vector, which may be a row of a
// matrix. So every matrix and workspace that a routine is given has room for one more column.

#include <spool/tensor/complex.h>

#include <cstddef>

namespace spool::detail::cpu::fortran {

using Char = const char&;
using Int = const int&;
using Length = std::size_t;

#define SPOOL_ANY_TYPE(prefix, T)                                                                  \
  void gemm(Char op_a, Char op_b, Int m, Int n, Int k, const T& alpha, const T* a, Int lda,        \
            const T* b, Int ldb, const T& beta, T* c, Int ldc, Length = 1,                         \
            Length = 1) asm(prefix "gemm_");                                                       \
  void trsm(Char side, Char uplo, Char op, Char diag, Int m, Int n, const T& alpha, const T* a,    \
            Int lda, T* b, Int ldb, Length = 1, Length = 1, Length = 1,                            \
            Length = 1) asm(prefix "trsm_");                                                       \
  void trsv(Char uplo, Char op, Char diag, Int n, const T* a, Int lda, T* x, Int step, Length = 1, \
            Length = 1, Length = 1) asm(prefix "trsv_");                                           \
  void potrf(Char uplo, Int n, T* a, Int lda, int& info, Length = 1) asm(prefix "potrf_");         \
  void getrf(Int m, Int n, T* a, Int lda, int* pivots, int& info) asm(prefix "getrf_");            \
  void laswp(Int n, T* a, Int lda, Int first, Int last, const int* pivots,                         \
             Int step) asm(prefix "laswp_");                                                       \
  void geqrt3(Int m, Int n, T* a, Int lda, T* t, Int ldt, int& info) asm(prefix "geqrt3_");        \
  void larfb(Char side, Char op, Char direction, Char storage, Int m, Int n, Int k, const T* v,    \
             Int ldv, const T* t, Int ldt, T* c, Int ldc, T* work, Int ldwork, Length = 1,         \
             Length = 1, Length = 1, Length = 1) asm(prefix "larfb_")

#define SPOOL_REAL_TYPE(prefix, T)                                                                 \
  SPOOL_ANY_TYPE(prefix, T);                                                                       \
  void syevd(Char job, Char uplo, Int n, T* a, Int lda, T* w, T* work, Int lwork, int* iwork,      \
             Int liwork, int& info, Length = 1, Length = 1) asm(prefix "syevd_");                  \
  void gesdd(Char job, Int m, Int n, T* a, Int lda, T* s, T* u, Int ldu, T* vt, Int ldvt, T* work, \
             Int lwork, int* iwork, int& info, Length = 1) asm(prefix "gesdd_");                   \
  void gesvd(Char job_u, Char job_v, Int m, Int n, T* a, Int lda, T* s, T* u, Int ldu, T* vt,      \
             Int ldvt, T* work, Int lwork, int& info, Length = 1,                                  \
             Length = 1) asm(prefix "gesvd_");                                                     \
  void geev(Char job_left, Char job_right, Int n, T* a, Int lda, T* wr, T* wi, T* vl, Int ldvl,    \
            T* vr, Int ldvr, T* work, Int lwork, int& info, Length = 1,                            \
            Length = 1) asm(prefix "geev_")

#define SPOOL_COMPLEX_TYPE(prefix, T, R)                                                           \
  SPOOL_ANY_TYPE(prefix, T);                                                                       \
  void heevd(Char job, Char uplo, Int n, T* a, Int lda, R* w, T* work, Int lwork, R* rwork,        \
             Int lrwork, int* iwork, Int liwork, int& info, Length = 1,                            \
             Length = 1) asm(prefix "heevd_");                                                     \
  void gesdd(Char job, Int m, Int n, T* a, Int lda, R* s, T* u, Int ldu, T* vt, Int ldvt, T* work, \
             Int lwork, R* rwork, int* iwork, int& info, Length = 1) asm(prefix "gesdd_");         \
  void gesvd(Char job_u, Char job_v, Int m, Int n, T* a, Int lda, R* s, T* u, Int ldu, T* vt,      \
             Int ldvt, T* work, Int lwork, R* rwork, int& info, Length = 1,                        \
             Length = 1) asm(prefix "gesvd_");                                                     \
  void geev(Char job_left, Char job_right, Int n, T* a, Int lda, T* w, T* vl, Int ldvl, T* vr,     \
            Int ldvr, T* work, Int lwork, R* rwork, int& info, Length = 1,                         \
            Length = 1) asm(prefix "geev_")

SPOOL_REAL_TYPE("s", float);
SPOOL_REAL_TYPE("d", double);
SPOOL_COMPLEX_TYPE("c", Complex<float>, float);
SPOOL_COMPLEX_TYPE("z", Complex<double>, double);

#undef SPOOL_ANY_TYPE
#undef SPOOL_REAL_TYPE
#undef SPOOL_COMPLEX_TYPE

/// The letter for a conjugate transpose.
template <class T>
inline constexpr char adjoint = ComplexNumber<T> ? 'C' : 'T';

}  // namespace spool::detail::cpu::fortran
