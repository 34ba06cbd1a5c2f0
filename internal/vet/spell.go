package vet

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"strings"
	"time"
)

func periodicFunc(schedule string) string { return "periodic.Func(name, " + schedule + ", run)" }

// text returns e as it is written, or the placeholder if that is too long to read in advice.
func (p *pkg) text(e ast.Expr, placeholder string) string {
	if e == nil {
		return placeholder
	}
	if s := types.ExprString(e); len(s) <= 50 && !strings.Contains(s, "…") {
		return s
	}
	return placeholder
}

// interval spells a duration, by its value if it is a constant.
func (p *pkg) interval(e ast.Expr) string {
	if value := p.info.Types[e].Value; value != nil {
		if n, ok := constant.Int64Val(constant.ToInt(value)); ok {
			return goDuration(time.Duration(n))
		}
	}
	return p.text(e, "interval")
}

// goDuration spells d as Go source, in the largest unit that divides it.
func goDuration(d time.Duration) string {
	units := []struct {
		size time.Duration
		name string
	}{{time.Hour, "Hour"}, {time.Minute, "Minute"}, {time.Second, "Second"}, {time.Millisecond, "Millisecond"}, {time.Microsecond, "Microsecond"}}
	for _, u := range units {
		if d == u.size {
			return "time." + u.name
		}
		if d > 0 && d%u.size == 0 {
			return fmt.Sprintf("%d*time.%s", d/u.size, u.name)
		}
	}
	return fmt.Sprint(int64(d))
}
