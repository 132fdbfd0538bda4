# The console's tests drive a real browser.
command -v "${CHROMIUM:-chromium}" >/dev/null || apt_install chromium fonts-dejavu-core
# One of them watches a fleet.
# shellcheck source=/dev/null
. .ci/interop.d/fleet.sh
