// Package adminhook holds the types by which the runtime and runtimetest reach
// package admin through fx, without importing it.
package adminhook

import "net"

// Open is provided by opening the admin listener. The runtime asks for it ahead
// of the author's options, so that their order cannot delay it.
type Open struct{}

// Socket gives a listener in place of LASTCALL_ADMIN_ADDR, if it is provided.
type Socket func() net.Listener
