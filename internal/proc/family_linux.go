package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// dieWithParent covers a parent that is killed, or a test that times out.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// descendants returns a handle to each, which stays true if its id is used again.
func descendants(parent *os.Process) (all []*os.Process) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent.Pid))
	var children []*os.Process
	for _, list := range lists {
		ids, _ := os.ReadFile(list)
		for id := range strings.FieldsSeq(string(ids)) {
			if pid, err := strconv.Atoi(id); err == nil {
				child, _ := os.FindProcess(pid) // never fails on Unix
				children = append(children, child)
			}
		}
	}
	if parent.Signal(syscall.Signal(0)) != nil {
		return nil // it has ended, so the lists may be another's
	}
	for _, child := range children {
		all = append(append(all, child), descendants(child)...)
	}
	return all
}
