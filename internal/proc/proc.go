// Package proc runs a program the way a container does: a signal goes to the
// first process alone, and when that one ends the rest are killed.
package proc

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// Process is a started program. Call Kill to be sure that it is gone.
type Process struct {
	Output
	cmd  *exec.Cmd
	done chan struct{}
	exit Exit

	familyMu sync.Mutex
	family   []*os.Process // descendants seen at a signal, in the group or not
}

// Exit is how a process ended.
type Exit struct {
	At     time.Time
	Code   int       // 128 + the signal's number if a signal ended it, as a shell reports it
	Signal os.Signal // nil if it exited by itself
}

// Start starts cmd in a process group of its own. It collects whichever of
// cmd.Stdout and cmd.Stderr is nil.
func Start(cmd *exec.Cmd) (*Process, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = w
	}
	if cmd.Stderr == nil {
		cmd.Stderr = w
	}
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = time.Second // a child may hold the pipe behind a caller's writer
	}
	isolate(cmd)

	p := &Process{cmd: cmd, done: make(chan struct{})}
	p.grew.L = &p.mu
	started := make(chan error)
	go func() {
		defer close(p.done)
		defer r.Close()
		// Linux sends the parent-death signal when the starting thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.supervise(r)
		}
	}()
	if err := <-started; err != nil {
		<-p.done
		return nil, err
	}
	return p, nil
}

func (p *Process) supervise(output *os.File) {
	read := make(chan struct{})
	go func() {
		defer close(read)
		p.collect(output)
	}()

	_ = p.cmd.Wait() // ProcessState has the outcome
	p.exit = Exit{At: time.Now(), Code: p.cmd.ProcessState.ExitCode()}
	if s, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && s.Signaled() {
		p.exit.Code, p.exit.Signal = 128+int(s.Signal()), s.Signal()
	}
	killGroup(p.cmd.Process)
	p.familyMu.Lock()
	for _, member := range p.family {
		_ = member.Kill()
		_ = member.Release()
	}
	p.familyMu.Unlock()

	select {
	case <-read:
	case <-time.After(2 * time.Second): // a process that left the group holds the pipe
		_ = output.Close()
		<-read
	}
}

// Signal sends sig to the first process. It fails if that has ended.
func (p *Process) Signal(sig os.Signal) error {
	p.familyMu.Lock()
	defer p.familyMu.Unlock()
	p.family = append(p.family, descendants(p.cmd.Process)...)
	return p.cmd.Process.Signal(sig)
}

// Done is closed once the process has ended and all its output is collected.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until Done.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// Kill ends the process, unless it has ended already, and waits for it.
func (p *Process) Kill() Exit {
	_ = p.Signal(os.Kill)
	return p.Wait()
}
