#!/usr/bin/env bash
# Runs the integration tests of a bundle (see bundle.sh) on this machine's GPU.
#
#   ./run-tests.sh [TEST-ARGUMENTS]      FARWARP_TEST_DEVICE=cpu runs them on the CPU device
set -uo pipefail
cd "$(dirname "$0")"

export FARWARP_TEST_DEVICE=${FARWARP_TEST_DEVICE:-cuda}
export FARWARP_TEST_GATEWAY=$PWD/farwarp-gateway
status=0
for suite in suite gateway; do
    "tests/$suite" --test-threads 4 "$@" || status=1
done
exit $status
