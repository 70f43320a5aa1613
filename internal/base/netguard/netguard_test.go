package netguard

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
)

// Nothing here is dialled.
func TestCheck(t *testing.T) {
	guard := Guard{Allow: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")}}
	for _, text := range strings.Fields(`1.2.3.4 172.32.0.1 2600::1 ::ffff:1.2.3.4 64:ff9b::1.2.3.4
		10.1.2.3 ::ffff:10.1.2.3 fd00:1::5`) {
		if err := guard.Check(netip.MustParseAddr(text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	for _, text := range strings.Fields(`0.0.0.0 127.0.0.1 127.9.9.9 10.2.0.1 172.16.0.1 192.168.1.1
		169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255
		:: ::1 fe80::1%eth0 fd00:2::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1
		64:ff9b::127.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2002:7f00:1::%eth0 2001::1`) {
		if err := guard.Check(netip.MustParseAddr(text)); !errors.Is(err, ErrRefused) {
			t.Errorf("%s: %v", text, err)
		}
	}
	if err := guard.Check(netip.Addr{}); !errors.Is(err, ErrRefused) {
		t.Errorf("no address: %v", err)
	}
}

func TestDialJudgesTheAddressBehindAName(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	address := strings.Replace(listener.Addr().String(), "127.0.0.1", "localhost", 1)
	if _, err := (Guard{}).Dial(t.Context(), "tcp4", address); !errors.Is(err, ErrRefused) {
		t.Errorf("got %v", err)
	}
	conn, err := Guard{Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}.Dial(t.Context(), "tcp4", address)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}
