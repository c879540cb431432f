# ZIPC_CHECK_CLIENTS
# Finds what contrib/clients.sh installed for this UCX. Sets OPENMPI_CXX, OPENMPI_EXEC, MPICH_PREFIX,
# MPI4PY_PYTHON, NIXL_PYTHON, NEWEST_NIXL_PYTHON, DASK_PYTHON and PROGRAMS_PYTHON, each empty if absent, and the
# conditionals HAVE_OPENMPI and HAVE_MPICH.
AC_DEFUN([ZIPC_CHECK_CLIENTS], [
AC_ARG_WITH([clients],
    [AS_HELP_STRING([--with-clients=DIR|no],
        [test with the MPIs and NIXL that contrib/clients.sh put in DIR @<:@default: build-clients@:>@])],
    [], [with_clients=yes])
AS_CASE([$with_clients],
    [yes|no], [zipc_clients_dir=$srcdir/build-clients],
    [zipc_clients_dir=$with_clients
     AS_IF([test -d "$with_clients"], [],
        [AC_MSG_ERROR([there is no directory $with_clients; run contrib/clients.sh with CLIENTS_DIR set to it])])])
zipc_clients_dir=`realpath -m "$zipc_clients_dir"`

zipc_clients=
AS_CASE([$with_clients,$UCX_RELEASE],
    [no,*], [],
    [*,1.13], [
        AS_IF([test -x /usr/bin/mpiexec.openmpi && test -e /usr/include/*/openmpi/mpi.h], [
            OPENMPI_CXX=/usr/bin/mpicxx.openmpi OPENMPI_EXEC=/usr/bin/mpiexec.openmpi
            zipc_clients=" openmpi"])],
    [*,1.22], [
     AS_IF([test -x "$zipc_clients_dir/openmpi/bin/mpiexec"], [
        OPENMPI_CXX=$zipc_clients_dir/openmpi/bin/mpicxx
        OPENMPI_EXEC=$zipc_clients_dir/openmpi/bin/mpiexec
        MPI4PY_PYTHON=$zipc_clients_dir/openmpi/bin/python
        zipc_clients=" openmpi mpi4py"])
     AS_IF([test -x "$zipc_clients_dir/mpich/bin/mpiexec"],
        [MPICH_PREFIX=$zipc_clients_dir/mpich zipc_clients="$zipc_clients mpich"])
     AS_IF([test -x "$zipc_clients_dir/programs/bin/python"],
        [PROGRAMS_PYTHON=$zipc_clients_dir/programs/bin/python zipc_clients="$zipc_clients programs"])
     AS_IF([test -x "$zipc_clients_dir/dask/bin/python"],
        [DASK_PYTHON=$zipc_clients_dir/dask/bin/python zipc_clients="$zipc_clients dask"])
     AS_IF([test -x "$zipc_clients_dir/nixl/bin/python"],
        [NIXL_PYTHON=$zipc_clients_dir/nixl/bin/python zipc_clients="$zipc_clients nixl"])
     AS_IF([test -x "$zipc_clients_dir/nixl-1.5/bin/python"],
        [NEWEST_NIXL_PYTHON=$zipc_clients_dir/nixl-1.5/bin/python zipc_clients="$zipc_clients nixl-1.5"])])

AM_CONDITIONAL([HAVE_OPENMPI], [test -n "$OPENMPI_EXEC"])
AM_CONDITIONAL([HAVE_MPICH], [test -n "$MPICH_PREFIX"])
AC_SUBST([OPENMPI_CXX])
AC_SUBST([OPENMPI_EXEC])
AC_SUBST([MPICH_PREFIX])
AC_SUBST([MPI4PY_PYTHON])
AC_SUBST([NIXL_PYTHON])
AC_SUBST([DASK_PYTHON])
AC_SUBST([PROGRAMS_PYTHON])
AC_SUBST([NEWEST_NIXL_PYTHON])
])
