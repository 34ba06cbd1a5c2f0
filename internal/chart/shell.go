package chart

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// maxScript is the most that Linux passes to a process in one argument.
const maxScript = 128 << 10

var (
	shells   = []string{"sh", "ash", "bash", "dash", "ksh", "zsh"}
	wrappers = []string{"env", "busybox", "exec", "tini", "tini-static", "dumb-init"}
	instant  = []string{":", "true", "echo", "printf", "date", "touch", "rm", "kill", "set", "exit"}
)

// unwrap gives the name of the program that argv runs in the end, and the index of its first argument.
func unwrap(argv []string) (program string, args int) {
	for i, arg := range argv {
		option := i > 0 && (strings.HasPrefix(arg, "-") || strings.Contains(arg, "="))
		if !option && !slices.Contains(wrappers, path.Base(arg)) {
			return path.Base(arg), i + 1
		}
	}
	return "", len(argv)
}

// script parses what a shell with these arguments is given after -c.
func script(args []string) ([]*syntax.Stmt, bool) {
	inline := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-"):
			inline = inline || strings.Contains(arg, "c")
			i += strings.Count(arg, "o") // -o takes a word
		case inline && len(arg) <= maxScript:
			file, err := syntax.NewParser().Parse(strings.NewReader(arg), "")
			if err != nil {
				return nil, false
			}
			return file.Stmts, true
		default:
			return nil, false
		}
	}
	return nil, false
}

// duration is how long a hook's command takes.
func (e environment) duration(argv []string) span {
	program, args := unwrap(argv)
	if !slices.Contains(shells, program) {
		return commandDuration(argv)
	}
	stmts, ok := script(argv[args:])
	return e.scriptDuration(stmts...).plus(span{unknown: !ok})
}

func (e environment) scriptDuration(stmts ...*syntax.Stmt) (total span) {
	for _, stmt := range stmts {
		part := span{unknown: true}
		switch cmd := stmt.Cmd.(type) {
		case *syntax.CallExpr:
			if len(cmd.Args) == 0 {
				return total.plus(part) // after an assignment, the manifest's variables say nothing
			}
			if argv, ok := e.words(stmt, cmd.Args); ok {
				part = commandDuration(argv)
			}
		case *syntax.DeclClause:
			return total.plus(part)
		case *syntax.BinaryCmd:
			if x, y := e.scriptDuration(cmd.X), e.scriptDuration(cmd.Y); cmd.Op == syntax.Pipe {
				part = x.alongside(y)
			} else {
				part = x.plus(y) // at worst, both run
			}
		case *syntax.Block:
			part = e.scriptDuration(cmd.Stmts...)
		case *syntax.Subshell:
			part = e.scriptDuration(cmd.Stmts...)
		}
		if stmt.Background {
			part = span{unknown: true}
		}
		total = total.plus(part)
	}
	return total
}

// words expands a command's words from the container's variables. It runs nothing.
func (e environment) words(stmt *syntax.Stmt, words []*syntax.Word) (argv []string, known bool) {
	for node := range syntax.Preorder(stmt) {
		switch node.(type) {
		case *syntax.CmdSubst, *syntax.ProcSubst:
			return nil, false
		}
	}
	known = true
	config := &expand.Config{Env: expand.FuncEnviron(func(name string) string {
		v := e.lookup(name)
		known = known && (v.unknown == "" || name == "IFS") // the expander always asks for IFS
		return v.value
	})}
	for _, word := range words {
		if len(argv) > 0 && slices.Contains(instant, path.Base(argv[0])) {
			continue // whatever the values of its arguments
		}
		arg, err := expand.Literal(config, word)
		if err != nil {
			return nil, false
		}
		argv = append(argv, arg)
	}
	return argv, known
}

var (
	sleepOperand = regexp.MustCompile(`^(\d+\.?\d*|\.\d+|inf|infinity)([smhd]?)$`)
	sleepUnits   = map[string]float64{"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
)

// commandDuration knows sleep, which adds up its operands, and programs that take no time.
func commandDuration(argv []string) (total span) {
	program, args := unwrap(argv)
	if program != "sleep" || args == len(argv) {
		return span{unknown: !slices.Contains(instant, program)}
	}
	for _, arg := range argv[args:] {
		m := sleepOperand.FindStringSubmatch(strings.TrimSpace(arg))
		if m == nil {
			return span{unknown: true}
		}
		n, _ := strconv.ParseFloat(m[1], 64) // out of range is infinite
		seconds := min(n*sleepUnits[m[2]], forever.Seconds())
		total = total.plus(span{least: time.Duration(seconds * float64(time.Second))})
	}
	return total
}

// checkCommand warns of a shell that may stay between the kubelet and the service.
func (k *container) checkCommand() {
	at := k.spec.get("command")
	argv := append(at.texts(), k.spec.get("args").texts()...)
	if !at.exists() {
		at = k.spec.get("args")
	}
	program, args := unwrap(argv)
	if !slices.Contains(shells, program) && !strings.HasSuffix(program, ".sh") {
		return
	}
	if stmts, _ := script(argv[args:]); !endsInExec(stmts...) && !forwards(stmts) {
		k.find(Warn, "shell", at, "a shell that does not exec the service may swallow SIGTERM",
			"run the binary directly, or make sure that the script starts it with exec")
	}
}

func endsInExec(stmts ...*syntax.Stmt) bool {
	if len(stmts) == 0 || stmts[len(stmts)-1].Background {
		return false
	}
	switch cmd := stmts[len(stmts)-1].Cmd.(type) {
	case *syntax.CallExpr:
		return len(cmd.Args) > 1 && cmd.Args[0].Lit() == "exec"
	case *syntax.BinaryCmd:
		return cmd.Op == syntax.AndStmt && endsInExec(cmd.Y) || cmd.Op == syntax.OrStmt && endsInExec(cmd.X)
	case *syntax.Block:
		return endsInExec(cmd.Stmts...)
	case *syntax.IfClause:
		for ; cmd != nil; cmd = cmd.Else {
			if !endsInExec(cmd.Then...) {
				return false
			}
		}
		return true
	}
	return false
}

// forwards reports a trap that can run: a shell holds traps back while a command is in the foreground.
func forwards(stmts []*syntax.Stmt) bool {
	return slices.ContainsFunc(stmts, trapsTerm) && slices.ContainsFunc(stmts, func(s *syntax.Stmt) bool { return s.Background })
}

func trapsTerm(stmt *syntax.Stmt) bool {
	cmd, ok := stmt.Cmd.(*syntax.CallExpr)
	return ok && len(cmd.Args) > 2 && cmd.Args[0].Lit() == "trap" &&
		slices.ContainsFunc(cmd.Args[2:], func(w *syntax.Word) bool {
			return slices.Contains([]string{"TERM", "SIGTERM", "15"}, strings.ToUpper(w.Lit()))
		})
}
