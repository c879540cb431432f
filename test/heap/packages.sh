#!/usr/bin/env bash
# Runs CPython's multiprocessing tests and NumPy's own tests with and without the shared heap, and
# fails unless each test ends alike. It also checks that NumPy's and PyTorch's arrays are shared.
# Usage: test/heap/packages.sh ZIPC PYTHON_WITH_NUMPY_AND_PYTORCH DIRECTORY
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/../../contrib/common.sh"
zipc=$1 python=$2
install_packages iproute2 "libpython$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')-testsuite"
mkdir -p "$3"
cd "$3"

"$zipc" run --quiet --shared-heap "$python" - <<'END'
import numpy, torch

array, tensor = numpy.ones(1 << 17), torch.ones(1 << 17)
areas = [[int(end, 16) for end in line.split()[0].split("-")]
         for line in open("/proc/self/maps") if "zipc-heap" in line]
for address in array.ctypes.data, tensor.data_ptr():
    assert any(start <= address < end for start, end in areas), "an array is not shared"
END

# outcomes NAME PREFIX...: writes a line for each test to NAME.txt. A test may fail on both heaps.
# Those of f2py need meson, and without it fail to load on both.
outcomes() {
    local on_loopback=("$source_dir/contrib/loopback.sh" "${@:2}")
    "${on_loopback[@]}" /usr/bin/python3 -m test -j3 --timeout 900 --junit-xml "$1-cpython.xml" \
        test_multiprocessing_{fork,forkserver,spawn} >"$1-cpython.log" 2>&1 &
    OPENBLAS_NUM_THREADS=1 "${on_loopback[@]}" "$python" -B -m pytest -q -p no:cacheprovider -m 'not slow' \
        --continue-on-collection-errors --junit-xml "$1-numpy.xml" --pyargs numpy >"$1-numpy.log" 2>&1 || true
    wait "$!" || true
    "$python" - "$1"-{cpython,numpy}.xml <<'END' | sort >"$1.txt"
import re, sys, xml.etree.ElementTree as tree

for file in sys.argv[1:]:
    cases = list(tree.parse(file).iter("testcase"))
    assert len(cases) > 1000, f"{file} has few tests"
    for case in cases:
        ends = [child.tag for child in case if child.tag in ("error", "failure", "skipped")]
        name = re.sub("0x[0-9a-f]{8,}", "", f"{case.get('classname', '')}.{case.get('name')}")
        print(ends[0] if ends else "passed", name)
END
}

outcomes ordinary env &
ordinary=$!
outcomes shared "$zipc" run --quiet --shared-heap
wait "$ordinary"
diff ordinary.txt shared.txt
cut -d' ' -f1 shared.txt | uniq -c
