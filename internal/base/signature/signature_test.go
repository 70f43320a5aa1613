package signature

import (
	"net/http"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const otherSecret = "whsec_b3RoZXI="

type vector struct {
	settings Settings
	secret   string
	request  Request
	// header holds the proof.
	header    string
	timestamp int64
}

func request(body string, headers ...string) Request {
	r := Request{Header: http.Header{}, Body: []byte(body)}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func (r Request) at(subpath, query string) Request {
	r.Subpath, r.Query = subpath, query
	return r
}

const (
	slackBody = "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V" +
		"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=" +
		"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN" +
		"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
	twilioURL = "https://hub.example.org/hooks/tw"
)

func standardVector(prefix string) vector {
	return vector{Settings{Scheme: "standard"}, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
		request(`{"test": 2432232314}`, prefix+"Id: msg_p5jXN8AQM9LWM0D4loKWxJek", prefix+"Timestamp: 1614265330",
			prefix+"Signature: v1,b2xkZXIga2V5 v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
		prefix + "Signature", 1614265330}
}

// GitHub, Slack and Standard Webhooks publish their vectors. Twilio's are from
// its Node library, and the rest are from openssl dgst -hmac.
var vectors = map[string]vector{
	"github": {Settings{Scheme: "github"}, "It's a Secret to Everybody", request("Hello, World!",
		"X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"),
		"X-Hub-Signature-256", 0},
	"standard": standardVector("Webhook-"),
	"svix":     standardVector("Svix-"),
	"slack": {Settings{Scheme: "slack"}, "8f742231b10e8888abcd99yyyzzz85a5", request(slackBody,
		"X-Slack-Request-Timestamp: 1531420618",
		"X-Slack-Signature: v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"),
		"X-Slack-Signature", 1531420618},
	"stripe": {Settings{Scheme: "stripe"}, "whsec_c3RyaXBl", request(`{"id":"evt_1"}`,
		"Stripe-Signature: t=1700000000,v1=00,v1=e103f8af94493c91a21c330e4dd39e2c2cbf09832df3f968c9a2d6bb1ed219aa,v0=00"),
		"Stripe-Signature", 1700000000},
	"shopify": {Settings{Scheme: "shopify"}, "shpss_secret",
		request(`{"id":1}`, "X-Shopify-Hmac-Sha256: xocA3LkeJ/RvNrkxep1EUtFHuj7rIoIqZYaLU26LyPQ="),
		"X-Shopify-Hmac-Sha256", 0},
	"hmac in upper-case hex": {Settings{Scheme: "hmac", Header: "X-Sig", Hash: "sha1", Prefix: "sha1="}, "s3cret",
		request(`{"id":1}`, "X-Sig: sha1=2F0EE5192ED120C9FC4D16555636DDB35811F47E"), "X-Sig", 0},
	"hmac in base64": {Settings{Scheme: "hmac", Header: "X-Sig", Hash: "sha512", Encoding: "base64"}, "s3cret",
		request(`{"id":1}`,
			"X-Sig: RLr6Cjrw9sz8/3bDuej1sZz+qJPkH1llKV+YcB0AUZyqZ5YLdNXDb28zz03U27uTsfHk03J20fb0aMkGnLV9OQ=="),
		"X-Sig", 0},
	"twilio form": {Settings{Scheme: "twilio", URL: twilioURL}, "s3cret",
		request("To=%2B1+2&M=b&Body=%C3%A9%26&M=a", "X-Twilio-Signature: XrIR1OI6hIp/OKb7bFU3y6W9WrE=").at("/sms", "a=1"),
		"X-Twilio-Signature", 0},
	"twilio JSON": {Settings{Scheme: "twilio", URL: twilioURL}, "s3cret",
		request(`{"a":1}`, "X-Twilio-Signature: KNXBis9ZkmEMBj9d0JQM3bgqQ4Q=").
			at("", "bodySHA256=015abd7f5cc57a2dd94b7590f04ad8084273905ee33ec5cebeae62276a97f862"),
		"X-Twilio-Signature", 0},
	"gitlab": {Settings{Scheme: "gitlab"}, "s3cret1", request("{}", "X-Gitlab-Token: s3cret1"), "X-Gitlab-Token", 0},
	"token": {Settings{Scheme: "token", Header: "authorization", Prefix: "Bearer "}, "s3cret1",
		request("{}", "Authorization: Bearer s3cret1"), "Authorization", 0},
}

func (c vector) verifier(t testing.TB, secrets ...string) *Verifier {
	t.Helper()
	c.settings.Secrets = secrets
	v, err := New(c.settings)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestVectorsPassAndNoChangeDoes(t *testing.T) {
	for name, c := range vectors {
		t.Run(name, func(t *testing.T) {
			v, signedAt := c.verifier(t, otherSecret, c.secret), time.Unix(c.timestamp, 0)
			refuses := func(what string, err error) {
				t.Helper()
				if !fault.Is(err, fault.Unauthorized) {
					t.Errorf("%s gave %v", what, err)
				}
			}
			for _, skew := range []time.Duration{0, tolerance, -tolerance} {
				if err := v.Verify(c.request, signedAt.Add(skew)); err != nil {
					t.Errorf("%v later: %v", skew, err)
				}
				if c.timestamp != 0 && skew != 0 {
					refuses("a timestamp out of tolerance", v.Verify(c.request, signedAt.Add(skew+skew/100)))
				}
			}
			changed := c.request
			changed.Body = []byte(string(changed.Body) + "\n")
			if v.SecretHeader() == "" {
				refuses("another body", v.Verify(changed, signedAt))
			}
			err := c.verifier(t, otherSecret).Verify(c.request, signedAt)
			refuses("another secret", err)
			if err != nil && !strings.Contains(err.Error(), c.header) {
				t.Errorf("%q does not name %s", err, c.header)
			}
			for name, values := range c.request.Header {
				for _, value := range []string{"", values[0][:len(values[0])/2], strings.ReplaceAll(values[0], "1", "2")} {
					changed := c.request
					changed.Header = changed.Header.Clone()
					changed.Header.Set(name, value)
					if value != values[0] {
						refuses(name+": "+value, v.Verify(changed, signedAt))
					}
				}
			}
		})
	}
}

func TestSignUsesTheFirstSecretAndThePresentTime(t *testing.T) {
	now := time.Now()
	for name, c := range vectors {
		rotated := c.verifier(t, otherSecret, c.secret)
		signed := c.request
		signed.Header = rotated.Sign(c.request, now)
		if err := c.verifier(t, otherSecret).Verify(signed, now); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		old := c.verifier(t, c.secret)
		if old.Genuine(signed) || !old.Genuine(c.request) {
			t.Errorf("%s: the old signature was relayed, or the stored header was changed", name)
		}
		if name == "standard" {
			library, _ := webhooks.NewWebhook(otherSecret)
			if err := library.Verify(signed.Body, signed.Header); err != nil {
				t.Errorf("the library refuses it: %v", err)
			}
		}
	}
}

func TestTwilioSignsThePathAndTheQuery(t *testing.T) {
	c := vectors["twilio form"]
	for _, changed := range []Request{c.request.at("/sms", "a=2"), c.request.at("/voice", "a=1")} {
		if c.verifier(t, c.secret).Genuine(changed) {
			t.Errorf("%s?%s passes", changed.Subpath, changed.Query)
		}
	}
	c.settings.URL = "https://user:password@hub.example.org:443/hooks/tw/sms?a=1"
	if !c.verifier(t, c.secret).Genuine(c.request) {
		t.Error("the URL as it is entered at Twilio does not pass")
	}
}

func TestASecretThatCannotWorkIsRefused(t *testing.T) {
	for _, settings := range []Settings{
		{Scheme: "github", Secrets: []string{"s3cret", " "}},
		{Scheme: "token", Header: "X-Key"},
		{Scheme: "gitlab", Secrets: []string{"s3cret\n"}},
		{Scheme: "standard", Secrets: []string{"whsec_"}},
	} {
		if _, err := New(settings); err == nil {
			t.Errorf("%+v is taken", settings)
		}
	}
}

func FuzzNoHeaderPassesForAnotherSecret(f *testing.F) {
	for _, c := range vectors {
		f.Add(c.request.Header.Get(c.header), "1614265330", c.request.Query, c.request.Body)
	}
	f.Fuzz(func(t *testing.T, proof, timestamp, query string, body []byte) {
		for name, c := range vectors {
			header := http.Header{c.header: {proof}, slackTimestamp: {timestamp}, "Webhook-Timestamp": {timestamp}}
			if c.verifier(t, otherSecret).Genuine(Request{Header: header, Query: query, Body: body}) {
				t.Errorf("%s took it", name)
			}
		}
	})
}
