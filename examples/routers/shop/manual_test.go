package shop

// The manual's snippets for gin are compiled in this module, and need these too.
import (
	_ "go.uber.org/zap/exp/zapslog"

	_ "github.com/lastcall/lastcall/release/postgres"
)
