# ZIPC_CHECK_CUDA
# Finds the CUDA Toolkit, and sets CUDA_CPPFLAGS, CUDA_PREFIX, NVCC and the conditionals HAVE_CUDA and
# TEST_CUDA. Its headers are enough: the driver is loaded at run time, and NVCC may be empty.
AC_DEFUN([ZIPC_CHECK_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR|no],
        [build zipc_cuda with the CUDA Toolkit under DIR @<:@default: if one is found@:>@])],
    [], [with_cuda=check])
AC_ARG_VAR([NVCC], [The CUDA compiler, for the gather kernel; "no" builds without it])
AS_CASE([$with_cuda],
    [no], [set --],
    [yes|check], [
        zipc_nvcc=`command -v "${NVCC:-nvcc}"`
        zipc_beside_nvcc=`realpath -q "$zipc_nvcc" | sed 's,/bin/nvcc$,,'`
        set -- "$zipc_beside_nvcc" "$CUDA_HOME" /usr/local/cuda "$CONDA_PREFIX" /usr],
    [set -- "`realpath -m "$with_cuda"`"])

dnl conda keeps the headers in a directory for each target.
zipc_cuda_include=
for zipc_cuda_prefix; do
    for zipc_headers in "$zipc_cuda_prefix/include" "$zipc_cuda_prefix"/targets/*/include; do
        AS_IF([test -n "$zipc_cuda_prefix" && test -f "$zipc_headers/cudaTypedefs.h"],
            [zipc_cuda_include=$zipc_headers; break 2])
    done
done

zipc_have_cuda=0
AS_IF([test -n "$zipc_cuda_include"], [
    AS_IF([test "$zipc_cuda_include" != /usr/include], [CUDA_CPPFLAGS="-isystem $zipc_cuda_include"])
    zipc_saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CUDA_CPPFLAGS $CPPFLAGS"
    AC_CHECK_TYPE([PFN_cuGetProcAddress_v12000], [zipc_have_cuda=1], [], [#include <cudaTypedefs.h>])
    CPPFLAGS=$zipc_saved_cppflags
])
AS_IF([test -z "$NVCC" && test -x "$zipc_cuda_prefix/bin/nvcc"], [NVCC=$zipc_cuda_prefix/bin/nvcc])
AS_IF([test "$NVCC" = no], [NVCC=])
AS_IF([test -z "$NVCC"], [zipc_cuda_lacks="; no nvcc, so no gather kernel"])

zipc_cuda_remedy="install the headers of the CUDA Toolkit 12 or later (cuda-cudart-dev), or pass --with-cuda=DIR"
AS_CASE([$zipc_have_cuda,$with_cuda],
    [1,*], [zipc_cuda_summary="yes ($zipc_cuda_prefix$zipc_cuda_lacks)"],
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
])
