// Package guard turns panics into errors, so that one bad thing harms only itself.
package guard

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// PanicError is a recovered panic.
type PanicError struct {
	Value string
	Stack []byte
}

func (p *PanicError) Error() string { return "panic: " + p.Value }

// Do calls work, and returns its error, or a *PanicError if it panics.
func Do(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: fmt.Sprint(value), Stack: debug.Stack()}
		}
	}()
	return work()
}

// Run is Do for work that has no error of its own.
func Run(work func()) error {
	return Do(func() error { work(); return nil })
}

// Panicked returns the panic within err, or nil.
func Panicked(err error) *PanicError {
	recovered, _ := errors.AsType[*PanicError](err)
	return recovered
}
