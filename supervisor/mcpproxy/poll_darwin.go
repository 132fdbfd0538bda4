package mcpproxy

// pollPeerShut adds nothing here, since POLLHUP covers a socket whose peer has stopped writing.
const pollPeerShut = 0
