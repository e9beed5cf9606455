name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot depend on a shallow clone by its git URL.
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install --yes valgrind qemu-user gcc-aarch64-linux-gnu
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
