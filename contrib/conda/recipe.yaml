# rattler-build build --recipe contrib/conda -c conda-forge
# ZIPC_UCX chooses another release of UCX. zipc_cuda is built if /usr/local/cuda has the toolkit.
context:
  ucx: ${{ env.get("ZIPC_UCX", default="1.22") }}

package:
  name: zipc
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  string: ucx${{ ucx | replace(".", "") }}_${{ build_number }}
  script:
    - autoreconf -i
    - ./configure --prefix="$PREFIX" --with-ucx="$PREFIX" --with-clients=no
    - make -j"$CPU_COUNT" install
    - find "$PREFIX/lib/zipc" -name '*.la' -delete
    - install -D -m 644 contrib/site/conda/activate.sh "$PREFIX/etc/conda/activate.d/zipc.sh"
    - install -D -m 644 contrib/site/conda/deactivate.sh "$PREFIX/etc/conda/deactivate.d/zipc.sh"

requirements:
  build:
    - gxx_linux-64 13.*
    - sysroot_linux-64 2.28.*
    - autoconf
    - automake
    - libtool
    - make
  host:
    - ucx ${{ ucx }}.*
    - cli11
    - nlohmann_json
  run:
    - ucx ${{ ucx }}.*

tests:
  - script:
      - zipc doctor

about:
  summary: A one-sided, zero-copy UCX transport for processes on one host
