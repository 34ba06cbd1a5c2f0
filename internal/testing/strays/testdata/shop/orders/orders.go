// Package orders is a package of the service's module.
package orders

// Place leaves a goroutine behind.
func Place() { go func() { select {} }() }
