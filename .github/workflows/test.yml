# The tests on real Ubuntu hosts with KVM, on the releases of gVisor and Firecracker that a user's server downloads.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  CARGO_INCREMENTAL: 0
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        # Ubuntu 24.04's AppArmor limit on user namespaces stays on, as it is on users' hosts. It spares root, which is
        # who starts the guests, mmdebstrap and Chromium here.
        os: [ubuntu-22.04, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          package-manager-cache: false
      - name: Install Rust
        run: rustup toolchain install --profile default "$RUSTUP_TOOLCHAIN"
      - name: Install micromamba, for the tools that Ubuntu lacks
        run: |
          "$CONDA/bin/conda" create -qy -p "$RUNNER_TEMP/micromamba" --override-channels -c conda-forge micromamba
          sudo install "$RUNNER_TEMP/micromamba/bin/micromamba" /usr/local/bin/
      - name: Install PostgreSQL 15 or later
        if: matrix.os == 'ubuntu-22.04'
        run: |
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          sudo apt-get install -qy postgresql
      - run: scripts/setup test
      - run: scripts/lint
        if: matrix.os == 'ubuntu-24.04'
      - name: Build
        run: |
          cargo build --workspace --locked --all-targets
          # Some tests run the binary as another user.
          chmod o+x "$HOME"
      - name: Download gVisor and Firecracker, and boot a guest on each
        run: |
          sudo target/debug/sandlot doctor --backend gvisor
          sudo ls -d /var/cache/sandlot/runtimes/gvisor-*
          sudo target/debug/sandlot doctor --backend firecracker
          # Out of the cache, because some tests need a server that has no Firecracker.
          sudo sh -c 'mv /var/cache/sandlot/runtimes/firecracker-*/ /usr/local/lib/firecracker'
      - name: Unit tests, and the suite on gVisor and QEMU
        run: scripts/test
      - name: The suite's core on Firecracker and QEMU, with KVM
        run: scripts/test nested
        env:
          SANDLOT_FIRECRACKER_DIR: /usr/local/lib/firecracker

  macos-client:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - run: cargo test --locked --package sandlot-cli
