AC_PREREQ([2.69])
AC_INIT([zipc], [0.1.0])
AC_CONFIG_SRCDIR([src/plugin/plugin.cc])
AC_CONFIG_AUX_DIR([.autotools])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h:.autotools/config.h.in])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects nostdinc tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CXX
AC_LANG([C++])
dnl Without the "u" that they default to, which newer binutils warn about.
: "${ARFLAGS=cr}" "${AR_FLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR
LT_INIT([disable-static pic-only])

CXX="$CXX -std=c++17"
AC_MSG_CHECKING([whether $CXX works])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([#include <filesystem>], [std::filesystem::path path;])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([a C++17 compiler is needed; install g++ 8 or later])])

dnl gcc 8 keeps std::filesystem in an archive. Later runtimes have the same names for another layout,
dnl so a program might link without the archive, and must not export what it takes from it.
AC_MSG_CHECKING([whether std::filesystem needs libstdc++fs])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([#include <filesystem>], [static_assert(_GLIBCXX_RELEASE == 8);])],
    [AC_MSG_RESULT([yes])
     LIBS="-lstdc++fs $LIBS" LDFLAGS="-Wl,--exclude-libs,libstdc++fs.a $LDFLAGS"],
    [AC_MSG_RESULT([no])])

dnl Before glibc 2.34 they are libraries of their own, and libtool's way of linking defeats -pthread.
AC_SEARCH_LIBS([pthread_create], [pthread])
AC_SEARCH_LIBS([shm_open], [rt])

ZIPC_CHECK_UCX([13], [23])
ZIPC_CHECK_CUDA
ZIPC_CHECK_CLIENTS

dnl Only looked for: each takes seconds to compile. The module uses neither.
m4_foreach_w([header], [CLI/CLI.hpp nlohmann/json.hpp], [
AC_MSG_CHECKING([for header])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([@%:@include <header>])], [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([the zipc command needs CLI11 and nlohmann/json; install libcli11-dev and nlohmann-json3-dev (Debian, Ubuntu), or cli11-devel and json-devel (Fedora)])])])

AC_CHECK_HEADER([gtest/gtest.h], [zipc_tests=yes],
    [zipc_tests="no (install libgtest-dev)"])
AM_CONDITIONAL([HAVE_GTEST], [test "$zipc_tests" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_FLAGS="-Wall -Wextra"
dnl Before 11, gcc takes each copy of an empty std::optional for a use of an uninitialized value.
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#if defined(__clang__) || __GNUC__ >= 11
#error
#endif]])], [WARNING_FLAGS="$WARNING_FLAGS -Wno-maybe-uninitialized"])
AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

AC_ARG_ENABLE([assertions],
    [AS_HELP_STRING([--enable-assertions], [check invariants, and abort if one is broken])])
AS_IF([test "$enable_assertions" = yes], [assertions=1], [assertions=0])
AC_DEFINE_UNQUOTED([ZIPC_ASSERTIONS], [$assertions], [Whether invariants are checked.])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_ECHO(["
zipc $PACKAGE_VERSION
  prefix      $prefix
  UCX         $UCX_RELEASE ($zipc_ucx_prefix), loaded through $zipc_loader
  zipc        yes
  zipc_cuda   $zipc_cuda_summary
  compiler    $CXX $CXXFLAGS $WARNING_FLAGS
  tests       $zipc_tests
  GPU tests   $zipc_gpu_tests
  clients    ${zipc_clients:- none (contrib/clients.sh installs them)}
"])
