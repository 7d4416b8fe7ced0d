name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    # .ci/run requires Debian and root, and its nested containers require --privileged.
    container:
      image: python:3.14-bookworm
      options: --privileged --volume /var/lib/containers
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: .ci/run
