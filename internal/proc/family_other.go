//go:build unix && !linux

package proc

import (
	"os"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}

func descendants(*os.Process) []*os.Process { return nil }
