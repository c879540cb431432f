#!/bin/sh
# Turns the fat binary on standard input into the source that defines gather_image().
set -eu
echo '#include "cuda/gather_image.h"'
echo 'alignas(16) static const unsigned char image[] = {'
od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'
echo '};'
echo 'zipc::ConstBytes zipc::cuda::gather_image() noexcept { return bytes_of(image); }'
