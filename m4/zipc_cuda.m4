# ZIPC_CHECK_CUDA
# Finds the CUDA Toolkit, and sets CUDA_CPPFLAGS, NVCC and the conditionals HAVE_CUDA and TEST_CUDA.
# Nothing links with it: the driver is loaded at run time.
AC_DEFUN([ZIPC_CHECK_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR|no],
        [build zipc_cuda with the CUDA Toolkit under DIR @<:@default: if one is found@:>@])],
    [], [with_cuda=check])
AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|check], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH$PATH_SEPARATOR/usr/local/cuda/bin])],
    [NVCC=`realpath -m "$with_cuda/bin/nvcc"`])

zipc_have_cuda=0
AS_IF([test -x "$NVCC"], [
    zipc_cuda_prefix=`realpath "$NVCC" | sed 's,/bin/nvcc$,,'`
    AS_IF([test "$zipc_cuda_prefix" != /usr], [CUDA_CPPFLAGS="-isystem $zipc_cuda_prefix/include"])
    zipc_saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CUDA_CPPFLAGS $CPPFLAGS"
    AC_CHECK_TYPE([PFN_cuMemcpyBatchAsync_v13000], [zipc_have_cuda=1], [], [#include <cudaTypedefs.h>])
    CPPFLAGS=$zipc_saved_cppflags
])

zipc_cuda_remedy="install the CUDA Toolkit 13 or later (cuda-nvcc and cuda-cudart-dev), or pass --with-cuda=DIR"
AS_CASE([$zipc_have_cuda,$with_cuda],
    [1,*], [zipc_cuda_summary="yes ($zipc_cuda_prefix)"],
    [0,no], [zipc_cuda_summary="no (turned off)"],
    [0,check], [zipc_cuda_summary="no; $zipc_cuda_remedy"],
    [AC_MSG_ERROR([no usable CUDA Toolkit for --with-cuda=$with_cuda; $zipc_cuda_remedy])])
AM_CONDITIONAL([HAVE_CUDA], [test $zipc_have_cuda = 1])
AS_IF([test $zipc_have_cuda = 1 && test -e "$zipc_ucx_libdir/ucx/libuct_cuda.so.0"],
    [zipc_gpu_tests=yes],
    [zipc_gpu_tests="no (they need zipc_cuda, and --with-ucx for a UCX with CUDA modules)"])
AM_CONDITIONAL([TEST_CUDA], [test "$zipc_gpu_tests" = yes])
AC_DEFINE_UNQUOTED([ZIPC_HAVE_CUDA], [$zipc_have_cuda], [Whether zipc_cuda is built.])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_PREFIX], [$zipc_cuda_prefix])
AC_SUBST([NVCC])
])
