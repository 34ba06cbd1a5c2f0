// Package mail is a sibling of the service's module.
package mail

// Send never returns.
func Send() { select {} }

// Queue leaves a goroutine behind, as the service's own code.
func Queue() { go func() { Send() }() }
