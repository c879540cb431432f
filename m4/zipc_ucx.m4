# ZIPC_CHECK_UCX(OLDEST_MINOR, NEWEST_MINOR)
# Finds UCX, and sets UCX_CPPFLAGS, UCX_LDFLAGS, UCX_BINDIR, UCX_RELEASE and the conditional
# NEEDS_PRELOAD.
AC_DEFUN([ZIPC_CHECK_UCX], [
AC_ARG_WITH([ucx],
    [AS_HELP_STRING([--with-ucx=DIR], [build for the UCX under DIR @<:@default: the system's@:>@])],
    [], [with_ucx=yes])
zipc_ucx_remedy="install libucx-dev and ucx-utils (Debian, Ubuntu) or ucx-devel (Fedora), or pass --with-ucx=DIR"

AS_CASE([$with_ucx],
    [no], [AC_MSG_ERROR([zipc cannot be built without UCX; $zipc_ucx_remedy])],
    [yes|/usr|/usr/], [zipc_ucx_prefix=system UCX_BINDIR=/usr/bin],
    [AS_IF([test -f "$with_ucx/include/uct/api/uct.h"], [],
        [AC_MSG_ERROR([no UCX headers under $with_ucx/include; $zipc_ucx_remedy])])
     zipc_ucx_prefix=`cd "$with_ucx" && pwd`
     zipc_ucx_libdir=$zipc_ucx_prefix/lib
     AS_IF([test -f "$zipc_ucx_prefix/lib64/libuct.so"], [zipc_ucx_libdir=$zipc_ucx_prefix/lib64])
     UCX_BINDIR=$zipc_ucx_prefix/bin
     UCX_CPPFLAGS="-isystem $zipc_ucx_prefix/include"
     UCX_LDFLAGS="-L$zipc_ucx_libdir -Wl,-rpath,$zipc_ucx_libdir"])

zipc_saved_cppflags=$CPPFLAGS zipc_saved_ldflags=$LDFLAGS
CPPFLAGS="$UCX_CPPFLAGS $CPPFLAGS" LDFLAGS="$UCX_LDFLAGS $LDFLAGS"
AC_CHECK_HEADER([uct/api/uct.h], [], [AC_MSG_ERROR([UCX's headers are missing; $zipc_ucx_remedy])])
AC_CHECK_LIB([uct], [uct_query_components], [:],
    [AC_MSG_ERROR([cannot link with libuct; $zipc_ucx_remedy])], [-lucs])
AC_COMPUTE_INT([zipc_ucx_minor], [UCT_VERNO_MINOR], [#include <uct/api/version.h>])
CPPFLAGS=$zipc_saved_cppflags LDFLAGS=$zipc_saved_ldflags

UCX_RELEASE=1.$zipc_ucx_minor
AS_IF([test "$zipc_ucx_minor" -lt $1 || test "$zipc_ucx_minor" -gt $2],
    [AC_MSG_ERROR([UCX $UCX_RELEASE is not supported: zipc knows the private ABI of 1.$1 to 1.$2.
Pass --with-ucx=DIR for one of those, or add the release as docs/ucx-releases.md describes.])])

dnl One module serves these two, whichever of them supplied the headers.
AS_IF([test "$UCX_RELEASE" = 1.23], [UCX_RELEASE=1.22])

dnl UCX_PLUGIN_PATH came with 1.22.
AS_IF([test "$zipc_ucx_minor" -lt 22],
    [zipc_needs_preload=true zipc_loader="preload shim"],
    [zipc_needs_preload=false zipc_loader=UCX_PLUGIN_PATH])
AM_CONDITIONAL([NEEDS_PRELOAD], [$zipc_needs_preload])
AC_DEFINE_UNQUOTED([ZIPC_NEEDS_PRELOAD], [$zipc_needs_preload], [Whether UCX ignores plugins.])
AC_DEFINE_UNQUOTED([ZIPC_UCX_RELEASE], ["$UCX_RELEASE"], [The UCX that the module is for.])
AC_SUBST([UCX_CPPFLAGS])
AC_SUBST([UCX_LDFLAGS])
AC_SUBST([UCX_BINDIR])
AC_SUBST([UCX_RELEASE])
])
