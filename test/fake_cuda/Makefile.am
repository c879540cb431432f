# A strict stand-in for the CUDA driver. The libraries are built as programs, which gives them their
# exact names and keeps libtool away. They are never installed.
FAKE_CUDA_SHARED = \
	test/fake_cuda/libcuda.so.1 \
	test/fake_cuda/libcudart.so.13 \
	test/fake_cuda/libnvidia-ml.so.1
OLDER_RUNTIMES = test/fake_cuda/libcudart.so.11.0 test/fake_cuda/libcudart.so.12
FAKE_CUDA = $(FAKE_CUDA_SHARED) $(OLDER_RUNTIMES) test/fake_cuda/run
EXTRA_PROGRAMS += $(FAKE_CUDA_SHARED)
CLEANFILES += $(FAKE_CUDA)
EXTRA_DIST += test/fake_cuda/run.sh

FAKE_CUDA_COMPILE_FLAGS = $(AM_CXXFLAGS) $(CUDA_CPPFLAGS) -fPIC
FAKE_CUDA_LINKER = $(CXX) $(CXXFLAGS) -pthread -shared -Wl,-soname,$(@F) $(LDFLAGS)

# Its thread never ends, so it must stay loaded. Bound to its own functions, cuGetProcAddress gives
# the true entries whatever has been interposed.
test_fake_cuda_libcuda_so_1_SOURCES = \
	test/fake_cuda/calls.cc \
	test/fake_cuda/capture.cc \
	test/fake_cuda/contexts.cc \
	test/fake_cuda/control.h \
	test/fake_cuda/copies.cc \
	test/fake_cuda/cuda13.h \
	test/fake_cuda/driver.h \
	test/fake_cuda/machine.cc \
	test/fake_cuda/machine.h \
	test/fake_cuda/memory.cc \
	test/fake_cuda/old_names.cc \
	test/fake_cuda/sharing.cc \
	test/fake_cuda/streams.cc
test_fake_cuda_libcuda_so_1_CXXFLAGS = $(FAKE_CUDA_COMPILE_FLAGS)
test_fake_cuda_libcuda_so_1_LINK = $(FAKE_CUDA_LINKER) -Wl,-z,nodelete -Wl,-Bsymbolic-functions -o $@

# Programs ask for its symbols at a version that equals the soname.
test_fake_cuda_libcudart_so_13_SOURCES = test/fake_cuda/runtime.cc
test_fake_cuda_libcudart_so_13_CXXFLAGS = $(FAKE_CUDA_COMPILE_FLAGS)
test_fake_cuda_libcudart_so_13_LINK = $(FAKE_CUDA_LINKER) -Wl,--default-symver -o $@
test_fake_cuda_libcudart_so_13_LDADD = test/fake_cuda/libcuda.so.1

$(OLDER_RUNTIMES): test/fake_cuda/libcudart.so.13
	$(AM_V_GEN)$(test_fake_cuda_libcudart_so_13_LINK) $(test_fake_cuda_libcudart_so_13_OBJECTS) \
		$(test_fake_cuda_libcudart_so_13_LDADD)

test_fake_cuda_libnvidia_ml_so_1_SOURCES = test/fake_cuda/nvml.cc
test_fake_cuda_libnvidia_ml_so_1_CXXFLAGS = $(FAKE_CUDA_COMPILE_FLAGS)
test_fake_cuda_libnvidia_ml_so_1_LINK = $(FAKE_CUDA_LINKER) -o $@

test/fake_cuda/run: test/fake_cuda/run.sh
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_SCRIPT) $(srcdir)/test/fake_cuda/run.sh $@
