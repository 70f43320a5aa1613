package websub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/netguard"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
)

// get makes a request whose reply the caller reads. It follows at most so many redirects.
func get(
	ctx context.Context, via *httpsink.Sender, to string, header http.Header, redirects int,
) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, to, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	req.Header.Set("User-Agent", "bulkhub")
	client := http.Client{Transport: via.Transport()}
	client.CheckRedirect = func(next *http.Request, before []*http.Request) error {
		if len(before) > redirects {
			return http.ErrUseLastResponse
		}
		next.Header.Del("Referer")
		return nil
	}
	return client.Do(req)
}

// failure is the outcome of a request that got no usable reply.
func failure(verdict batcher.Verdict, status int, err error) batcher.Result {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	reason := fmt.Sprintf("%.500s", redact.New().Text(err.Error()))
	reason = strings.Replace(reason, context.DeadlineExceeded.Error(), "no complete answer in time", 1)
	if errors.Is(err, netguard.ErrRefused) {
		verdict, reason = batcher.Rejected, reason+"; websub.allow_networks can allow it"
	}
	return batcher.Result{Outcome: batcher.Outcome{Verdict: verdict, Status: status, Reason: reason}}
}

var success = batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Delivered}}

func failureOf(r batcher.Result) *ctl.Failure {
	if r.Verdict == batcher.Delivered {
		return nil
	}
	return &ctl.Failure{Time: time.Now().UTC(), Status: r.Status, Reason: r.Reason}
}
