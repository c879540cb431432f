ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -I$(srcdir)/src -include $(builddir)/config.h $(UCX_CPPFLAGS)
AM_CXXFLAGS = $(WARNING_FLAGS) -pthread -fvisibility=hidden -fvisibility-inlines-hidden
EXTRA_DIST = README.md

include src/Makefile.am
