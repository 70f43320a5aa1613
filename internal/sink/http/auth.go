package httpsink

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/logging"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/bulkhub/bulkhub/schema"
)

// authorizer adds credentials to a request that is otherwise complete.
type authorizer interface {
	authorize(req *http.Request, body *Body) error
	// refused is told of a 401 or a 403, so that it can fetch new credentials.
	refused(req *http.Request, status int)
}

// newAuthorizer returns nil if the queue needs none. As with curl, a
// configured Authorization header turns every other kind off.
func newAuthorizer(q *schema.Queue, header http.Header, connect connectFunc) (authorizer, error) {
	switch {
	case header["Authorization"] != nil:
		return nil, nil
	case q.AWSSigV4 != "":
		return newSigV4(q)
	case q.OAuth2 != nil:
		return newOAuth(q, connect)
	case q.Username != "" || q.Password != "":
		return basicAuth{q.Username, q.Password}, nil
	}
	return nil, nil
}

type basicAuth struct{ username, password string }

func (b basicAuth) authorize(req *http.Request, _ *Body) error {
	req.SetBasicAuth(b.username, b.password)
	return nil
}

func (basicAuth) refused(*http.Request, int) {}

// credentialLock is a mutex that is held across network calls, so waiting for it can be cancelled.
type credentialLock chan struct{}

func (l credentialLock) do(ctx context.Context, f func() error) error {
	select {
	case l <- struct{}{}:
		defer func() { <-l }()
		return f()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type oauth struct {
	config clientcredentials.Config
	client http.Client
	lock   credentialLock
	token  *oauth2.Token
}

func newOAuth(q *schema.Queue, connect connectFunc) (authorizer, error) {
	// The client secret goes only to a verified server, whatever tls_verify says of the
	// destination. The issuer may be public even where the destination's authority is private.
	settings := connSettingsOf(q, "")
	settings.verify, settings.withSystemCAs = true, true
	transport, err := connect(settings)
	if err != nil {
		return nil, err
	}
	c := q.OAuth2
	config := clientcredentials.Config{
		ClientID: c.ClientID, ClientSecret: c.ClientSecret, TokenURL: c.TokenURL, Scopes: c.Scopes,
	}
	if c.Audience != "" {
		config.EndpointParams = url.Values{"audience": {c.Audience}}
	}
	return &oauth{
		config: config,
		client: http.Client{
			Transport: transport,
			// A redirect could carry the client secret to another host.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		lock: make(credentialLock, 1),
	}, nil
}

func (o *oauth) authorize(req *http.Request, _ *Body) error {
	return o.lock.do(req.Context(), func() error {
		if !o.token.Valid() {
			token, err := o.config.Token(context.WithValue(req.Context(), oauth2.HTTPClient, &o.client))
			if err != nil {
				return fmt.Errorf("no token from oauth2.token_url: %w", err)
			}
			o.token = token
		}
		o.token.SetAuthHeader(req)
		return nil
	})
}

func (o *oauth) refused(req *http.Request, status int) {
	// The lock fails only if the request has ended; the next refusal then drops the token.
	_ = o.lock.do(req.Context(), func() error {
		// Another subqueue may have replaced the token already.
		isCurrent := o.token != nil && strings.HasSuffix(req.Header.Get("Authorization"), o.token.AccessToken)
		if status == http.StatusUnauthorized && isCurrent {
			o.token = nil
		}
		return nil
	})
}

const payloadHashHeader = "X-Amz-Content-Sha256"

type sigV4 struct {
	signer          *v4.Signer
	region, service string
	fromChain       bool
	lock            credentialLock
	provider        aws.CredentialsProvider // nil until the default chain is first needed
}

func newSigV4(q *schema.Queue) (authorizer, error) {
	parts := append(strings.Split(q.AWSSigV4, ":"), "", "", "")
	s := &sigV4{region: parts[2], service: parts[3], fromChain: q.Username == "", lock: make(credentialLock, 1)}
	if !strings.EqualFold(parts[0], "aws") || s.region == "" || s.service == "" {
		return nil, errors.New("aws_sigv4: write aws:amz:REGION:SERVICE, such as aws:amz:us-east-1:es")
	}
	s.signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = s.service == "s3" })
	if !s.fromChain {
		s.provider = credentials.NewStaticCredentialsProvider(q.Username, q.Password, "")
	}
	return s, nil
}

func (s *sigV4) authorize(req *http.Request, body *Body) error {
	ctx := req.Context()
	var creds aws.Credentials
	err := s.lock.do(ctx, func() (err error) {
		if s.provider == nil {
			// Credentials must outlast the request that they sign.
			renewEarly := func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }
			config, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(s.region),
				awsconfig.WithLogger(logging.Nop{}), awsconfig.WithCredentialsCacheOptions(renewEarly))
			if err != nil {
				return err
			}
			s.provider = config.Credentials
		}
		creds, err = s.provider.Retrieve(ctx)
		if err != nil {
			s.forget()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("no AWS credentials; set username and password, or give the daemon an AWS identity: %w", err)
	}
	hash := req.Header.Get(payloadHashHeader)
	if hash == "" {
		hash = hex.EncodeToString(body.sum(sha256.New()))
		req.Header.Set(payloadHashHeader, hash)
	}
	return s.signer.SignHTTP(ctx, creds, req, hash, s.service, s.region, time.Now())
}

func (s *sigV4) refused(req *http.Request, _ int) {
	_ = s.lock.do(req.Context(), func() error { // As for oauth.
		s.forget()
		return nil
	})
}

// forget has the chain loaded again, since it reads a credentials file only once.
func (s *sigV4) forget() {
	if s.fromChain {
		s.provider = nil
	}
}
