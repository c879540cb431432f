EXTRA_DIST += \
	test/models/README.md \
	test/models/check.sh \
	test/models/lease.pml \
	test/models/messages.pml \
	test/models/parts.pml \
	test/models/property.pml \
	test/models/requests.pml \
	test/models/service.pml \
	test/models/wake.pml
