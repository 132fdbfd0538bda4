// Package sockets decides what a confined tree may connect and send to, on Linux.
//
// A filter cannot see an address, which is in the caller's memory, and a check
// after which the kernel reads that memory again binds nobody. So a [Broker] reads
// the address once, judges its copy, and makes the call itself, on a copy of the
// caller's socket.
//
// It serves supervisor. Its API is not covered by the compatibility promise.
package sockets
