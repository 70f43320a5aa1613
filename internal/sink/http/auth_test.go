package httpsink

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

var sigV4Header = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)$`)

// verifySigV4 checks a request from the wire alone, with nothing of the AWS SDK.
func verifySigV4(t *testing.T, r sinktest.Request, keyID, secret, service string) {
	t.Helper()
	m := sigV4Header.FindStringSubmatch(r.Header.Get("Authorization"))
	stamp := r.Header.Get("X-Amz-Date")
	if m == nil || m[1] != keyID || m[2] != stamp[:8]+"/eu-west-1/"+service+"/aws4_request" {
		t.Fatalf("Authorization is %q", r.Header.Get("Authorization"))
	}
	scope, signed := m[2], strings.Split(m[3], ";")
	escape := func(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
	path, _, _ := strings.Cut(r.RequestURI, "?")
	var pairs []string
	for name, values := range r.URL.Query() {
		for _, value := range values {
			pairs = append(pairs, escape(name)+"="+escape(value))
		}
	}
	slices.Sort(pairs)
	lines := []string{r.Method, strings.ReplaceAll(escape(path), "%2F", "/"), strings.Join(pairs, "&")}
	header := r.Header.Clone()
	header.Set("Host", r.Host)
	for name := range header {
		name = strings.ToLower(name)
		if (name == "host" || strings.HasPrefix(name, "x-amz-")) && !slices.Contains(signed, name) {
			t.Errorf("%s is not signed", name)
		}
	}
	for _, name := range signed {
		lines = append(lines, name+":"+strings.Join(strings.Fields(strings.Join(header.Values(name), ",")), " "))
	}
	hash := header.Get("X-Amz-Content-Sha256")
	if hash != "UNSIGNED-PAYLOAD" && hash != fmt.Sprintf("%x", sha256.Sum256(r.Body)) {
		t.Errorf("%q is not the hash of the body", hash)
	}
	canonical := strings.Join(append(lines, "", m[3], hash), "\n")
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", stamp, scope, sha256.Sum256([]byte(canonical)))
	key := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	if fmt.Sprintf("%x", key) != m[4] {
		t.Errorf("wrong signature for:\n%s", canonical)
	}
}

// isolateAWS leaves the default chain nothing but a credentials file, whose path it returns.
func isolateAWS(t *testing.T) string {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	dir := t.TempDir()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(dir, "credentials"))
	return filepath.Join(dir, "credentials")
}

func TestSigV4SignsWhatIsSent(t *testing.T) {
	isolateAWS(t)
	for name, c := range map[string]struct {
		path, compression string
		header            http.Header
	}{
		"plain":         {},
		"gzip":          {compression: schema.Gzip},
		"escaped path":  {path: "/%3Clogs-%7Bnow%2Fd%7D%3E/caf%C3%A9"},
		"query":         {path: "/i?z=a+b&pipeline=x%2Fy&empty"},
		"session token": {header: http.Header{"X-Amz-Security-Token": {"session"}}},
		"unsigned":      {header: http.Header{"X-Amz-Content-Sha256": {"UNSIGNED-PAYLOAD"}}},
		"headers":       {header: http.Header{"Host": {"virtual.test"}, "X-Two": {"a  b", "c"}}},
	} {
		t.Run(name, func(t *testing.T) {
			d := sinktest.NewRecorder(t, nil)
			h := httpTo(t, d.URL+c.path, func(q *schema.Queue) {
				q.Format, q.Compression, q.Headers = schema.Elasticsearch, c.compression, c.header
				q.AWSSigV4, q.Username, q.Password = "aws:amz:eu-west-1:aoss", "AKID", "secret/key"
			})
			for _, doc := range []string{"{}", `{"second":"attempt"}`} {
				h.Send(t.Context(), sinktest.Items(queue.JSON, doc))
				verifySigV4(t, d.Last(), "AKID", "secret/key", "aoss")
			}
			for name := range c.header {
				if got := d.Last().Header[name]; name != "Host" && !slices.Equal(got, c.header[name]) {
					t.Errorf("%s is %q", name, got)
				}
			}
		})
	}
}

func TestSigV4FollowsTheDefaultChain(t *testing.T) {
	file := isolateAWS(t)
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		sinktest.Answer(403, "expired: "+r.Header.Get("X-Amz-Security-Token"))(w, r)
	})
	h := httpTo(t, d.URL, func(q *schema.Queue) { q.AWSSigV4 = "aws:amz:eu-west-1:es" })
	sinktest.WantOutcome(t, sendOne(t, h), batcher.Retry, 0, "no AWS credentials")
	for _, id := range []string{"FIRST", "SECOND"} {
		const profile = "[default]\naws_access_key_id=%s\naws_secret_access_key=key%[1]s\naws_session_token=token%[1]s\n"
		replaceFile(t, file, fmt.Appendf(nil, profile, id))
		sinktest.WantOutcome(t, sendOne(t, h), batcher.Retry, 403, "expired: ***")
		verifySigV4(t, d.Last(), id, "key"+id, "es")
	}
}

func TestOAuth2(t *testing.T) {
	var issued, status atomic.Int32
	issuer := sinktest.NewRecorder(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":"access-%d","token_type":"bearer","expires_in":3600}`, issued.Add(1))
	})
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		sinktest.Answer(int(status.Load()), "saw "+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))(w, r)
	})
	from := func(tokenURL string, timeout time.Duration) *Sender {
		return httpTo(t, d.URL, func(q *schema.Queue) {
			q.Timeout = timeout
			q.OAuth2 = &schema.OAuth2{
				TokenURL: tokenURL, ClientID: "id", ClientSecret: "client-secret", Scopes: []string{"a", "b"},
			}
		})
	}
	h := from(issuer.URL, 0)
	for i, step := range []struct {
		status int32
		token  string
	}{{200, "access-1"}, {403, "access-1"}, {401, "access-1"}, {200, "access-2"}} {
		status.Store(step.status)
		got := sendOne(t, h)
		sent := d.Last().Header.Get("Authorization")
		if sent != "Bearer "+step.token || strings.Contains(got.Reason, "access-") {
			t.Errorf("step %d: sent %q and got %+v", i, sent, got)
		}
	}
	if form := string(issuer.Last().Body); form != "grant_type=client_credentials&scope=a+b" {
		t.Errorf("asked for %q", form)
	}

	// The issuer's 400 is no fault of the items.
	refusing := sinktest.NewRecorder(t, sinktest.Answer(400, "bad client-secret"))
	sinktest.WantOutcome(t, sendOne(t, from(refusing.URL, 0)), batcher.Retry, 0, "bad ***")
	silent := sinktest.NewRecorder(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	sinktest.WantOutcome(t, sendOne(t, from(silent.URL, 20*time.Millisecond)), batcher.Retry, 0, "token_url")
}

func TestStandardWebhooksSignature(t *testing.T) {
	const secret = "whsec_c2lnbmluZy1rZXktZm9yLXRoZXNlLXRlc3Rz"
	verifier, err := webhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	d := sinktest.NewRecorder(t, nil)
	h := httpTo(t, d.URL, func(q *schema.Queue) { q.SignSecrets = schema.Strings{secret} })
	verifiedID := func(batcher.Result) string {
		if err := verifier.Verify(d.Last().Body, d.Last().Header); err != nil {
			t.Error(err)
		}
		return d.Last().Header.Get("Webhook-Id")
	}
	items := sinktest.Items(queue.JSON, "1", "1", "1")
	ids := map[string]bool{}
	for _, batch := range [][]queue.Item{items, items[:1], items[:2], items[1:], {items[0], items[2]}} {
		id := verifiedID(h.Send(t.Context(), batch))
		if ids[id] || id != verifiedID(h.Send(t.Context(), batch)) {
			t.Errorf("id %s is another batch's, or changed on a retry", id)
		}
		ids[id] = true
	}
	relayed := Request{ID: "ours", Header: http.Header{"Webhook-Id": {"theirs"}}, Body: []byte("x")}
	if id := verifiedID(h.Do(t.Context(), relayed)); id != "ours" {
		t.Errorf("signed as %s", id)
	}
}

func TestEverySecretSignsThePayloadBeforeCompression(t *testing.T) {
	secrets := schema.Strings{"whsec_c2lnbmluZy1rZXktZm9yLXRoZXNlLXRlc3Rz", "whsec_YW5vdGhlci1rZXktZm9yLXRoZXNlLXRlc3Rz"}
	d := sinktest.NewRecorder(t, nil)
	s := httpTo(t, d.URL, func(q *schema.Queue) { q.SignSecrets, q.Compression = secrets, schema.Gzip })
	s.Send(t.Context(), sinktest.Items(queue.JSON, "1", `"`+strings.Repeat("x", 2*leastShared)+`"`))
	for _, secret := range secrets {
		verifier, err := webhooks.NewWebhook(secret)
		if err == nil {
			err = verifier.Verify([]byte(gunzip(t, d.Last().Body)), d.Last().Header)
		}
		if err != nil {
			t.Error(err)
		}
	}
}

func TestTheClientSecretGoesOnlyToAVerifiedServer(t *testing.T) {
	var audience atomic.Value
	issuer := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		audience.Store(r.FormValue("audience"))
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token":"access","token_type":"bearer"}`)
	}))
	issuer.Config.ErrorLog = log.New(io.Discard, "", 0)
	issuer.StartTLS()
	defer issuer.Close()
	d := sinktest.NewRecorder(t, nil)
	trusting := func(caFile string) *Sender {
		return httpTo(t, d.URL, func(q *schema.Queue) {
			q.TLSVerify, q.TLSCAFile = false, caFile
			q.OAuth2 = &schema.OAuth2{TokenURL: issuer.URL, ClientID: "id", ClientSecret: "secret", Audience: "logs"}
		})
	}

	sinktest.WantOutcome(t, sendOne(t, trusting("")), batcher.Retry, 0, "certificate")
	if audience.Load() != nil {
		t.Fatal("the secret went to a server that was not verified")
	}

	caFile := filepath.Join(t.TempDir(), "ca")
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})
	replaceFile(t, caFile, authority)
	s := trusting(caFile)
	sinktest.WantOutcome(t, sendOne(t, s), batcher.Delivered, 200, "")
	if audience.Load() != "logs" {
		t.Errorf("the audience was %q", audience.Load())
	}
	want, err := x509.SystemCertPool()
	if err != nil {
		testkit.Missing(t, "the system has no authorities: %v", err)
	}
	want.AppendCertsFromPEM(authority)
	if !s.auth.(*oauth).client.Transport.(*connPool).transport.TLSClientConfig.RootCAs.Equal(want) {
		t.Error("the system's authorities do not count for the issuer")
	}
}
