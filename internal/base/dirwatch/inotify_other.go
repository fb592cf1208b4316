//go:build !linux

package dirwatch

import "errors"

func openInotify(bool) (source, error) { return nil, errors.ErrUnsupported }
