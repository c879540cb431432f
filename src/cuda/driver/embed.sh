#!/bin/sh
# Turns the fat binary on standard input into a source file that defines a function to give it.
# Usage: embed.sh HEADER QUALIFIED_FUNCTION_NAME
set -eu
echo "#include \"$1\""
echo 'alignas(16) static const unsigned char image[] = {'
od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'
echo '0};'
echo "zipc::ConstBytes $2() noexcept { return bytes_of(image).slice(0, sizeof(image) - 1); }"
