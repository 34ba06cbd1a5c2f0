package proc

import "syscall"

// dieWithParent covers a parent that is killed, or a test that times out.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
