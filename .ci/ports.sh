# shellcheck shell=bash
# Other compilers and processors, for '.ci/run --thorough'. That script sets the variables.
# shellcheck disable=SC2154

arm64=$work/arm64

# install_compiler NAME PACKAGE...: with the libraries, since Debian's need a newer glibc.
install_compiler() {
    [[ -d $work/$1/include/uct ]] ||
        micromamba create -qy -p "$work/$1" -c conda-forge cli11 nlohmann_json "${@:2}" >/dev/null
}

# arm64_apt PROGRAM ARGUMENT...: it has its own lists, so the host gains no architecture.
arm64_apt() {
    "$1" -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State="$arm64/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$arm64/apt" "${@:2}"
}

# unpack_kernel NAME METAPACKAGE
unpack_kernel() {
    local package
    package=$(arm64_apt apt-cache depends "$2" | awk '$1 == "Depends:" { print $2; exit }') &&
        arm64_apt apt-get download "$package" &&
        dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$arm64/$1"
}

install_arm64() (
    [[ ! -f $arm64/complete ]] || exit 0
    rm -rf "$arm64"
    mkdir -p "$arm64/apt/lists/partial" && cd "$arm64/apt" && arm64_apt apt-get update &&
        arm64_apt apt-get download busybox-static libc6 libgcc-s1 libstdc++6 libnuma1 libucx0 \
            libucx-dev libgtest-dev || exit
    for package in *.deb; do
        dpkg-deb -x "$package" "$arm64/root" || exit
    done
    unpack_kernel linux-4k linux-image-cloud-arm64 &&
        unpack_kernel linux-16k linux-image-6.12-arm64-16k &&
        rm -r "$arm64/apt" && touch "$arm64/complete"
)

install_ports() {
    install_packages g++-aarch64-linux-gnu qemu-system-arm cpio && install_arm64 &&
        install_compiler oldest gxx_linux-64=8 sysroot_linux-64=2.28 ucx=1.20 gtest=1.14 &&
        install_compiler newest gxx_linux-64=16 clangxx=23 ucx=1.22 gtest
}

# test_compiler NAME ENVIRONMENT C_COMPILER CXX_COMPILER
test_compiler() {
    local prefix=$work/$2
    SUITES='unit transport' MAKEFLAGS=EXTRA_PROGRAMS= \
        run_tests "$1" "$1" --with-ucx="$prefix" --with-cuda --with-clients=no \
        CC="$prefix/bin/$3" CXX="$prefix/bin/$4" CPPFLAGS="-isystem $prefix/include" \
        LDFLAGS="-L$prefix/lib" CXXFLAGS=-O1
}

# test_aarch64 PAGE_SIZE. The emulator is slowest at calls, so the tests are optimised too.
test_aarch64() {
    local libraries=$arm64/root/usr/lib/aarch64-linux-gnu
    GUEST_ROOT=$arm64/root GUEST_KERNEL=$arm64/linux-$1 TEST_OPTIMISATION=-O1 TEST_PATIENCE=300 \
        SUITES='unit transport' MAKEFLAGS="EXTRA_PROGRAMS= LOG_COMPILER=$source_dir/.ci/qemu.sh" \
        run_tests "aarch64-$1" aarch64 --host=aarch64-linux-gnu --with-cuda=no --with-clients=no \
        CPPFLAGS="-isystem $arm64/root/usr/include" LDFLAGS="-L$libraries -Wl,-rpath-link,$libraries" \
        CXXFLAGS=-O1
}

test_ports() {
    local conda=x86_64-conda-linux-gnu
    check "compilers and emulator" install_ports
    test_compiler gcc-8 oldest "$conda-gcc" "$conda-g++"
    test_compiler gcc-16 newest "$conda-gcc" "$conda-g++"
    test_compiler clang-23 newest clang clang++
    test_aarch64 4k
    test_aarch64 16k
}
