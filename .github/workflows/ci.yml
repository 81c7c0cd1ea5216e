name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

# The Makefile and the guests need Debian, so each job runs in a container on the runner's kernel.
jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        debian: [bookworm, trixie] # Python 3.11 and 3.13
    runs-on: ${{ matrix.runner }}
    container: debian:${{ matrix.debian }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - run: scripts/install-packages make
      - run: make check

  test:
    name: ${{ matrix.command }}
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make test-lowest]
    runs-on: ubuntu-24.04
    container:
      image: debian:bookworm
      # The tests load BPF programs, make cgroups and see the whole machine.
      options: --privileged --pid=host --cgroupns=host
    env:
      EBPMU_STRICT_SWITCHES: "1"
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: scripts/install-packages make
      - uses: mamba-org/setup-micromamba@v2 # the tests of the chart get Helm through it
        with:
          init-shell: none
      - run: ${{ matrix.command }}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag ebpmu .
      - run: docker run --rm --privileged ebpmu doctor
