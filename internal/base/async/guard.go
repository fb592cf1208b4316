package async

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

// Guard calls work, and returns its error, or a *PanicError if it panics.
func Guard(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: fmt.Sprint(value), Stack: debug.Stack()}
		}
	}()
	return work()
}

// Guarded returns work wrapped in Guard, for an errgroup.
func Guarded(work func() error) func() error {
	return func() error { return Guard(work) }
}

// GuardFunc is Guard for work that has no error of its own.
func GuardFunc(work func()) error {
	return Guard(func() error { work(); return nil })
}

// Panicked returns the panic within err, or nil.
func Panicked(err error) *PanicError {
	recovered, _ := errors.AsType[*PanicError](err)
	return recovered
}
