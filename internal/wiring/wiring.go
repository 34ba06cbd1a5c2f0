// Package wiring lets lastcall's packages reach one another without an import
// that the layout forbids, and without an exported name that authors would see.
package wiring

import (
	"net"

	"go.uber.org/fx"
)

// AdminOpen is provided by opening the admin listener. The runtime asks for it
// ahead of the author's options, so that their order cannot delay it.
type AdminOpen struct{}

// AdminSocket gives a listener in place of LASTCALL_ADMIN_ADDR, if it is provided.
type AdminSocket func() net.Listener

// TestOver is provided by runtimetest, and closed when the test that runs the service has ended.
type TestOver <-chan struct{}

// Linked is what opt-in packages add, in their init, to every app of a program
// that links them. It is for a constructor that many options share, which fx
// would refuse as provided twice.
var Linked []fx.Option

// Private is embedded in a public type, to hold the part of it that only lastcall uses.
type Private[T any] struct{ part T }

func (p *Private[T]) private() *T { return &p.part }

// Of returns the private part of a value that embeds a [Private].
func Of[T any](v interface{ private() *T }) *T { return v.private() }
