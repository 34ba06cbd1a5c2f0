// Package periodic runs tasks on a schedule, while the release is active.
//
// Unlike a ticker or a bare cron library, a task never overlaps itself, survives
// its own panics, keeps the same slots across restarts, and is cancelled and
// awaited at shutdown. With a store, each slot goes to one replica.
package periodic
