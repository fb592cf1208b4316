package kube

import (
	"os"
	"strings"
	"sync"
	"time"
)

// tokenFile is a bearer token that rotates. client-go would go on sending a refused one for a minute.
type tokenFile struct {
	path string

	mu     sync.Mutex
	token  string
	readAt time.Time
}

// read returns the token as it was at most maxAge ago, or the last good one while the file is
// missing or empty. It is empty where no file is in use.
func (f *tokenFile) read(maxAge time.Duration) string {
	if f.path == "" {
		return ""
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) >= maxAge {
		f.readAt = time.Now()
		content, err := os.ReadFile(f.path)
		if token := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")); err == nil && token != "" {
			f.token = token
		}
	}
	return f.token
}
