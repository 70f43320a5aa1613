package elasticsink

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/schema"
)

// Exists asks a bulk queue's destination, with the queue's credentials, whether it has what an escaped path such as
// /_index_template/logs names. It returns an error unless the answer is a plain yes or no.
func Exists(ctx context.Context, q schema.Queue, path string) (bool, error) {
	sender, err := httpsink.New(q)
	if err != nil {
		return false, err
	}
	defer sender.Close()
	var reason string
	for _, node := range q.URLs {
		for _, root := range possibleRoots(node) {
			result := sender.Do(ctx, httpsink.Request{Method: http.MethodGet, URL: root + path})
			if result.Status == http.StatusOK || result.Status == http.StatusNotFound {
				return result.Status == http.StatusOK, nil
			}
			reason = result.Reason
			if result.Status != http.StatusBadRequest && result.Status != http.StatusMethodNotAllowed {
				break // Only those two suggest that the root is wrong.
			}
		}
	}
	return false, errors.New(reason)
}

// possibleRoots returns the URLs at which the destination's API may start. The last segment before /_bulk is either
// a proxy's prefix or an index, and under an index the server knows no such path.
func possibleRoots(node string) []string {
	u, err := url.Parse(node)
	if err != nil {
		return nil
	}
	origin := (&url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host}).String()
	path := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/_bulk")
	if path == "" {
		return []string{origin}
	}
	return []string{origin + path, origin + path[:strings.LastIndexByte(path, '/')]}
}
