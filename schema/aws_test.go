package schema

import (
	"fmt"
	"strings"
	"testing"
)

func TestShortFormsOfSigV4(t *testing.T) {
	for _, c := range []struct{ host, given, want string }{
		{"firehose.eu-west-1.amazonaws.com", "aws:amz", "eu-west-1:firehose"},
		{"es.eu-west-1.example.org:9200", "aws:amz", "eu-west-1:es"},
		{"es.example.org", "aws:amz:local", "local:es"},
		{"search-logs-abc.us-east-1.es.amazonaws.com", "aws", "us-east-1:es"},
		{"vpc-logs-abc.us-gov-west-1.ES.amazonaws.com.", "AWS:AMZ", "us-gov-west-1:es"},
		{"search-logs-abc.cn-north-1.es.amazonaws.com.cn", "aws:amz:cn-northwest-1", "cn-northwest-1:es"},
		{"search-logs-abc.aos.us-east-1.on.aws", "aws:amz", "us-east-1:es"},
		{"abc123.us-east-1.aoss.amazonaws.com", "aws:amz", "us-east-1:aoss"},
		{"abc123.us-gov-west-1.aoss-fips.amazonaws.com", "aws:amz", "us-gov-west-1:aoss"},
		{"abc123.aoss-fips.us-east-1.on.aws", "aws", "us-east-1:aoss"},
		{"firehose-fips.us-east-1.amazonaws.com", "aws", "us-east-1:firehose"},
		{"abc.execute-api.us-east-1.amazonaws.com", "aws:amz", "us-east-1:execute-api"},
		{"vpce-1-a.sqs.us-east-1.vpce.amazonaws.com", "aws:amz", "us-east-1:sqs"},
		{"bucket.s3.amazonaws.com", "aws:amz:us-east-1", "us-east-1:s3"},
		{"abc123.us-east-1.aoss.amazonaws.com", "aws:amz:eu-west-1:es", "eu-west-1:es"},
		{"search.example.org", "aws:amz", ""},
		{"127.0.0.1", "aws:amz:us-east-1", ""},
		{"localhost", "aws", ""},
		{"vpce.amazonaws.com", "aws", ""},
	} {
		text := fmt.Appendf(nil, "queues: [{id: a, url: 'https://%s/', aws_sigv4: '%s'}]", c.host, c.given)
		config, err := Parse(text, "f", Options{})
		switch {
		case c.want == "":
			if err == nil || !strings.Contains(err.Error(), "f:1: queues[0].aws_sigv4: the URL's host does not tell") {
				t.Errorf("%+v: %v", c, err)
			}
		case err != nil:
			t.Errorf("%+v: %v", c, err)
		default:
			equal(t, config.Queues[0].AWSSigV4, "aws:amz:"+c.want)
			equal(t, config.Queues[0].DocumentID == "none", strings.HasSuffix(c.want, ":aoss"))
		}
	}
	text := []byte("queues: [{id: a, url: '${URL}', aws_sigv4: aws}]")
	if _, err := Parse(text, "f", Options{NoSecrets: true}); err != nil {
		t.Errorf("with the host unknown: %v", err)
	}
}
