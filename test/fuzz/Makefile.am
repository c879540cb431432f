# run.sh builds these, with Clang.
EXTRA_DIST += \
	test/fuzz/from_initiator.cc \
	test/fuzz/from_owner.cc \
	test/fuzz/from_ucx.cc \
	test/fuzz/initiator.cc \
	test/fuzz/initiator.h \
	test/fuzz/input.h \
	test/fuzz/main.cc \
	test/fuzz/mock_owner.cc \
	test/fuzz/mock_owner.h \
	test/fuzz/packet.cc \
	test/fuzz/packet.h \
	test/fuzz/ignore.txt test/fuzz/run.sh \
	test/fuzz/subject.cc \
	test/fuzz/subject.h \
	test/fuzz/targets.h
