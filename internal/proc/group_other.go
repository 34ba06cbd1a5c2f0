//go:build !unix

package proc

import (
	"os"
	"os/exec"
)

// Without process groups, only the first process is ended.

func isolate(*exec.Cmd) {}

func killGroup(*os.Process) {}

func descendants(*os.Process) []*os.Process { return nil }
