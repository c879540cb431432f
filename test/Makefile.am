# Drives UCT and UCP in real processes. The benchmark uses it too, so it needs no GoogleTest.
check_LIBRARIES = libsessions.a
libsessions_a_SOURCES = \
	test/support/observe.cc test/support/observe.h \
	test/support/pattern.h \
	test/support/ranks.cc test/support/ranks.h \
	test/support/ucp_session.cc test/support/ucp_session.h \
	test/support/uct_session.cc test/support/uct_session.h
UCP_LIBS = -lucp -luct -lucs
