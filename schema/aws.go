package schema

import (
	"cmp"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	awsDomain = regexp.MustCompile(`\.(amazonaws\.com(\.cn)?|(on|api)\.aws)$`)
	awsRegion = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+$`)
	// signingNames has the services that sign under another name than their host's.
	signingNames = map[string]string{"aos": "es", "lambda-url": "lambda"}
)

// finishSigV4 spells out curl's short forms, which leave the region or the service to the host name.
func (d *decoder) finishSigV4(q *Queue, key string) {
	parts := append(strings.Split(q.AWSSigV4, ":"), "", "", "")
	if !strings.EqualFold(parts[0], "aws") {
		return
	}
	region, service := scopeOf(q.URLs.First())
	region, service = cmp.Or(parts[2], region), cmp.Or(parts[3], service)
	if region == "" || service == "" {
		d.relate(key, []string{"aws_sigv4", "url"},
			"the URL's host does not tell the region and the service; "+
				"write aws:amz:REGION:SERVICE, such as aws:amz:us-east-1:es")
		return
	}
	q.AWSSigV4 = "aws:amz:" + region + ":" + service
}

// scopeOf returns what a URL's host says of the region and the service. curl
// reads every host as SERVICE.REGION.…, but many at AWS start with the name of
// a resource: NAME.REGION.es.amazonaws.com, NAME.aos.REGION.on.aws.
func scopeOf(rawURL string) (region, service string) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return "", ""
	}
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	if _, err := netip.ParseAddr(host); err == nil || !strings.Contains(host, ".") {
		return "", ""
	}
	labels := strings.Split(host, ".")
	if awsDomain.MatchString(host) {
		labels = strings.Split(awsDomain.ReplaceAllString(host, ""), ".")
		labels = slices.DeleteFunc(labels, func(label string) bool { return label == "vpce" || label == "dualstack" })
		switch last := len(labels) - 1; {
		case last >= 1 && awsRegion.MatchString(labels[last]):
			region, service = labels[last], labels[last-1]
		case last >= 1 && awsRegion.MatchString(labels[last-1]):
			region, service = labels[last-1], labels[last]
		case last >= 0:
			service = labels[last]
		}
		service = strings.TrimSuffix(service, "-fips")
		return region, cmp.Or(signingNames[service], service)
	}
	if awsRegion.MatchString(labels[1]) {
		region = labels[1]
	}
	return region, labels[0]
}
