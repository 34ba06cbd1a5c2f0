//go:build !linux

package drain

import "net"

// unsent cannot be told here, so only a client's acknowledgements keep it open.
func unsent(net.Conn) int { return 0 }
