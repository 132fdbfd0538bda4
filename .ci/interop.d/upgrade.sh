# The upgrade tests build the last release from this repository's history, so
# the checkout must not be shallow. They start PostgreSQL as the fleet tests do.
. .ci/interop.d/fleet.sh
