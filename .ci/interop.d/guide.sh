# The tests of the README and the guide run the real agents and a real MCP server.
. .ci/interop.d/hook.sh
. .ci/interop.d/mcp.sh
apt_install git
