package mcpproxy

import "golang.org/x/sys/unix"

// pollPeerShut is how poll reports a socket whose peer has stopped writing, as Node's clients do.
const pollPeerShut = unix.POLLRDHUP
