package pgtest

import (
	"net/netip"
	"testing"
)

func TestAddressesAreNeitherRepeatedNorEphemeral(t *testing.T) {
	seen := map[uint16]bool{}
	for range 20 {
		port := netip.MustParseAddrPort(freeAddr(t)).Port()
		if seen[port] || port >= 32768 {
			t.Errorf("port %d", port)
		}
		seen[port] = true
	}
}
