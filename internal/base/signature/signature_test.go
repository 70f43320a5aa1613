package signature

import (
	"net/http"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

type vector struct {
	scheme, secret, body string
	header               http.Header
	stamp                int64
}

// The first three are the vendors' own. Stripe and Shopify publish none, so theirs are from openssl dgst -hmac.
var vectors = []vector{
	{"github", "It's a Secret to Everybody", "Hello, World!",
		http.Header{"X-Hub-Signature-256": {"sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}}, 0},
	{"standard", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", `{"test": 2432232314}`, http.Header{
		"Webhook-Id": {"msg_p5jXN8AQM9LWM0D4loKWxJek"}, "Webhook-Timestamp": {"1614265330"},
		"Webhook-Signature": {"v1,b2xkZXIga2V5 v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="},
	}, 1614265330},
	{"slack", "8f742231b10e8888abcd99yyyzzz85a5",
		"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
		http.Header{"X-Slack-Request-Timestamp": {"1531420618"}, "X-Slack-Signature": {"v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"}}, 1531420618},
	{"stripe", "whsec_c3RyaXBl", `{"id":"evt_1"}`,
		http.Header{"Stripe-Signature": {"t=1700000000,v1=00,v1=e103f8af94493c91a21c330e4dd39e2c2cbf09832df3f968c9a2d6bb1ed219aa,v0=00"}}, 1700000000},
	{"shopify", "shpss_secret", `{"id":1}`,
		http.Header{"X-Shopify-Hmac-Sha256": {"xocA3LkeJ/RvNrkxep1EUtFHuj7rIoIqZYaLU26LyPQ="}}, 0},
}

func verifier(t testing.TB, scheme, secret string) *Verifier {
	t.Helper()
	v, err := New(scheme, secret)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestVectorsPassAndNoChangeDoes(t *testing.T) {
	for _, c := range vectors {
		t.Run(c.scheme, func(t *testing.T) {
			v, body, signed := verifier(t, c.scheme, c.secret), []byte(c.body), time.Unix(c.stamp, 0)
			refuses := func(what string, err error) {
				t.Helper()
				if !fault.Is(err, fault.Unauthorized) {
					t.Errorf("%s gave %v", what, err)
				}
			}
			for _, skew := range []time.Duration{0, tolerance, -tolerance} {
				if err := v.Verify(c.header, body, signed.Add(skew)); err != nil {
					t.Errorf("%v later: %v", skew, err)
				}
				if c.stamp != 0 && skew != 0 {
					refuses("a timestamp out of tolerance", v.Verify(c.header, body, signed.Add(skew+skew/100)))
				}
			}
			refuses("another body", v.Verify(c.header, append(body, '\n'), signed))
			refuses("another secret", verifier(t, c.scheme, "whsec_b3RoZXI=").Verify(c.header, body, signed))
			for name, values := range c.header {
				for _, value := range []string{"", values[0][:len(values[0])/2], strings.ReplaceAll(values[0], "1", "2")} {
					changed := c.header.Clone()
					if changed.Set(name, value); value != values[0] {
						refuses(name+": "+value, v.Verify(changed, body, signed))
					}
				}
			}
		})
	}
}

func TestRenewSignsOnlyGenuineOldRequests(t *testing.T) {
	now := time.Now()
	for _, c := range vectors {
		v, body := verifier(t, c.scheme, c.secret), []byte(c.body)
		renewed := v.Renew(c.header, body, now)
		if err := v.Verify(renewed, body, now); err != nil {
			t.Errorf("%s: %v", c.scheme, err)
		}
		if c.scheme == "standard" {
			library, _ := webhooks.NewWebhook(c.secret)
			if err := library.Verify(body, renewed); err != nil {
				t.Errorf("the library refuses it: %v", err)
			}
		}
		if forged := []byte("forged"); v.Verify(v.Renew(c.header, forged, now), forged, now) == nil {
			t.Errorf("%s: a forgery got a signature", c.scheme)
		}
		if fresh := v.Renew(c.header, body, time.Unix(c.stamp+5, 0)); fresh.Get(v.header) != c.header.Get(v.header) {
			t.Errorf("%s: a fresh signature was replaced", c.scheme)
		}
	}
}

func TestAnEmptySecretIsRefused(t *testing.T) {
	for _, c := range vectors {
		if _, err := New(c.scheme, " "); !fault.Is(err, fault.Invalid) {
			t.Errorf("%s: %v", c.scheme, err)
		}
	}
}

func FuzzNoHeaderPassesForAnotherBody(f *testing.F) {
	for _, c := range vectors {
		v := verifier(f, c.scheme, c.secret)
		f.Add(c.header.Get(v.header), c.header.Get(v.stampHeader))
	}
	f.Fuzz(func(t *testing.T, signature, stamp string) {
		for _, c := range vectors {
			v := verifier(t, c.scheme, c.secret)
			if v.Verify(http.Header{v.header: {signature}, v.stampHeader: {stamp}}, []byte("unsigned"), time.Unix(c.stamp, 0)) == nil {
				t.Errorf("%s took it", c.scheme)
			}
		}
	})
}
